"""Both queues against a plain Python model."""

import itertools
from dataclasses import dataclass, field

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import distq
from distq.queue.audit import audit_queue
from distq.redis.keyspace import Keyspace

LEASE, FIRST_BACKOFF, LONGEST_BACKOFF, LONGEST_PARK = 8, 1, 4, 12
KEYS = "abcd"
keys, events, picks = st.sampled_from(KEYS), st.sampled_from("xy"), st.integers(0, 9)


@dataclass
class Entry:
    priority: int
    place: str = ""
    arrival: int = 0
    due: int = 0
    attempts: int = 0
    healthy: int = 0
    lapses: int = 0
    again: bool = False
    item: object = None
    plan: tuple | None = None
    heard: set = field(default_factory=set)
    wake_on: frozenset = frozenset()
    not_before: int = 0


class Machine(RuleBasedStateMachine):
    def __init__(self, api, client):
        super().__init__()
        client.flushall()
        self.clock, self.now = distq.ManualClock(0), 0
        self.queue, self.space = self.open(api, client), Keyspace(client, "queue", "q")
        self.entries, self.timers, self.items = {}, {}, []
        self.failures = dict.fromkeys(KEYS, 0)
        self.arrivals = itertools.count()

    def ready(self, key):
        self.entries[key].place, self.entries[key].arrival = "ready", next(self.arrivals)

    def enqueue(self, key, priority=0):
        entry = self.entries.get(key)
        if entry and entry.place in ("ready", "leased"):
            entry.priority, entry.again = priority, entry.place == "leased"
        else:
            self.entries[key] = Entry(priority)
            self.ready(key)

    def back_off(self, key, due):
        self.entries[key].place, self.entries[key].due = "backoff", due
        if due <= self.now:
            self.ready(key)

    def end(self, key, place, due=0, not_before=0, wake_on=frozenset()):
        entry = self.entries[key]
        entry.lapses, entry.item, entry.plan = 0, None, None
        if entry.again:
            entry.again, entry.attempts, entry.healthy = False, 0, 0
            self.ready(key)
        elif place == "gone":
            del self.entries[key]
        elif place == "backoff" or entry.heard & wake_on:
            self.back_off(key, due if place == "backoff" else not_before)
        else:
            entry.place, entry.due, entry.not_before, entry.wake_on = (
                place,
                due,
                not_before,
                wake_on,
            )

    def settle(self, pick, act, keep=False):
        """Act on some item. Returns its entry, or None if the queue rightly refused it."""
        item = self.items[pick % len(self.items)]
        entry = self.entries.get(item.key)
        held = entry is not None and entry.item is item
        if not (keep and held):
            self.items.remove(item)
        if held:
            act(item)
            return item.key, entry
        with pytest.raises(distq.LeaseLost):
            act(item)
        return None, None

    def due(self, place):
        found = [(e.due, key) for key, e in self.entries.items() if e.place == place]
        return [key for due, key in sorted(found) if due <= self.now]

    @rule(limit=st.integers(1, 3))
    def pop(self, limit):
        line = [key for key, entry in self.entries.items() if entry.place == "ready"]
        line.sort(key=lambda key: (-self.entries[key].priority, self.entries[key].arrival))
        batch = list(itertools.takewhile(lambda k: not self.entries[k].lapses, line[:limit]))
        items = self.queue.pop_many(limit, timeout=0)
        assert [item.key for item in items] == (batch or line[:1])
        for item in items:
            entry = self.entries[item.key]
            entry.place, entry.due, entry.item, entry.heard = (
                "leased",
                self.now + LEASE,
                item,
                set(),
            )
            entry.attempts += 1
            assert (item.priority, item.attempts) == (entry.priority, entry.attempts)
        self.items += items

    @rule(seconds=st.sampled_from([1, 2, 3, 8]))
    def advance(self, seconds):
        self.clock.advance(seconds)
        self.queue.flush()
        self.now += seconds
        for key in self.due("leased"):
            entry = self.entries[key]
            entry.lapses += 1
            entry.place = "dead" if entry.lapses > 3 and not entry.again else "ready"
            entry.again, entry.item, entry.plan = False, None, None
        for key in self.due("backoff") + self.due("parked"):
            self.ready(key)
        for due, key in sorted((due, key) for key, due in self.timers.items()):
            if due <= self.now:
                del self.timers[key]
                self.enqueue(key)

    @precondition(lambda self: self.items)
    @rule(pick=picks)
    def done(self, pick):
        key, entry = self.settle(pick, self.queue.done)
        if entry:
            self.end(key, *(entry.plan or ["gone"]))

    @precondition(lambda self: self.items)
    @rule(pick=picks, after=st.none() | st.integers(0, 3))
    def retry(self, pick, after):
        key, entry = self.settle(pick, lambda item: self.queue.retry(item, after))
        if entry:
            entry.healthy = entry.healthy if after is None else entry.attempts
            self.end(key, "backoff", self.now + (self.backoff(key) if after is None else after))

    @precondition(lambda self: self.items)
    @rule(pick=picks)
    def fail(self, pick):
        key, entry = self.settle(pick, lambda item: self.queue.fail(item, "broken"))
        if entry:
            self.end(key, "dead")

    @precondition(lambda self: self.items)
    @rule(pick=picks)
    def renew(self, pick):
        _, entry = self.settle(pick, self.queue.renew, keep=True)
        if entry:
            entry.due = self.now + LEASE

    @rule(key=keys)
    def remove(self, key):
        entry, timer = self.entries.pop(key, None), self.timers.pop(key, None)
        assert self.queue.remove(key) == (entry is not None or timer is not None)
        self.failures[key] *= entry is None

    @rule()
    def revive(self):
        dead = {key for key, entry in self.entries.items() if entry.place == "dead"}
        assert self.queue.dead().keys() == dead
        for key in self.queue.revive():
            dead.remove(key)
            self.enqueue(key, self.entries[key].priority)
        assert not dead

    @invariant()
    def depths_agree(self):
        places = [entry.place for entry in self.entries.values()] + ["delayed"] * len(self.timers)
        depth = self.queue.stats()
        assert depth == {place: places.count(place) for place in depth}

    def teardown(self):
        assert audit_queue(self.space) == []


class WorkMachine(Machine):
    def open(self, api, client):
        limiter = distq.ExponentialBackoff(FIRST_BACKOFF, LONGEST_BACKOFF)
        return api.WorkQueue(client, "q", lease=LEASE, rate_limiter=limiter, clock=self.clock)

    def backoff(self, key):
        self.failures[key] += 1
        return min(FIRST_BACKOFF * 2 ** (self.failures[key] - 1), LONGEST_BACKOFF)

    def set_timer(self, key, seconds):
        self.timers[key] = min(self.timers.get(key, 10**9), self.now + seconds)

    @rule(batch=st.lists(keys, min_size=1, max_size=3))
    def add(self, batch):
        self.queue.add_many(batch)
        for key in batch:
            self.enqueue(key)

    @rule(key=keys, seconds=st.integers(-1, 5))
    def add_after(self, key, seconds):
        self.queue.add_after(key, seconds)
        self.set_timer(key, seconds) if seconds > 0 else self.enqueue(key)

    @rule(key=keys)
    def add_rate_limited(self, key):
        assert self.queue.num_requeues(key) == self.failures[key]
        self.queue.add_rate_limited(key)
        self.set_timer(key, self.backoff(key))

    @rule(key=keys)
    def forget(self, key):
        self.queue.forget(key)
        self.failures[key] = 0


class SchedulingMachine(Machine):
    def open(self, api, client):
        return api.SchedulingQueue(
            client,
            "q",
            lease=LEASE,
            initial_backoff=FIRST_BACKOFF,
            max_backoff=LONGEST_BACKOFF,
            max_unschedulable=LONGEST_PARK,
            clock=self.clock,
        )

    def backoff(self, key):
        failures = self.entries[key].attempts - 1 - self.entries[key].healthy
        return min(FIRST_BACKOFF * 2**failures, LONGEST_BACKOFF)

    @rule(batch=st.dictionaries(keys, st.integers(-1, 1), min_size=1))
    def push(self, batch):
        self.queue.push_many(batch)
        for key, priority in batch.items():
            self.enqueue(key, priority)

    @precondition(lambda self: self.items)
    @rule(pick=picks, wake_on=st.frozensets(events))
    def park(self, pick, wake_on):
        key, entry = self.settle(pick, lambda item: self.queue.park(item, sorted(wake_on)))
        if entry:
            self.end(key, "parked", self.now + LONGEST_PARK, self.now + self.backoff(key), wake_on)

    @precondition(lambda self: self.items)
    @rule(pick=picks, place=st.sampled_from(["backoff", "parked"]))
    def intend(self, pick, place):
        name = "backoff" if place == "backoff" else "unschedulable"
        key, entry = self.settle(
            pick, getattr(self.queue, f"push_{name}_if_not_present"), keep=True
        )
        if entry and not entry.plan:
            entry.plan = (
                place,
                self.now + (LONGEST_PARK if place == "parked" else self.backoff(key)),
            )

    @rule(event=events)
    def notify(self, event):
        self.queue.notify(event)
        for key in list(self.parked_order):
            entry = self.entries.get(key)
            if entry and entry.place == "parked" and event in entry.wake_on:
                self.back_off(key, entry.not_before)
        for entry in self.entries.values():
            entry.heard.add(event)

    parked_order = ()

    def end(self, key, *plan):
        self.parked_order = [*(other for other in self.parked_order if other != key), key]
        super().end(key, *plan)

    @rule(key=keys)
    def forget(self, key):
        entry = self.entries.get(key)
        assert self.queue.has(key) == (entry is not None and entry.place != "dead")
        self.queue.forget(key)
        if entry and entry.place == "backoff":
            del self.entries[key]
        elif entry and entry.plan and entry.plan[0] == "backoff":
            entry.plan = None


@pytest.mark.parametrize("machine", [WorkMachine, SchedulingMachine])
def test_the_queue_behaves_as_the_model(api, client, machine):
    examples = 12 if "fakeredis" in type(client).__module__ else 60
    options = settings(max_examples=examples, stateful_step_count=60)
    run_state_machine_as_test(lambda: machine(api, client), settings=options)
