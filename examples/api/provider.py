"""A mock of an outside API. It allows 500 requests and 200,000 tokens in any minute."""

import asyncio
import math
import os
import random
import time
from collections import Counter, deque
from typing import Annotated

from fastapi import Body, FastAPI, HTTPException

REQUESTS, TOKENS, INTERVAL = 500, 200_000, 60
# A call costs between so many tokens for each character of its prompt.
LEAST, MOST = map(float, os.environ.get("API_TOKENS_PER_CHARACTER", "0.33,3").split(","))

app = FastAPI()
recent: deque[tuple[float, int]] = deque()
totals: Counter[str] = Counter(answered=0, refused=0, tokens=0)


@app.post("/complete")
async def complete(prompt: Annotated[str, Body(embed=True)]) -> dict[str, int | str]:
    now, tokens = time.monotonic(), round(len(prompt) * LEAST * (MOST / LEAST) ** random.random())
    while recent and recent[0][0] <= now - INTERVAL:
        recent.popleft()
    if len(recent) >= REQUESTS or sum(spent for _, spent in recent) + tokens > TOKENS:
        totals["refused"] += 1
        wait = recent[0][0] + INTERVAL - now if recent else INTERVAL
        raise HTTPException(429, headers={"Retry-After": str(math.ceil(wait))})
    recent.append((now, tokens))
    totals.update(answered=1, tokens=tokens)
    await asyncio.sleep(random.uniform(0.05, 0.25))
    return {"text": prompt[:20], "tokens": tokens}


@app.get("/totals")
async def read_totals() -> dict[str, int]:
    return totals
