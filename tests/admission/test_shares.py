"""Who joins a share, and in which order its waiters are admitted."""

import pytest

import distq
from distq.store.requests import Commit
from distq.tasks.changing import set_priority
from tests.builders import (
    KUEUE,
    binding,
    cluster_queue,
    in_share,
    karmada_cluster,
    kueue,
    namespace,
    ocm_hub,
    placement,
    pod,
    throttle,
)
from tests.support import just_before

GPU = "nvidia.com/gpu"


def pods(share, *sizes, **spec):
    return [pod(f"{share}{n}", cpu, **in_share(share), **spec) for n, cpu in enumerate(sizes)]


def why(scheduler, name):
    return scheduler[name]["state"], scheduler[name]["reason"]


def test_a_queue_borrows_up_to_its_limit_and_what_the_others_lend(scheduler):
    queues = [*cluster_queue("a", cpu=(2, 1)), *cluster_queue("b", cpu=(4, None, 2))]
    scheduler.apply(*queues, *cluster_queue("z", cpu=0), *pods("a", 1, 1, 1, 1))
    scheduler.apply(*pods("z", 1, 1))
    assert scheduler.named("throttled") == {"a3", "z1"}
    assert "its limit is 3" in scheduler["a3"]["message"]
    assert "ClusterQueue/a borrows 1" in scheduler["z1"]["message"]
    scheduler.apply(*pods("b", 2, 9))
    assert (scheduler["b0"]["state"], scheduler["b1"]["reason"]) == ("scheduled", "ExceedsQuota")
    scheduler.delete("Pod/default/a0")
    assert scheduler.named("throttled") == {"z1", "b1"}


def test_v1beta1_names_its_cohort_otherwise(scheduler):
    old = [each | {"apiVersion": f"{KUEUE}/v1beta1"} for each in cluster_queue("a", cpu=1)]
    old[1]["spec"]["cohort"] = old[1]["spec"].pop("cohortName")
    scheduler.apply(*old, *cluster_queue("b", cpu=1), *pods("a", 2))
    assert scheduler.named("scheduled") == {"a0"}


@pytest.mark.parametrize(
    ("objects", "named"),
    [
        ([kueue("Cohort", "c", parentName="c")], "a circle of cohorts"),
        (cluster_queue("a", cpu=1, admissionChecks=["x"]), "spec.admissionChecks"),
        ([kueue("ResourceFlavor", "f", topologyName="racks")], "spec.topologyName"),
        (cluster_queue("a", cpu=1, flavor="lost")[1:], "ResourceFlavor/lost"),
        (cluster_queue("a", cpu=1, namespaceSelector=None), "spec.namespaceSelector"),
        ([kueue("LocalQueue", "a", clusterQueue="lost")], "ClusterQueue/lost"),
    ],
)
def test_what_cannot_be_followed_is_named_until_it_is_mended(scheduler, objects, named):
    sound = [*cluster_queue("a", cpu=1), kueue("Cohort", "c")]
    scheduler.apply(*sound)
    scheduler.apply(*objects, *pods("a", 1))
    assert (scheduler["a0"]["state"], named in scheduler["a0"]["message"]) == (
        "misconfigured",
        True,
    )
    scheduler.apply(*sound)
    scheduler.advance(10)
    assert scheduler["a0"]["state"] == "scheduled"


def test_a_namespace_must_be_selected(scheduler):
    selector = {"matchLabels": {"team": "a"}}
    scheduler.apply(*cluster_queue("a", cpu=1, namespaceSelector=selector), *pods("a", 1))
    assert why(scheduler, "a0") == ("misconfigured", "NamespaceNotSelected")
    scheduler.apply(namespace("default", team="a"))
    scheduler.advance(10)
    assert scheduler["a0"]["state"] == "scheduled"


@pytest.mark.parametrize(("strategy", "passes"), [("BestEffortFIFO", True), ("StrictFIFO", False)])
def test_only_a_strict_queue_keeps_a_small_one_behind_a_large_one(scheduler, strategy, passes):
    scheduler.apply(*cluster_queue("a", cpu=3, queueingStrategy=strategy), *pods("a", 2, 2, 1))
    assert ("a2" in scheduler.named("scheduled")) == passes
    scheduler.delete("Pod/default/a1")
    assert scheduler.named("scheduled") == {"a0", "a2"}


@pytest.mark.parametrize("stopped", [1, 2], ids=["ClusterQueue", "LocalQueue"])
def test_a_queue_on_hold_admits_nothing_and_one_that_drains_evicts(scheduler, stopped):
    def stop(policy):
        queue = cluster_queue("a", cpu=3)[stopped]
        scheduler.apply(queue | {"spec": queue["spec"] | {"stopPolicy": policy}})
        scheduler.advance(10)

    scheduler.apply(*cluster_queue("a", cpu=3), distq.pool("p"), *pods("a", 1))
    for name in ("firm", "loose"):
        scheduler.submit(job_id=name, share="a", preemptible=name == "loose")
    scheduler.settle()
    stop("Hold")
    scheduler.apply(pod("late", 1, **in_share("a")))
    assert why(scheduler, "late") == ("throttled", "QueueStopped")
    assert scheduler.named("scheduled") == {"a0", "firm", "loose"}
    stop("HoldAndDrain")
    assert (scheduler.named("scheduled"), scheduler["a0"]["reason"]) == (
        {"a0", "firm"},
        "Preempted",
    )
    stop("None")
    assert scheduler.named("scheduled") == {"a0", "firm", "loose", "late"}
    assert scheduler["a0"]["reason"] != "Preempted"


def test_a_workload_priority_class_comes_before_a_pods_own_priority(scheduler):
    urgent = kueue("WorkloadPriorityClass", "urgent") | {"value": 9}
    classed = pod(
        "classed", 1, priority=1, **in_share("a", **{f"{KUEUE}/priority-class": "urgent"})
    )
    scheduler.apply(*cluster_queue("a", cpu=1), urgent, *pods("a", 1, priority=5), classed)
    assert scheduler.named("scheduled") == {"classed"}


def test_kueues_pod_group_starts_whole(scheduler):
    labels = in_share("a", **{f"{KUEUE}/pod-group-name": "g"})
    size = {f"{KUEUE}/pod-group-total-count": "2"}
    first, second = (pod(name, 1, annotations=size, **labels) for name in ("g0", "g1"))
    scheduler.apply(*cluster_queue("a", cpu=2), *pods("a", 1), first)
    assert why(scheduler, "g0") == ("waiting", "MissingMembers")
    scheduler.apply(second)
    assert scheduler.named("throttled") == {"g0", "g1"}
    scheduler.delete("Pod/default/a0")
    assert scheduler.named("scheduled") == {"g0", "g1"}


def test_placements_and_bindings_are_charged_for_each_replica_beside_their_throttles(scheduler):
    scheduler.apply(*cluster_queue("a", cpu=5), *ocm_hub("x", "y"), karmada_cluster("k"))
    sized = {"annotations": {"distq/requests": "cpu=1"}, **in_share("a")}
    scheduler.apply(placement("two", 2, **sized), binding("three", 3, **in_share("a")))
    scheduler.apply(throttle(match={"t": "t"}, pods=0), pod("both", 1, **in_share("a", t="t")))
    scheduler.apply(binding("more", 1, **in_share("a")))
    assert scheduler.named("throttled") == {"more", "both"}
    scheduler.delete("Placement/default/two")
    assert scheduler.named("throttled") == {"both"}
    assert scheduler.report()["shares"]["ClusterQueue/a"]["used"] == {"cpu": "4"}


@pytest.mark.parametrize(("fair", "expected"), [(True, (50, 150)), (False, (200, 0))])
def test_idle_quota_goes_by_weight_or_by_age_whichever_backlog_came_first(
    real, clock, fair, expected
):
    queues = [*cluster_queue("a", cpu=0), *cluster_queue("b", cpu=0, weight=3)]
    objects = [*queues, *cluster_queue("idle", cpu=200), *pods("a", *[1] * 300)]
    objects += pods("b", *[1] * 300)
    report = distq.simulate(objects, redis=real, settings=distq.Settings(fair_sharing=fair))
    shares = report.to_dict()["shares"]
    assert tuple(int(shares[f"ClusterQueue/{q}"]["used"].get("cpu", 0)) for q in "ab") == expected


def test_small_ones_do_not_starve_a_large_one(scheduler):
    queues = [*cluster_queue("a", cpu=1), *cluster_queue("b", cpu=2), *cluster_queue("z", cpu=1)]
    small = pods("a", *[1] * 9)
    scheduler.apply(*queues, *small[:4], settings=distq.Settings(keep_room_after=60))
    scheduler.apply(pod("large", 3, **in_share("b")), *small[4:])
    scheduler.delete("Pod/default/a0")
    assert scheduler["a4"]["state"] == "scheduled"
    scheduler.advance(61)
    scheduler.delete("Pod/default/a1")
    assert "room is kept for Pod/default/large" in scheduler["a5"]["message"]
    scheduler.delete("Pod/default/a2", "Pod/default/a3")
    assert scheduler.named("scheduled") == {"a4", "large"}


def test_of_two_workers_that_see_the_same_idle_quota_only_one_gets_it(scheduler):
    scheduler.apply(*cluster_queue("a", cpu=0), *cluster_queue("b", cpu=0))
    scheduler.apply(*cluster_queue("lender", cpu=(5, None, 1)))
    rival = scheduler.new_worker()

    def overtake():
        scheduler.store(*pods("b", 1, phase="Running", nodeName="n"))

    scheduler.store(*pods("a", 1))
    with just_before(scheduler.client, Commit, overtake):
        rival.step()
    scheduler.settle()
    assert (scheduler.named("scheduled"), rival.conflicts) == ({"b0"}, 1)


def test_share_gives_a_guarantee_a_limit_and_no_limit_on_the_rest(scheduler):
    a = distq.share("a", guaranteed={GPU: 2}, limit={GPU: 3})
    scheduler.apply(a, distq.share("b", guaranteed={GPU: 2}), distq.pool("p"))
    job = {"share": "a", "requests": {GPU: 1, "cpu": 64}}
    scheduler.submit_many([job | {"job_id": f"firm{n}"} for n in range(3)])
    scheduler.submit_many([job | {"job_id": f"loose{n}", "preemptible": True} for n in range(2)])
    scheduler.settle()
    assert scheduler.named("throttled") == {"firm2", "loose1"}
    assert "cannot be preempted stays within its guarantee" in scheduler["firm2"]["message"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"guaranteed": 4}, "must be a dict"),
        ({"guaranteed": {GPU: "many"}}, "guaranteed"),
        ({"guaranteed": {GPU: -1}}, "guaranteed"),
        ({"guaranteed": {GPU: 2}, "limit": {GPU: 1}}, "less than is guaranteed"),
        ({"guaranteed": {GPU: 2}, "weight": -1}, "weight"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(options, cause):
    with pytest.raises(distq.InputError, match=cause):
        distq.share("a", **options)


def test_a_pod_groups_replacement_starts_though_its_peers_have_succeeded(scheduler):
    def member(name, phase=None):
        size = {f"{KUEUE}/pod-group-total-count": "3"}
        group = in_share("a", **{f"{KUEUE}/pod-group-name": "g"})
        return pod(name, 1, phase=phase, annotations=size, **group)

    scheduler.apply(*cluster_queue("a", cpu=3), *map(member, "pqr"))
    scheduler.apply(member("p", "Succeeded"), member("q", "Failed"), member("r", "Failed"))
    scheduler.apply(member("q2"))
    assert scheduler.named("scheduled") == set()
    scheduler.apply(member("r2"))
    assert scheduler.named("scheduled") == {"q2", "r2"}


def test_a_victim_whose_priority_is_raised_may_preempt(scheduler):
    scheduler.apply(*cluster_queue("a", cpu=1, within="LowerPriority"), distq.pool("p"))
    for name, priority in [("first", 1), ("second", 5)]:
        own = {"requests": {"cpu": 1}, "priority": priority}
        scheduler.submit(job_id=name, share="a", preemptible=True, **own)
        scheduler.settle()
    assert scheduler.named("scheduled") == {"second"}
    set_priority(scheduler.space, ["Job/default/first"], 100)
    scheduler.advance(10)
    assert scheduler.named("scheduled") == {"first"}


def test_what_is_not_implemented_is_named_when_it_is_read(caplog):
    distq.simulate(cluster_queue("a", cpu=1, admissionChecks=["x"]))
    assert "distq does not implement spec.admissionChecks" in caplog.text
