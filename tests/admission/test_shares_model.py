"""Random cohorts, arrivals, ends and kills, judged by the rules and not by distq's ledger."""

import os
from collections import Counter
from itertools import count, product

from hypothesis import given, settings
from hypothesis import strategies as st

import distq
from benchmarks.measure import empty
from distq.queue.consumer import Consumer
from distq.redis.runtime import complete
from distq.store.requests import Commit
from tests.builders import KUEUE, cluster_queue, cohort, in_share, pod, throttle
from tests.support import SteppedScheduler, just_before

RESOURCES = ("cpu", "memory")
ROUNDS_TO_REST = 40
NO_QUOTA = dict.fromkeys(RESOURCES, (0, None, None)) | {"cohort": None}


@st.composite
def queues(draw):
    quotas = {}
    for resource in RESOURCES:
        nominal, limit = draw(st.integers(0, 6)), st.sampled_from([None, None, None, 0, 1, 3])
        lends = draw(limit)
        quotas[resource] = nominal, draw(limit), None if lends is None else min(lends, nominal)
    borrow = {"policy": "LowerPriority", "maxPriorityThreshold": draw(st.sampled_from([None, 0]))}
    return quotas | {
        "cohort": draw(st.sampled_from("xxxy")),
        "weight": draw(st.sampled_from(["1", "1", "3", "0", "0.001", "1000"])),
        "reclaim": draw(st.sampled_from(["Any", "Any", "LowerPriority", "Never"])),
        "within": draw(st.sampled_from(["Never", "LowerPriority", "LowerOrNewerEqualPriority"])),
        "borrow": draw(st.sampled_from([None, borrow])),
        "queueingStrategy": draw(st.sampled_from(["BestEffortFIFO"] * 5 + ["StrictFIFO"])),
    }


@st.composite
def trees(draw):
    """By cohort, its parent and quotas. A root has no limits."""
    parents = draw(
        st.sampled_from([{}, {}, {"x": "y"}, {"x": "r", "y": "r"}, {"x": "y", "y": "r"}])
    )
    limit, cohorts = st.sampled_from([None, None, 0, 2]), {}
    for name in "xyr" if parents else "":
        limits = (draw(limit), draw(limit)) if name in parents else (None, None)
        quotas = {resource: (draw(st.integers(0, 2)), *limits) for resource in RESOURCES}
        cohorts[name] = quotas | {"cohort": parents.get(name)}
    return cohorts


arrivals = st.fixed_dictionaries(
    {
        "queue": st.integers(0, 3),
        "kind": st.sampled_from(["pod", "pod", "job", "job", "firm job", "pod group", "job gang"]),
        "priority": st.integers(0, 2),
        "cpu": st.integers(1, 4),
        "memory": st.sampled_from([0, 0, 1, 2, 3]),
        "throttled": st.sampled_from([False] * 5 + [True]),
    }
)
steps = st.tuples(
    st.sampled_from(["rest", "rest", "step", "race", "kill"]),
    st.lists(arrivals, min_size=1, max_size=5),
    st.lists(st.integers(0, 99), max_size=2),
)


class World:
    """A *unit* is one workload or a gang of two. An evicted Pod is replaced, as by a controller."""

    def __init__(self, client, clock, specs, cohorts, fair):
        empty(client)
        self.nodes = dict.fromkeys("xy", NO_QUOTA) | cohorts | dict(enumerate(specs))
        self.scheduler, self.specs = SteppedScheduler(client, clock), specs
        self.units, self.jobs, self.numbers = {}, {}, count()
        self.other_worker = self.scheduler.new_worker(batch=3)
        shares = [o for n, spec in enumerate(specs) for o in cluster_queue(f"q{n}", **spec)]
        shares += [
            cohort(name, spec["cohort"], **{r: spec[r] for r in RESOURCES})
            for name, spec in cohorts.items()
        ]
        limits = [throttle(match={"throttled": "True"}, cpu=4), distq.pool("p")]
        options = distq.Settings(fair_sharing=fair, keep_room_after=10**6)
        self.scheduler.apply(*shares, *limits, settings=options)

    def arrive(self, unit):
        unit = unit | {"queue": unit["queue"] % len(self.specs)}
        name, is_gang = f"u{next(self.numbers)}", unit["kind"] in ("pod group", "job gang")
        names = [f"{name}-{n}" for n in range(1 + is_gang)]
        labels = in_share(f"q{unit['queue']}", throttled=str(unit["throttled"]))["labels"]
        own = {"priority": unit["priority"], "requests": {r: unit[r] for r in RESOURCES}}
        if "pod" in unit["kind"]:
            labels |= {f"{KUEUE}/pod-group-name": name} if is_gang else {}
            size = {f"{KUEUE}/pod-group-total-count": "2"}
            self.scheduler.store(*(pod(n, labels=labels, annotations=size, **own) for n in names))
        else:
            own |= {"labels": labels, "gang": distq.Gang(name, 2) if is_gang else None}
            for job_id in names:
                self.scheduler.submit(job_id=job_id, preemptible="firm" not in unit["kind"], **own)
        kind = "Pod" if "pod" in unit["kind"] else "Job"
        self.units[name] = unit | {"keys": [f"{kind}/default/{n}" for n in names]}

    def end(self, name):
        self.scheduler.remove(*self.units.pop(name)["keys"])

    def step(self, how):
        scheduler = self.scheduler
        if how == "kill":
            complete(Consumer(scheduler.space, 1000).pop(3, 0))
        elif how == "race" and scheduler.depth.get("ready", 0) > 1:
            with just_before(scheduler.client, Commit, self.overtake):
                self.other_worker.step()
        else:
            self.other_worker.step()
        self.check_limits()

    def overtake(self):
        """While the other worker's commit is on its way, and may hold the control key."""
        for _ in range(3):
            self.scheduler.tick(0.2)
            self.scheduler.worker.step()
            self.check_limits()

    def rest(self):
        self.scheduler.tick(4)  # Any lease of a worker that was killed has then lapsed.
        for _ in range(ROUNDS_TO_REST):
            for _ in range(ROUNDS_TO_REST):
                if not self.scheduler.worker.step():
                    break
            else:
                raise AssertionError("the worker never comes to rest")
            self.scheduler.advance(0.1)
            states = self.check_limits()
            evicted = [
                name
                for name, unit in self.units.items()
                if any(states[key]["reason"] == "Preempted" for key in unit["keys"])
                if states[unit["keys"][0]]["state"] == "scheduled" and "pod" in unit["kind"]
            ]
            if not evicted and all(w["reason"] != "Preempting" for w in states.values()):
                return states
            for name in evicted:
                unit = self.units[name]
                self.end(name)
                self.arrive(unit)
        raise AssertionError("preemptions go on for ever")

    def usage(self, states):
        used = Counter()
        for unit in self.units.values():
            admitted = [states[key]["state"] == "scheduled" for key in unit["keys"]]
            for resource in RESOURCES:
                amount = unit[resource] * sum(admitted)
                used[unit["queue"], resource] += amount
                used[unit["queue"], resource, "firm"] += amount * ("firm" in unit["kind"])
                used["throttle", resource] += amount * unit["throttled"]
        return used

    def root_of(self, node):
        return self.root_of(parent) if (parent := self.nodes[node]["cohort"]) else node

    def figures(self, node, resource, used):
        """A node's quota and usage, with what it lends and what it takes of its parent."""
        quota, usage = self.nodes[node][resource][0], used[node, resource]
        for child in (n for n, spec in self.nodes.items() if spec["cohort"] == node):
            _, _, lends, takes = self.figures(child, resource, used)
            quota, usage = quota + lends, usage + takes
        limit = self.nodes[node][resource][2]
        lends = quota if limit is None else min(limit, quota)
        return quota, usage, lends, max(usage - (quota - lends), 0)

    def violations(self, used):
        found = ["throttle"] * (used["throttle", "cpu"] > 4)
        for (node, spec), resource in product(self.nodes.items(), RESOURCES):
            quota, usage, _, _ = self.figures(node, resource, used)
            borrows = spec[resource][1] if spec["cohort"] else 0
            others = {
                other["reclaim"]
                for n, other in enumerate(self.specs)
                if n != node and self.root_of(n) == self.root_of(node)
            }
            rules = {
                "limit": borrows is None or usage <= quota + borrows,
                "firm": used[node, resource, "firm"] <= quota or others <= {"Never"},
            }
            found += [(rule, node, resource) for rule, holds in rules.items() if not holds]
        return found

    def check_limits(self):
        states = self.scheduler.report()["workloads"]
        assert self.violations(self.usage(states)) == []
        return states

    def check_nobody_waits_without_cause(self, states):
        used = self.usage(states)
        for name, unit in self.units.items():
            queue, spec, keys = unit["queue"], self.specs[unit["queue"]], unit["keys"]
            assert len({states[key]["state"] for key in keys}) == 1, f"{name} is split"
            if states[keys[0]]["state"] == "scheduled" or states[keys[0]]["reason"] == "StrictFIFO":
                continue
            after = self.usage(states | {key: {"state": "scheduled"} for key in keys})
            assert self.violations(after), f"{name} fits"
            is_guaranteed = all(after[queue, r] <= spec[r][0] for r in RESOURCES if unit[r])
            is_blocked = after["throttle", "cpu"] > 4 or spec["queueingStrategy"] == "StrictFIFO"
            if is_guaranteed and spec["reclaim"] == "Any" and not is_blocked:
                raise AssertionError(f"{name} waits within its guarantee: {used}")


@settings(max_examples=int(os.environ.get("DISTQ_EXAMPLES", 40)))
@given(
    st.lists(queues(), min_size=2, max_size=4),
    trees(),
    st.booleans(),
    st.lists(steps, min_size=4, max_size=9),
)
def test_no_limit_is_passed_and_at_rest_every_guarantee_is_met(
    real, clock, specs, cohorts, fair, steps
):
    world = World(real, clock, specs, cohorts, fair)
    for how, arriving, ending in [*steps, ("rest", [], [])]:
        for choice in ending[: len(world.units)]:
            world.end(sorted(world.units)[choice % len(world.units)])
        for unit in arriving:
            world.arrive(unit)
        if how == "rest":
            world.check_nobody_waits_without_cause(world.rest())
        else:
            world.step(how)
    assert world.scheduler.violations() == []
