"""A controller whose replicas are all active: it brings each site up to the version that is wanted.

    pip install fastapi uvicorn
    DISTQ_REDIS_URL=redis://localhost uvicorn --app-dir examples/controller app:app --port 8000
    curl -X PUT 'localhost:8000/sites/acme/shop?version=3'

Start as many as you like. Any of them takes a request, and any does the work.
"""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from fastapi import FastAPI, Response
from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, generate_latest

import distq
import distq.asyncio

STEP_SECONDS = 0.05


async def reconcile(client: Any, item: distq.Item) -> None:
    """A key is with one handler at a time. It may be run again, so each step can be repeated."""
    wanted = int(await client.hget("sites:wanted", item.key) or 0)
    deployed = int(await client.hget("sites:deployed", item.key) or 0)
    for version in range(deployed + 1, wanted + 1):
        await asyncio.sleep(STEP_SECONDS)  # Here would be the real work.
        await client.hset("sites:deployed", item.key, version)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with await distq.asyncio.connect(os.environ["DISTQ_REDIS_URL"]) as client:
        queue = distq.asyncio.SchedulingQueue(client, "sites", lease=3)
        app.state.client, app.state.queue = client, queue
        REGISTRY.register(distq.QueueCollector(queue))
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(queue.process(partial(reconcile, client), concurrency=10))
            yield
            await queue.close()  # The handlers that are running finish first.


app = FastAPI(lifespan=lifespan)


@app.put("/sites/{customer}/{site}", status_code=202)
async def put_site(customer: str, site: str, version: int, urgent: bool = False) -> None:
    key = f"{customer}/{site}"
    await app.state.client.hset("sites:wanted", key, version)
    # Customers take turns, and a routine request does not demote an urgent one.
    await app.state.queue.push(key, int(urgent), group=customer, raise_only=True)


@app.get("/metrics")
def metrics() -> Response:
    """It is no coroutine, so FastAPI runs it in a thread."""
    return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)
