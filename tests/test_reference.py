"""The answers recorded from upstream's own code."""

import gzip
import json
from datetime import datetime
from functools import cache

import pytest

import distq
from benchmarks.make_fleet import make_fleet
from distq.model.quantity import parse_quantity
from tests.support import ROOT

FOLDER = ROOT / "tests/reference"
SUITES = ["ocm", "fleet", "karmada", "throttle"]
SHARDS = 4
# The same Lua runs on both, and fakeredis is slow, so it gets a tenth of the cases.
in_shards = pytest.mark.parametrize(
    ("client", "shard"),
    [("fake", slice(0, None, 10)), *(("real", slice(n, None, SHARDS)) for n in range(SHARDS))],
    indirect=["client"],
)


@cache
def cases(suite):
    with gzip.open(FOLDER / f"{suite}.jsonl.gz") as lines:
        return [json.loads(line) for line in lines]


def context(case):
    settings = distq.Settings(scheduler_names=["my-scheduler"])
    return {"now": datetime.fromisoformat(case["now"]), "settings": settings}


def recorded(amounts):
    millis = {name: parse_quantity(text).millis for name, text in amounts.items()}
    return {name: value // 1000 if name == "pods" else value for name, value in millis.items()}


@pytest.mark.parametrize("suite", SUITES)
def test_one_cycle_gives_upstreams_answer(suite):
    assert len(cases(suite)) == 400
    for case in cases(suite):
        got = distq.explain(case["objects"], case["key"], **context(case)).to_dict()
        for throttle in got["throttles"].values():
            throttle |= {field: recorded(throttle[field]) for field in ("used", "threshold")}
        assert {field: got[field] for field in case["expect"]} == case["expect"], case["id"]


@in_shards
@pytest.mark.parametrize("suite", SUITES)
def test_the_queue_and_the_commit_give_it_too(client, suite, shard):
    for case in cases(suite)[shard]:
        report = distq.simulate(
            case["objects"], redis=client, partition=case["id"], **context(case)
        )
        got = report.to_dict()["workloads"][case["key"]]
        for field in {"state", "clusters", "replicas"} & case["expect"].keys():
            assert got[field] == case["expect"][field], case["id"]


def test_resource_models_and_policies_give_a_real_hubs_answer():
    assert len(cases("karmada-hub")) == 200
    for case in cases("karmada-hub"):
        got = distq.explain(case["objects"], case["key"], **context(case)).to_dict()
        assert {field: got[field] for field in case["expect"]} == case["expect"], case["id"]


@pytest.mark.parametrize(("suite", "count"), [("kueue", 350), ("kueue-tree", 460)])
def test_a_share_gives_kueues_verdict_flavors_victims_and_order(real, suite, count):
    assert len(cases(suite)) == count
    for case in cases(suite):
        objects, expect = case["objects"], case["expect"]
        own = context(case) | {"settings": distq.Settings(fair_sharing=case["fairSharing"])}
        if "admitted" in expect:
            report = distq.simulate(objects, redis=real, partition=case["id"], **own).to_dict()
            admitted = [k for k, w in report["workloads"].items() if w["reason"] == "Admitted"]
            assert admitted == expect["admitted"], case["id"]
        else:
            got = distq.explain(objects, case["key"], **own).to_dict()["sharing"]
            assert {field: got[field] for field in expect} == expect, case["id"]


def replay(trace, api, client, clock):
    options, leased = trace["options"], {}
    if trace["queue"] == "workqueue":
        limiter = distq.ExponentialBackoff(options["baseDelay"], options["maxDelay"])
        queue = api.WorkQueue(client, trace["id"], lease=1e7, rate_limiter=limiter, clock=clock)
    else:
        queue = api.SchedulingQueue(
            client,
            trace["id"],
            lease=1e7,
            initial_backoff=options["initialBackoff"],
            max_backoff=options["maxBackoff"],
            max_unschedulable=options["maxUnschedulable"],
            clock=clock,
        )

    def pop(op):
        if item := queue.pop(timeout=0):
            leased[item.key] = item
            assert item.attempts == op.get("attempts", item.attempts), trace["id"]
        return item and item.key

    actions = {
        "add": lambda op: queue.add(op["key"]),
        "add_after": lambda op: queue.add_after(op["key"], op["seconds"]),
        "add_rate_limited": lambda op: queue.add_rate_limited(op["key"]),
        "num_requeues": lambda op: queue.num_requeues(op["key"]),
        "push": lambda op: queue.push(op["key"], op["priority"]),
        "backoff": lambda op: queue.push_backoff_if_not_present(leased[op["key"]]),
        "unschedulable": lambda op: queue.push_unschedulable_if_not_present(leased[op["key"]]),
        "forget": lambda op: queue.forget(op["key"]),
        "done": lambda op: queue.done(leased.pop(op["key"])),
        "advance": lambda op: clock.advance(op["seconds"]) or queue.flush(),
        "len": lambda op: len(queue),
        "pop": pop,
    }
    for index, op in enumerate(trace["ops"]):
        assert actions[op["op"]](op) == op.get("expect"), (trace["id"], index)


@in_shards
def test_the_queues_replay_upstreams_traces(api, client, clock, shard):
    for trace in cases("queue")[shard]:
        replay(trace, api, client, clock)


def test_a_whole_fleet_gets_upstreams_sequential_decisions(cli):
    fleet = json.dumps({"apiVersion": "v1", "kind": "List", "items": make_fleet(500, 1000, 1)})
    report = json.loads(cli("run", "-", "-o", "json", input=fleet).stdout)
    with gzip.open(FOLDER / "fleet-500x1000-seed1.decisions.json.gz") as file:
        assert {key: w["clusters"] for key, w in report["workloads"].items()} == json.load(file)
