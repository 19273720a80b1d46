"""Producers and consumers of the three queues, blocking and with asyncio."""

from __future__ import annotations

import asyncio
import time
from contextlib import suppress
from typing import Any

import redis

import distq
import distq.asyncio
from chaos_run.actors.base import Actor, in_threads, rounds
from chaos_run.history import now

QUEUES = "work", "ranked", "handled", "binder"


def _options(actor: Actor) -> dict[str, Any]:
    return actor.stage.unless_defaults(
        lease=actor.stage.lease, initial_backoff=0.01, max_backoff=0.1
    )


class _Queues:
    def __init__(self, actor: Actor) -> None:
        self.actor, self.chance, client = actor, actor.chance, actor.client
        unless_defaults, limiter = actor.stage.unless_defaults, distq.ExponentialBackoff(0.01, 0.1)
        options = unless_defaults(lease=actor.stage.lease, rate_limiter=limiter)
        self.work = distq.WorkQueue(client, "work", leader=False, **options)
        options = _options(actor) | {"leader": False}
        self.ranked = distq.SchedulingQueue(
            client, "ranked", **options, **unless_defaults(max_unschedulable=0.3)
        )
        self.handled = distq.SchedulingQueue(client, "handled", **options)
        self.binder = distq.BinderQueue(client, "binder", **options)

    def add(self, n: int) -> None:
        # A shared key is added again while it runs. It is used only briefly, and an own key
        # only once, so that no later add hides the loss of an earlier one.
        own, chance = f"{self.actor.name}-{n}", self.chance
        key, queue, began = (
            chance.choice([f"shared-{int(now() * 3)}", own]),
            chance.choice(QUEUES),
            now(),
        )
        if queue == "work":
            self.work.add_after(key, chance.choice([0, 0, 0.2]))
        elif queue == "ranked":
            self.ranked.push(key, chance.randrange(3))
        elif queue == "handled":
            self.handled.push(key, group=chance.choice("abc"), after=chance.choice([None, 0.1]))
        else:
            key, size = own, chance.randint(1, 3)
            self.actor.record("declaring", unit=key, size=size)
            self.binder.set_unit(key, size)
            for member in range(size):
                self.binder.add(f"{key}-{member}", key)
        self.actor.record("added", queue=queue, key=key, began=began)

    def loop(self) -> None:
        for item in self.work:
            with suppress(distq.LeaseLost, redis.RedisError):
                if self.chance.random() < 0.1:
                    self.work.retry(item)
                else:
                    self._run("work", item)

    def batches(self) -> None:
        for _ in rounds(0.005):
            with suppress(distq.LeaseLost, redis.RedisError):
                items = self.ranked.pop_many(2)
                if self.chance.random() < 0.1:
                    self.ranked.park(items.pop(), wake_on=["event"])
                if self.chance.random() < 0.1:
                    self.ranked.notify("event")
                if items and items[0].attempts == 1 and self.chance.random() < 0.1:
                    # This consumer dawdles, and comes back to a successor's lease.
                    time.sleep(self.actor.stage.stall_seconds(self.chance) + 0.15)
                for item in items:
                    with self.ranked.hold(item):
                        self._run("ranked", item)
                self.ranked.done_many(items)

    def bind(self, item: distq.Item) -> None:
        if self.chance.random() < 0.1:
            with suppress(distq.LeaseLost, redis.RedisError):
                self.binder.add_unit_preemptor(item)
        else:
            self._run("binder", item, members=item.members)

    def _run(self, queue: str, item: distq.Item, **fields: Any) -> None:
        began = now()
        time.sleep(0.3 if item.attempts > 1 else self.chance.uniform(0, 0.04))
        self.actor.record("ran", queue=queue, key=item.key, began=began, **fields)


def key_producer(actor: Actor) -> None:
    queues = _Queues(actor)
    for n in rounds(0.03):
        with suppress(redis.RedisError):
            queues.add(n)


def consumer(actor: Actor) -> None:
    queues = _Queues(actor)
    in_threads(
        *[queues.loop, queues.batches] * 2,
        lambda: queues.binder.process(queues.bind, concurrency=2),
    )


def timekeeper(actor: Actor) -> None:
    queues = _Queues(actor)
    for queue in (queues.work, queues.ranked, queues.binder):
        queue.run()
    in_threads()


def asyncio_consumer(actor: Actor) -> None:
    async def handle(item: distq.Item) -> None:
        began = now()
        await asyncio.sleep(actor.chance.uniform(0, 0.3))
        if actor.chance.random() < 0.03:
            raise RuntimeError("a handler fails on purpose")
        actor.record("ran", queue="handled", key=item.key, began=began)

    async def consume() -> None:
        client = await distq.asyncio.connect(actor.stage.url, **actor.stage.options)
        queue = distq.asyncio.SchedulingQueue(client, "handled", **_options(actor))
        while True:
            with suppress(TimeoutError):  # It is cancelled now and then, with handlers running.
                async with asyncio.timeout(actor.chance.uniform(0.5, 4)):
                    await queue.process(handle, concurrency=8)

    for _ in rounds(0.05):
        with suppress(redis.ConnectionError):  # No node of a cluster answered.
            asyncio.run(consume())
