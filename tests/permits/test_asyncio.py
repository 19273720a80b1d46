"""`distq.asyncio.permit`, and what a cancellation leaves."""

import asyncio
from contextlib import suppress
from itertools import count

import pytest

import distq
from tests.permits.driving import leftovers


def running(url, main):
    async def connected():
        async with await distq.asyncio.connect(url) as client:
            await main(client)

    asyncio.run(connected())


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.002)


def waiting(real):
    return int(real.hget("distq:{partition:default}:meta", "waiting_tasks") or 0)


def test_a_thousand_waiters_go_in_order_and_share_a_few_connections(real, url):
    distq.apply(real, [distq.throttle("t", count=1)])
    order = []

    async def main(client):
        @distq.asyncio.permit(client)
        async def work(n):
            order.append(n)

        before = real.info("clients")["connected_clients"]
        async with distq.asyncio.permit(client):
            tasks = [asyncio.create_task(work(n)) for n in range(1000)]
            await until(lambda: waiting(real) == 1000)
            assert real.info("clients")["connected_clients"] - before <= 20
        await asyncio.gather(*tasks)

    running(url, main)
    assert max(abs(place - n) for place, n in enumerate(order)) < 100 and len(order) == 1000
    assert leftovers(real) == set()


def test_it_settles_backs_off_and_times_out(real, url):
    distq.apply(real, [distq.throttle("llm", rates={"tokens": "100/h"})])

    async def main(client):
        async with distq.asyncio.permit(client, requests={"tokens": 90}) as permit:
            await permit.settle({"tokens": 5})
        async with distq.asyncio.permit(client, requests={"tokens": 90}) as permit:
            with pytest.raises(TypeError, match=r"distq\.asyncio\.settle"):
                distq.settle({"tokens": 1})
            await distq.asyncio.settle({"tokens": 5})
            await permit.back_off(100)
        with pytest.raises(distq.Throttled, match="backing off") as refusal:
            async with distq.asyncio.permit(client, timeout=0.01):
                pass
        assert 60 < refusal.value.retry_after <= 100

    running(url, main)
    assert (
        distq.status(real).to_dict()["throttles"]["Throttle/default/llm"]["rates"][0]["used"] == 10
    )


@pytest.mark.parametrize("is_held", [False, True])
@pytest.mark.parametrize("is_contended", [False, True])
def test_a_cancellation_at_any_await_leaves_nothing_and_spends_nothing(
    real, url, is_held, is_contended
):
    """The task is cancelled at its first suspension, then at its second, and so on."""
    distq.apply(
        real, [distq.throttle("t", count=1 if is_held else None, rates={"tokens": "1000/h"})]
    )
    entered = []

    def used():
        return distq.status(real).to_dict()["throttles"]["Throttle/default/t"]["rates"][0]["used"]

    async def use(client):
        async with distq.asyncio.permit(client, requests={"tokens": 1}):
            entered.append(None)
            await asyncio.sleep(0)

    async def cancelled_at(client, number):
        steps = use(client)

        class Counting:
            def __await__(self):
                value, send = None, steps.send
                for n in count():
                    try:
                        future = send(value)
                    except StopIteration:
                        return n <= number
                    if n == number:
                        asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)
                    try:
                        value, send = (yield future), steps.send
                    except BaseException as error:
                        value, send = error, steps.throw

        return await Counting()

    async def main(client):
        for number in count():
            if is_contended:
                blocker = distq.asyncio.permit(client, requests={"tokens": 1000 - len(entered)})
                holding = await blocker.__aenter__()
            task = asyncio.create_task(cancelled_at(client, number))
            if is_contended:
                await until(lambda: waiting(real) or task.done())  # noqa: B023
                await holding.settle({"tokens": 0})
                await blocker.__aexit__(None, None, None)
            was_left_alone = False
            with suppress(asyncio.CancelledError):
                was_left_alone = await task
            await until(lambda: not leftovers(real) and used() == len(entered))
            if was_left_alone:
                assert number > 1
                return

    running(url, main)
