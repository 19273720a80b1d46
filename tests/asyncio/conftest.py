import asyncio
import inspect

import pytest

from tests.awaited import asyncio_client


@pytest.fixture
def aclient(client):
    return asyncio_client(client)


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    """Runs a test that is a coroutine function, and closes its client in the same loop."""
    if inspect.iscoroutinefunction(test := pyfuncitem.obj):

        async def run(**fixtures):
            try:
                await test(**fixtures)
            finally:
                if "aclient" in fixtures:
                    await fixtures["aclient"].aclose()

        pyfuncitem.obj = lambda **fixtures: asyncio.run(run(**fixtures))
    return (yield)


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.002)
