"""Kueue's queues on a hub, and the Eviction API."""

import distq
from tests.bridges.kubernetes.objects import gated, pod
from tests.bridges.kubernetes.test_pods import said
from tests.builders import in_share, manifest
from tests.support import wait_for


def two_teams(live):
    a, b = (distq.share(name, guaranteed={"cpu": 1})["items"] for name in "ab")
    live.create(*a, *b[1:])


def running(name, **labels):
    body = pod(name, gates=(), nodeName="node", **in_share("a", **labels))
    ready = [{"type": "Ready", "status": "True"}]
    return body | {"status": {"phase": "Running", "conditions": ready}}


def terminating(live):
    listed = (pod["metadata"] for pod in live.list("v1", "Pod"))
    return {each["name"] for each in listed if "deletionTimestamp" in each}


def protect(live, name):
    selector = {"matchLabels": {"app": name}}
    budget = manifest("policy/v1", "PodDisruptionBudget", name, selector=selector, minAvailable=1)
    counts = {"currentHealthy": 1, "desiredHealthy": 1, "expectedPods": 1}
    live.create(budget | {"status": counts | {"disruptionsAllowed": 0, "observedGeneration": 1}})


def test_a_borrower_is_evicted_unless_its_budget_forbids_and_its_room_is_kept(live):
    two_teams(live)
    older, newer = running("a0"), running("a1", app="db")
    live.create(older, newer)
    protect(live, "db")
    live.create(pod("a2", **in_share("a")), pod("b0", **in_share("b")))
    live.start("--kueue")
    live.until(lambda: terminating(live), {"a0"})
    wait_for(lambda: ("a0", "Preempted") in said(live))
    live.settle()
    assert gated(live) == {"a2", "b0"}
    live.delete(older)  # As its kubelet would.
    live.until(lambda: (gated(live), terminating(live)), ({"a2"}, set()))


def test_a_refusal_with_no_other_victim_is_the_reason_for_waiting(live):
    def message():
        workloads = distq.status(live.client).to_dict()["workloads"]
        return workloads.get("Pod/default/b0", {}).get("message", "")

    two_teams(live)
    live.create(running("a0", app="db"), running("a1", app="db"))
    protect(live, "db")
    live.create(pod("b0", **in_share("b")))
    live.start("--kueue")
    wait_for(lambda: "cannot be evicted" in message() and "disruption budget" in message())
    assert (gated(live), terminating(live)) == ({"b0"}, set())


def test_unless_it_is_asked_to_distq_leaves_kueues_labels_to_kueue(live):
    two_teams(live)
    live.create(running("a0"), running("a1"), pod("b0", 9, **in_share("b")))
    live.start()
    live.until(lambda: gated(live), set())
    assert (terminating(live), "shares" in distq.status(live.client).to_dict()) == (set(), False)
    wait_for(lambda: ("b0", "QueueIgnored") in said(live))
    wait_for(lambda: "without --kueue" in str(distq.status(live.client).to_dict().get("warnings")))
