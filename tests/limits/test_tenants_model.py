"""Limits for each customer, rates, windows and turns, against plain models of them.

Rival workers act between a cycle and its commit, and workers die holding their leases.
"""

import itertools
import random
from collections import Counter, deque
from contextlib import suppress
from dataclasses import dataclass

import pytest

import distq
from distq.admission.serving import serve
from distq.store.informer import Informer
from distq.store.requests import Commit
from tests.builders import in_gang, pod, pod_group
from tests.support import SteppedScheduler, just_before
from tests.tasks.driving import seeds

CUSTOMERS = [f"c {n}/é" for n in range(12)]  # Enough for their limits to be put to sleep.
POOLS = {"small": (2, 4), "large": (3, 9)}
SHARED_CPU, OWN_RATE, SHARED_RATE = 14, (3, 40), (7, 20)
WINDOW = {"from": "00:03", "to": "00:06", "requests": {"cpu": 8}}


def own_cpu(now):
    return 8 if 180 <= now < 360 else 4


@dataclass
class Unit:
    """Pods or jobs that start together."""

    keys: list
    customer: str
    cpu: int
    pools: list
    job: list
    priority: int
    since: float
    started_at: float | None = None
    pool: str | None = None


class World:
    def __init__(self, client, seed, **settings):
        self.scheduler = SteppedScheduler(client, distq.ManualClock(0))
        self.chance, self.names, self.now = random.Random(seed), itertools.count(), 0
        self.keep_room_after = settings["keep_room_after"]
        self.rival, self.units, self.history = self.scheduler.new_worker(batch=3), [], []
        self.scheduler.apply(
            *(
                distq.pool(name, labels={"name": name}, slots=slots, capacity={"cpu": cpu})
                for name, (slots, cpu) in POOLS.items()
            ),
            distq.throttle(
                "own", per="customer", requests={"cpu": 4}, rate="3/40s", windows=[WINDOW]
            ),
            distq.throttle("shared", requests={"cpu": SHARED_CPU}, rate="7/20s"),
            settings=distq.Settings(**settings),
        )

    def arrive(self):
        chance, name = self.chance, f"w{next(self.names)}"
        size, cpu = chance.choice([1, 1, 1, 2]), chance.choice([1, 1, 2, 3, 5])
        customer, pools = chance.choice(CUSTOMERS), chance.choice([[], ["small"], [*POOLS]])
        options = {
            "labels": {"customer": customer, "id": name},
            "priority": chance.choice([0, 0, 1]),
        }
        names, jobs = [f"{name}-{n}" for n in range(size)], []
        if pools:
            options |= {"pool_selector": f"name in ({','.join(pools)})", "requests": {"cpu": cpu}}
            gang = distq.Gang(name, size) if size > 1 else None
            jobs = [self.scheduler.submit(job_id=n, gang=gang, **options) for n in names]
        else:
            group, options = (
                [pod_group(name, size)] * (size > 1),
                options | in_gang(name) if size > 1 else options,
            )
            self.scheduler.store(*group, *(pod(n, cpu, **options) for n in names))
        keys = [f"{'Job' if pools else 'Pod'}/default/{n}" for n in names]
        self.units.append(
            Unit(keys, customer, cpu * size, pools, jobs, options["priority"], self.now)
        )

    def leave(self):
        running = [unit for unit in self.units if unit.started_at is not None]
        if choices := running if self.chance.random() < 0.8 else self.units:
            self.end(self.chance.choice(choices))

    def end(self, unit):
        self.units.remove(unit)
        if unit.job and unit.started_at is not None:
            self.scheduler.end_jobs(*unit.job)
        else:
            self.scheduler.remove(*unit.keys)

    def race(self):
        meanwhile = self.chance.choice(["rival", "leave", "crash"])

        def interfere():
            if meanwhile == "crash":
                raise KeyboardInterrupt
            self.rival.step() if meanwhile == "rival" else self.leave()
            self.look()

        if self.scheduler.depth.get("ready", 0) > 2:
            with just_before(self.scheduler.client, Commit, interfere), suppress(KeyboardInterrupt):
                self.scheduler.new_worker(batch=4).step()
            if meanwhile == "crash":
                self.wait(30)

    def wait(self, seconds=None):
        self.look()
        seconds = self.chance.choice([0, 0, 1, 7, 20]) if seconds is None else seconds
        self.now += seconds
        self.scheduler.advance(seconds)
        self.look()
        (fresh := Informer(self.scheduler.space)).sync()
        if offer := next(serve(fresh.snapshot, fresh.now), None):
            (unit,) = (unit for unit in self.units if offer.plans[0].key in unit.keys)
            # A worker cannot see that a waiter will give way, so it leaves room for that one.
            giving_way = list(filter(self.gives_way_to_a_task, self.waiting()))
            is_overlooked = unit not in giving_way and self.fits(unit, unit.pools, giving_way)
            assert not is_overlooked, "somebody was overlooked"

    def gives_way_to_a_task(self, unit):
        """Only the commit knows of the room that is kept for a job that needs no cycle."""
        return self.fits(unit, unit.pools) and any(
            not self.fits(unit, unit.pools, beside=[other])
            for other in self.waiting()
            if other is not unit
            and len(other.job) == 1
            and (other.pools == ["small"] or other.cpu > POOLS["small"][1])
            and other.priority >= unit.priority
            and self.now - other.since >= self.keep_room_after
        )

    def look(self):
        """Note who has started, and check that each of them fitted."""
        workloads, started = self.scheduler.report()["workloads"], []
        for unit in self.units:
            states = [workloads[key] for key in unit.keys]
            assert len({state["state"] == "scheduled" for state in states}) == 1
            if unit.started_at is None and states[0]["state"] == "scheduled":
                started.append((unit, next(iter(states[0]["clusters"]), None)))
        for unit, pool in started:
            assert self.fits(unit, [pool] if pool else []), unit
            unit.started_at, unit.pool = self.now, pool
            self.history.append(unit)
            self.scheduler.start_jobs(*(job.id for job in unit.job))

    def fits(self, unit, pools, beside=()):
        running = [unit, *beside, *(other for other in self.units if other.started_at is not None)]

        def within(rate, customer=None):
            recent = (u for u in self.history if u.started_at > self.now - rate[1])
            own = (u for u in (unit, *beside, *recent) if customer in (None, u.customer))
            return sum(len(u.keys) for u in own) <= rate[0]

        def has_room(pool):
            there = [u for u in running if u.pool == pool or (not u.pool and pool in u.pools)]
            slots, cpu = POOLS[pool]
            return sum(len(u.keys) for u in there) <= slots and sum(u.cpu for u in there) <= cpu

        return (
            sum(u.cpu for u in running if u.customer == unit.customer) <= own_cpu(self.now)
            and sum(u.cpu for u in running) <= SHARED_CPU
            and within(OWN_RATE, unit.customer)
            and within(SHARED_RATE)
            and (not pools or any(map(has_room, pools)))
        )

    def waiting(self):
        return [unit for unit in self.units if unit.started_at is None]

    def play(self, steps, after_wait=lambda: None):
        for _ in range(25):
            self.arrive()
        for _ in range(steps):
            action = self.chance.choice(
                [self.arrive, self.leave, self.race, self.rival.step, self.wait]
            )
            action()
            self.look()
            if action == self.wait:
                after_wait()


@pytest.mark.parametrize("seed", seeds(3))
def test_nothing_passes_a_limit_and_nothing_that_fits_is_left_waiting(real, seed):
    world = World(real, seed, keep_room_after=10**6, fair_by="customer" if seed % 2 else None)

    def nobody_fits():
        assert not [unit for unit in world.waiting() if world.fits(unit, unit.pools)]

    world.play(200, nobody_fits)
    assert len(world.history) > 20 and world.scheduler.violations() == []


@pytest.mark.parametrize("seed", seeds(3))
def test_with_room_kept_all_that_can_ever_fit_still_starts(real, seed):
    world = World(real, seed, keep_room_after=15, fair_by="customer" if seed % 2 else None)
    world.play(200)
    world.wait(400)
    for _ in range(200):
        if not (running := [unit for unit in world.units if unit.started_at is not None]):
            break
        for unit in running:
            world.end(unit)
        world.wait(40)
    world.wait(40)
    assert not [unit for unit in world.waiting() if world.fits(unit, unit.pools)]
    assert world.scheduler.violations() == []


@pytest.mark.parametrize("seed", seeds(3))
def test_turns_are_a_round_robin(real, clock, seed):
    scheduler, chance = SteppedScheduler(real, clock), random.Random(seed)
    scheduler.apply(distq.throttle("t", count=4), settings=distq.Settings(fair_by="customer"))
    running, lines, turns = [], {}, deque()
    served, observer = Counter(), Informer(scheduler.space)
    for n in range(400):
        if chance.random() < (0.7 if n < 200 else 0.3):
            customer = "backfill" if chance.random() < 0.5 else chance.choice(CUSTOMERS)
            scheduler.store(pod(f"p{n}", chance.randint(1, 9), labels={"customer": customer}))
            if customer not in lines:
                turns.append(customer)
            lines.setdefault(customer, deque()).append(f"p{n}")
        else:
            ended = [running.pop() for _ in range(min(chance.randint(1, 3), len(running)))]
            scheduler.remove(*(f"Pod/default/{name}" for name in ended))
        while len(running) < 4 and turns:
            running.insert(0, lines[customer := turns.popleft()].popleft())
            served[customer] += 1
            turns.append(customer) if lines[customer] else lines.pop(customer)
        if n % 50 == 49:
            scheduler.worker = scheduler.new_worker()  # The turns outlast a restart.
        scheduler.settle()
        observer.sync()
        decided = observer.snapshot.decisions
        started = {key.rpartition("/")[2] for key, d in decided.items() if d.state == "scheduled"}
        assert started == set(running)
    assert len(served) > 10
