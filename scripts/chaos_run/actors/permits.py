"""Callers that take permits, in threads and in asyncio tasks that are cancelled now and then."""

from __future__ import annotations

import asyncio
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import redis

import distq
import distq.asyncio
from chaos_run.actors import policies
from chaos_run.actors.base import Actor, in_threads
from chaos_run.history import now
from chaos_run.limits import GPU, GPUS, PULSE, TOKEN_RATE
from distq.permits.permit import Permit

_AT_ONCE = 4


def limits() -> list[policies.Manifest]:
    most, seconds = TOKEN_RATE
    tokens = distq.throttle("tokens", selector="api", rates={"tokens": f"{most}/{seconds}s"})
    return [*policies.throttles(), tokens, distq.pool("box", devices={GPU: GPUS})]


class _Call:
    """One use of a permit. Its true cost is fixed beforehand, so that the history can have it."""

    def __init__(self, actor: Actor, chance: random.Random, number: int) -> None:
        self._record, self._key = actor.record, f"Permit/{actor.name}-{number}"
        self._demand = demand = chance.choice(
            [
                policies.of_a_team(chance, chance.randint(1, 6)),
                policies.of_a_customer(chance),
                policies.under_a_rate("metered"),
                policies.Demand({}, {GPU: chance.randint(1, 3)}),
                policies.Demand({}, {}),
            ]
        )
        estimate = chance.choice([0, 5, 20, 60]) if demand.requests else 20
        self.cost = {"tokens": round(estimate * chance.uniform(0.3, 2))}
        self._tokens = min(estimate, self.cost["tokens"])
        longest = 1.5 * actor.stage.stall_seconds(chance)
        self._seconds = chance.choice([0.05, 0.05, 0.05, 0.2, longest])
        self.backs_off = bool(estimate) and chance.random() < 0.02
        self.options: dict[str, Any] = {
            "labels": demand.labels | ({"api": "yes"} if estimate else {}),
            "requests": demand.requests | ({"tokens": estimate} if estimate else {}),
            "priority": chance.choice([0, 0, 1]),
            "timeout": chance.choice([None, None, 0, 0.3]),
            **actor.stage.unless_defaults(lease=actor.stage.lease),
        }

    @contextmanager
    def recorded(self) -> Iterator[None]:
        self._record("asking", key=self._key, tokens=self._tokens, **self._demand.facts())
        try:
            with suppress(distq.Throttled, distq.BackOff, redis.RedisError):
                yield
        finally:
            self._record("asked", key=self._key)

    def pulses(self, permit: Permit) -> Iterator[float]:
        """The time is read first, so the permit was certainly its own then."""
        self._record("permitted", key=self._key, devices=permit.devices.get(GPU, []))
        for _ in range(round(self._seconds / PULSE)):  # So it would go on after a freeze.
            at = now()
            if permit.lost:
                return
            self._record("holding", key=self._key, began=at)
            yield PULSE


def _calls(actor: Actor, position: int) -> Iterator[_Call]:
    chance, number = random.Random(f"{actor.name}-{position}"), position
    while not actor.stage.closing.exists():
        yield _Call(actor, chance, number := number + _AT_ONCE)


def caller(actor: Actor) -> None:
    def keep_calling(client: Any, position: int) -> None:
        for call in _calls(actor, position):
            with call.recorded(), distq.permit(client, **call.options) as permit:
                for pause in call.pulses(permit):
                    time.sleep(pause)
                permit.settle(call.cost)
                if call.backs_off:
                    raise distq.BackOff(0.3)
            time.sleep(PULSE)

    in_threads(*(partial(keep_calling, actor.client, n) for n in range(_AT_ONCE)))


def asyncio_caller(actor: Actor) -> None:
    async def use(client: Any, call: _Call) -> None:
        with call.recorded():
            async with distq.asyncio.permit(client, **call.options) as permit:
                for pause in call.pulses(permit):
                    await asyncio.sleep(pause)
                await permit.settle(call.cost)

    async def keep_calling(client: Any, position: int) -> None:
        for call in _calls(actor, position):
            # Cancellations come at all scales, so they meet the short awaits too.
            patience = actor.chance.choice([None, 10 ** actor.chance.uniform(-4, 0)])
            with suppress(TimeoutError):
                await asyncio.wait_for(use(client, call), patience)
            await asyncio.sleep(PULSE)

    async def main() -> None:
        client = None
        while client is None:
            with suppress(redis.RedisError):
                client = await distq.asyncio.connect(actor.stage.url, **actor.stage.options)
        await asyncio.gather(*(keep_calling(client, n) for n in range(_AT_ONCE)))
        await asyncio.Event().wait()

    asyncio.run(main())
