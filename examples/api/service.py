"""A web service that shares the API's quota with the jobs."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, HTTPException
from tasks import complete

import distq


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with await distq.asyncio.connect(os.environ["DISTQ_REDIS_URL"]) as app.state.redis:
        yield


app = FastAPI(lifespan=lifespan)


@app.get("/ask")
async def ask(prompt: str) -> str:
    labels, estimate = {"api": "llm"}, {"tokens": len(prompt)}
    try:
        # Somebody is waiting for this, so it goes ahead of the jobs.
        async with distq.asyncio.permit(app.state.redis, labels, estimate, priority=1, timeout=10):
            text, tokens = await asyncio.to_thread(complete, prompt)
            await distq.asyncio.settle({"tokens": tokens})
    except distq.Throttled as error:
        raise HTTPException(429, str(error), {"Retry-After": str(error.retry_after or 1)}) from None
    except distq.BackOff as error:
        raise HTTPException(429, str(error), {"Retry-After": str(error.seconds)}) from None
    return text
