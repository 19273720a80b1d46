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
from distq.queue.requests import Look


@pytest.fixture
def queue(client, clock):
    return distq.BinderQueue(client, "q", clock=clock, leader=False)


def popped(queue):
    return [(item.key, *item.members) for item in queue.pop_many(10, timeout=0)]


def test_members_wait_for_their_unit_and_for_each_other(queue):
    queue.add_many(["a", "b"], "job")
    assert (len(queue), queue.pending_members()) == (0, ["a", "b"])
    queue.set_unit("job", 3)
    assert len(queue) == 0
    queue.add("c", "job")
    assert (popped(queue), queue.pending_members()) == ([("job", "a", "b", "c")], [])


def test_who_joins_a_scheduled_unit_goes_at_once_and_alone(queue):
    queue.set_unit("job", 2)
    queue.add_many(["a", "b"], "job")
    for _ in queue:
        queue.add("during", "job")
        queue.close()
    other = distq.BinderQueue(queue._space.client, "q")
    other.add("after", "job")
    assert other.get_unit_status("job") == "scheduled"
    assert popped(other) == [("during", "during"), ("after", "after")]


def test_a_preemptor_backs_off_from_one_second_to_ten(queue, clock):
    queue.add("a")
    for wait in (1, 2, 4, 8, 10, 10, 1):
        if wait == 1:
            queue.forget("a")
        queue.add_unit_preemptor(queue.pop(timeout=0))
        for step, ready in ((wait - 0.001, 0), (0.001, 1)):
            clock.advance(step)
            queue.flush()
            assert len(queue) == ready


def test_a_unit_of_a_thousand_pops_whole(queue):
    queue.set_unit("job", 1000)
    queue.add_many(members := [f"m{n}" for n in range(1000)], "job")
    item = queue.pop(timeout=0)
    assert list(item.members) == members
    queue.done(item)
    queue.delete_unit("job")
    assert {key.rpartition(b":")[2] for key in queue._space.client.scan_iter()} == {
        b"meta",
        b"moves",
        b"calls",
    }


def test_moves_are_counted_under_their_cause(queue, clock):
    queue.add("a", "job")
    queue.activate_waiting_unit("job")
    queue.retry(queue.pop(timeout=0))
    clock.advance(1)
    queue.flush()
    queue.pop(timeout=0)
    clock.advance(30)
    queue.flush()
    assert queue.moves() == {
        "waiting": {"added": 1},
        "backoff": {"attempt_failed": 1},
        "ready": {"unit_activated": 1, "backoff_complete": 1, "lease_lapsed": 1},
    }


def test_callers_events_are_counted_by_name_up_to_a_bound(client, clock):
    queue = distq.SchedulingQueue(client, "q", initial_backoff=0, clock=clock)
    queue.push("a")
    for n in range(260):
        queue.park(queue.pop(timeout=0), wake_on=[f"event {n}"])
        queue.notify(f"event {n}")
    ready = queue.moves()["ready"]
    assert (ready["event 0"], ready["other"], sum(ready.values())) == (1, 6, 261)


members, units, picks = st.sampled_from("abcdu"), st.sampled_from("uv"), st.integers(0, 9)


@dataclass
class Entry:
    priority: int
    members: list = field(default_factory=list)
    place: str = "waiting"
    arrival: int = 0
    due: int = 0
    attempts: int = 0
    lapses: int = 0
    again: bool = False
    covered: set = field(default_factory=set)
    item: object = None


class BinderMachine(RuleBasedStateMachine):
    """Keys are ("u", unit), or ("m", member) for a member that goes alone."""

    def __init__(self, client):
        super().__init__()
        client.flushall()
        self.clock, self.now = distq.ManualClock(0), 0
        self.queue = distq.BinderQueue(client, "q", lease=8, max_backoff=4, clock=self.clock)
        self.units = {name: {} for name in "uv"}
        self.entries, self.homes, self.items = {}, {}, []
        self.arrivals = itertools.count()

    def place(self, key, wanted, keep_turn=False):
        """Put the key where it wants to be, if it has members enough."""
        entry, unit = self.entries[key], self.units[key[1]] if key[0] == "u" else {"min": 1}
        entry.item, entry.covered, entry.again = None, set(), False
        if not entry.members:
            del self.entries[key]
            unit.pop("activated", None)
        elif "activated" in unit or len(entry.members) >= unit.get("min", 99):
            entry.place = wanted
            entry.arrival = entry.arrival if keep_turn else next(self.arrivals)
        elif unit.get("status") == "scheduled":
            self.scatter(key)
        else:
            entry.place = "waiting"

    def scatter(self, key):
        entry = self.entries.pop(key)
        for member in entry.members:
            self.join(member, key[1], ("m", member), entry.priority)

    def reconsider(self, key):
        entry = self.entries.get(key)
        if entry and entry.place in ("waiting", "ready", "backoff"):
            wanted = "backoff" if entry.place == "backoff" else "ready"
            self.place(key, wanted, keep_turn=entry.place != "waiting")
        elif entry and entry.place == "dead" and not entry.members:
            self.place(key, "dead")

    def leave(self, member):
        key, _ = self.homes.pop(member)
        self.entries[key].members.remove(member)
        self.entries[key].covered.discard(member)
        return key

    def join(self, member, unit, key, priority):
        self.homes[member] = key, unit
        entry = self.entries.get(key)
        if entry is None or entry.place == "dead":
            entry = self.entries[key] = Entry(priority, entry.members if entry else [])
        entry.members.append(member)
        if entry.place == "leased":
            entry.again, entry.priority = True, priority
        self.reconsider(key)

    @rule(member=members, unit=st.none() | units, priority=st.integers(0, 1), again=st.booleans())
    def add(self, member, unit, priority, again):
        (self.queue.add if again else self.queue.update)(member, unit, priority=priority)
        declared = self.units.get(unit, {})
        priority = declared.get("priority", priority)
        key, old_unit = self.homes.get(member, (None, "none"))
        if old_unit != unit:
            if key:
                self.reconsider(self.leave(member))
            together = unit and declared.get("status") != "scheduled"
            self.join(member, unit, ("u", unit) if together else ("m", member), priority)
        elif again and self.entries[key].place in ("leased", "dead"):
            self.join(member, unit, self.leave(member), priority)
        elif unit is None:
            self.entries[key].priority = priority

    @rule(member=members)
    def delete(self, member):
        self.queue.delete(member)
        if member in self.homes:
            self.reconsider(self.leave(member))

    def change(self, unit, **fields):
        self.units[unit] = {k: v for k, v in (self.units[unit] | fields).items() if v is not None}
        if entry := self.entries.get(("u", unit)):
            entry.priority = self.units[unit].get("priority", entry.priority)
        self.reconsider(("u", unit))

    @rule(unit=units, least=st.integers(1, 3), priority=st.integers(0, 1))
    def set_unit(self, unit, least, priority):
        self.queue.set_unit(unit, least, priority=priority)
        self.change(unit, min=least, priority=priority)

    @rule(unit=units, status=st.sampled_from(["scheduled", "other", None, "gone"]))
    def set_status(self, unit, status):
        assert self.queue.get_unit_status(unit) == self.units[unit].get("status")
        if status == "gone":
            self.queue.delete_unit(unit)
            self.change(unit, **dict.fromkeys(self.units[unit]))
        else:
            self.queue.set_unit_status(unit, status) if status else self.queue.delete_unit_status(
                unit
            )
            self.change(unit, status=status)

    @rule(unit=units)
    def activate(self, unit):
        waiting = ("u", unit) in self.entries and self.entries["u", unit].place == "waiting"
        assert self.queue.activate_waiting_unit(unit) == waiting
        if waiting:
            self.change(unit, activated=True)

    @rule()
    def pop(self):
        ready = [
            (-e.priority, e.arrival, key) for key, e in self.entries.items() if e.place == "ready"
        ]
        item = self.queue.pop(timeout=0)
        assert (item is None) == (not ready)
        if item:
            key = min(ready)[2]
            entry = self.entries[key]
            entry.place, entry.due, entry.item = "leased", self.now + 8, item
            entry.attempts, entry.covered = entry.attempts + 1, set(entry.members)
            assert (item.key, list(item.members), item.attempts) == (
                key[1],
                entry.members,
                entry.attempts,
            )
            self.items.append((key, item))

    @precondition(lambda self: self.items)
    @rule(pick=picks, how=st.sampled_from(["done", "done", "retry", "add_unit_preemptor", "fail"]))
    def settle(self, pick, how):
        key, item = self.items.pop(pick % len(self.items))
        act = (lambda i: self.queue.fail(i, "no")) if how == "fail" else getattr(self.queue, how)
        entry = self.entries.get(key)
        if entry is None or entry.item is not item:
            with pytest.raises(distq.LeaseLost):
                act(item)
            return
        act(item)
        entry.lapses = 0
        if how == "done":
            self.finish(key, entry)
        elif entry.again and how != "add_unit_preemptor":
            entry.attempts = 0
            self.place(key, "ready")
        elif how == "fail" and entry.members:
            entry.place, entry.item, entry.covered = "dead", None, set()
        else:
            entry.due = self.now + min(2 ** (entry.attempts - 1), 4)
            self.place(key, "backoff")

    def finish(self, key, entry):
        for member in list(entry.covered):
            self.leave(member)
        unit = self.units[key[1]] if key[0] == "u" else {}
        unit.pop("activated", None)
        if "min" in unit:
            unit["status"] = "scheduled"
        entry.attempts = 0
        self.scatter(key) if unit.get("status") == "scheduled" else self.place(key, "ready")

    @rule(seconds=st.sampled_from([1, 3, 8]))
    def advance(self, seconds):
        self.clock.advance(seconds)
        self.queue.flush()
        self.now += seconds
        for place in ("leased", "backoff"):
            for due, key in sorted((e.due, k) for k, e in self.entries.items() if e.place == place):
                entry = self.entries[key]
                if due <= self.now:
                    entry.lapses += place == "leased"
                    dead = entry.lapses > 3 and not entry.again
                    self.place(key, "dead" if dead else "ready", keep_turn=place == "leased")

    @invariant()
    def they_agree(self):
        places = [entry.place for entry in self.entries.values()]
        depth = self.queue._space.send(Look()).data["depth"]
        assert depth == {place: places.count(place) for place in depth}
        living = [entry for entry in self.entries.values() if entry.place != "dead"]
        pending = {member for e in living for member in e.members if member not in e.covered}
        assert set(self.queue.pending_members()) == pending

    def teardown(self):
        assert audit_queue(self.queue._space) == []


def test_the_queue_behaves_as_the_model(client):
    examples = 15 if "fakeredis" in type(client).__module__ else 120
    options = settings(max_examples=examples, stateful_step_count=60)
    run_state_machine_as_test(lambda: BinderMachine(client), settings=options)
