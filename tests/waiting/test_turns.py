"""Fair turns, and room that is kept on pools and clusters."""

import pytest

import distq
from distq.admission import serving
from distq.waiting.index import wait_index
from tests.builders import (
    binding,
    crp,
    gang,
    in_gang,
    karmada_cluster,
    managed_cluster,
    member,
    ocm_hub,
    placement,
    pod,
    throttle,
)
from tests.support import SteppedScheduler

pytestmark = pytest.mark.slow_on_fakeredis

FAIR = distq.Settings(fair_by="customer")
IMPATIENT = distq.Settings(keep_room_after=10)
A, B = {"a": "y"}, {"b": "y"}


def of(customer, **labels):
    return {"labels": {"customer": customer, **labels}}


def drain(scheduler):
    """End whatever runs, until nothing does. Returns the names in the order that they ran."""
    order = []
    while keys := [
        k for k, w in scheduler.report()["workloads"].items() if w["state"] == "scheduled"
    ]:
        order += (key.rpartition("/")[2] for key in keys)
        scheduler.delete(*keys)
    return " ".join(order)


def backlog(**counts):
    return [pod(f"{c}{n}", **of(c)) for c, count in counts.items() for n in range(count)]


def test_priority_goes_first_and_a_namespace_stands_in_for_the_label(scheduler):
    scheduler.apply(throttle(namespaces={}, pods=1), pod("holder"), settings=FAIR)
    unlabelled = (pod(f"n{n}", namespace="other") for n in range(2))
    scheduler.apply(*backlog(a=3, b=2), *unlabelled)
    scheduler.apply(*(pod(f"urgent{n}", priority=1, **of("b")) for n in range(2)))
    assert drain(scheduler) == "holder urgent0 urgent1 a0 b0 n0 a1 b1 n1 a2"


@pytest.mark.parametrize("how", ["settings", "annotation", "not at all"])
def test_turns_can_be_switched_on_for_those_who_wait_already(scheduler, how):
    scheduler.apply(limit := throttle(pods=1), pod("holder"), *backlog(a=3, b=2))
    limit["metadata"]["annotations"] = {"distq/fair-by": "customer"} if how == "annotation" else {}
    scheduler.apply(limit, settings=FAIR if how == "settings" else None)
    assert drain(scheduler) == (
        "holder a0 a1 a2 b0 b1" if how == "not at all" else "holder a0 b0 a1 b1 a2"
    )


@pytest.mark.parametrize("kind", ["pod", "job"])
def test_a_backfill_that_no_worker_has_seen_yet_delays_nobody(real, clock, kind):
    scheduler = SteppedScheduler(real, clock)
    room_at_first = 4 if kind == "pod" else 0  # A job would take it at once, before "b" has come.
    scheduler.apply(throttle(pods=room_at_first), distq.pool("p"), settings=FAIR)
    for customer, count in (("a", 500), ("b", 3)):
        if kind == "pod":
            scheduler.store(*backlog(**{customer: count}))
        else:
            jobs = [{"job_id": f"{customer}{n}", **of(customer)} for n in range(count)]
            scheduler.submit_many(jobs)
    scheduler.store(throttle(pods=4))
    scheduler.worker.step()
    assert scheduler.named("scheduled") == {"a0", "b0", "a1", "b1"}
    scheduler.settle()
    assert not real.exists(scheduler.space.key("arrivals"))


def test_a_customer_saves_up_no_turns_while_it_is_at_its_own_limit(scheduler):
    scheduler.apply(
        throttle(pods=1), throttle("own", match={"customer": "a"}, pods=0), settings=FAIR
    )
    scheduler.apply(*backlog(a=3, b=6))
    for n in range(3):
        scheduler.delete(f"Pod/default/b{n}")
    scheduler.delete("Throttle/default/own")
    assert drain(scheduler) == "b3 a0 b4 a1 b5 a2"


def test_different_sorts_of_work_get_a_customer_no_more_turns(scheduler):
    scheduler.apply(
        throttle(pods=1), throttle("roomy", match=A, pods=9), pod("holder"), settings=FAIR
    )
    scheduler.apply(pod("a0", **of("a")), pod("a1", 1, **of("a")), pod("a2", **of("a", **A)))
    scheduler.apply(*backlog(b=3))
    assert drain(scheduler) == "holder a0 b0 a1 b1 a2 b2"


def test_turns_on_one_pool_do_not_cost_a_customer_those_on_another(scheduler):
    def submit(name, pool):
        return scheduler.submit(job_id=name, pool_selector={"p": pool}, **of(name[0]))

    pools = (distq.pool(name, labels={"p": name}, slots=1) for name in ("busy", "slow"))
    scheduler.apply(*pools, throttle(pods=99), settings=FAIR)
    busy = [submit(f"a-busy{n}", "busy") for n in range(4)]
    slow = [submit(name, "slow") for name in ("b0", "b1", "b2", "a-slow")]
    for ending in ([], slow[:1], busy[:1], busy[1:2], slow[1:2]):
        scheduler.end_jobs(*ending)
        scheduler.settle()
    assert scheduler.named("scheduled") == {"a-busy2", "a-slow"}


def test_an_urgent_gang_gets_a_pool_that_single_jobs_would_keep_half_full(scheduler):
    scheduler.apply(distq.pool("p", slots=2), settings=IMPATIENT)
    singles = [scheduler.submit() for _ in range(20)]
    scheduler.settle()
    members = [scheduler.submit(priority=1000, gang=distq.Gang("g", 2)) for _ in range(2)]
    scheduler.settle()
    for job in singles[:4]:
        scheduler.advance(4)
        scheduler.end_jobs(job)
        scheduler.settle()
    assert [job.get_status() for job in members] == ["queued"] * 2


def test_room_is_kept_on_one_pool_and_the_others_are_used(scheduler):
    scheduler.apply(*(distq.pool(n, capacity={"cpu": 4}) for n in "pq"), settings=IMPATIENT)
    first, _ = (
        scheduler.submit(job_id=name, requests={"cpu": n}) for name, n in (("p1", 1), ("q2", 2))
    )
    for name, cpu in (("never", 5), ("big", 4)):
        scheduler.submit(job_id=name, requests={"cpu": cpu})
    scheduler.settle()
    scheduler.advance(10)
    for name in ("s1", "s2", "s3"):
        scheduler.submit(job_id=name, requests={"cpu": 1})
    scheduler.settle()
    assert [scheduler[name]["clusters"] for name in ("s1", "s2", "s3")] == [["q"], ["q"], []]
    assert "room is kept for Job/default/big" in scheduler["s3"]["message"]
    scheduler.end_jobs(first)
    scheduler.settle()
    assert scheduler["big"]["clusters"] == ["p"]


def wanting(cpu):
    return {"annotations": {"distq/requests": f"cpu={cpu}"}}


ALLOCATABLE = {"resourceUsage": {"allocatable": {"cpu": 4}}}
HUBS = {
    "ocm": (
        ocm_hub(managed_cluster("x", cpu=4)),
        lambda name, cpu: placement(name, 1, **wanting(cpu)),
    ),
    "fleet": ([member("x", status=ALLOCATABLE)], lambda name, cpu: crp(name, 1, **wanting(cpu))),
    "karmada": ([karmada_cluster("x", 4)], lambda name, cpu: binding(name, 1, cpu)),
    "karmada's replicas": ([karmada_cluster(n, 2) for n in "xy"], binding),
}


@pytest.mark.parametrize("leaves", [False, True])
@pytest.mark.parametrize("hub", HUBS)
def test_room_is_kept_on_clusters(scheduler, hub, leaves):
    clusters, make = HUBS[hub]
    scheduler.apply(
        *clusters, make("holder", 1), make("never", 5), make("big", 4), settings=IMPATIENT
    )
    scheduler.advance(10)
    scheduler.apply(make("small", 1))
    assert scheduler.named("scheduled") == {"holder"}
    gone = "big" if leaves else "holder"
    scheduler.delete(*(key for key in scheduler.report()["workloads"] if key.endswith(gone)))
    assert scheduler.named("scheduled") == ({"holder", "small"} if leaves else {"big"})


def test_room_is_kept_on_clusters_for_a_gang(scheduler):
    members = [binding(f"g{n}", 1, 2, **in_gang("g")) for n in range(2)]
    scheduler.apply(karmada_cluster("x", 4), binding("holder", 1), settings=IMPATIENT)
    scheduler.apply(gang("g", 2)[0], *members)
    scheduler.advance(10)
    scheduler.apply(binding("small", 1))
    scheduler.delete("ResourceBinding/default/holder")
    assert scheduler.named("scheduled") == {"g0", "g1"}


def test_room_is_kept_on_two_limits_that_are_never_free_together(scheduler):
    scheduler.apply(
        throttle("a", match=A, pods=1), throttle("b", match=B, pods=1), settings=IMPATIENT
    )
    scheduler.apply(pod("a0", labels=A), pod("b0", labels=B), pod("both", labels=A | B))
    scheduler.advance(10)
    scheduler.apply(pod("a1", labels=A), pod("b1", labels=B))
    scheduler.delete("Pod/default/a0")
    scheduler.delete("Pod/default/b0")
    assert scheduler.named("scheduled") == {"both"}


@pytest.mark.parametrize("own", [{"per": "customer"}, {"selector": {"customer": "a"}}])
def test_no_slot_stays_empty_for_a_customer_that_is_at_its_own_limit(scheduler, own):
    scheduler.apply(
        distq.pool("p", slots=2), distq.throttle("own", count=1, **own), settings=IMPATIENT
    )
    for name in ("a0", "a1"):
        scheduler.submit(job_id=name, **of("a"))
    scheduler.settle()
    scheduler.advance(10)
    scheduler.submit(job_id="b0", **of("b"))
    scheduler.settle()
    assert scheduler.named("scheduled") == {"a0", "b0"}


@pytest.mark.parametrize("spare", [False, True])
def test_a_started_gangs_missing_member_goes_first(scheduler, spare):
    scheduler.apply(throttle(pods=3), *gang("g", 2), pod("x"), pod("y"), pod("z"), settings=FAIR)
    scheduler.apply(*[pod("g2", **in_gang("g"))] * spare)
    scheduler.delete("Pod/default/g0")
    scheduler.apply(pod("g2", **in_gang("g")), pod("g3", **in_gang("g")))
    scheduler.delete("Pod/default/x")
    assert scheduler.named("scheduled") == {"g1", "y", "g2"}
    scheduler.delete("Pod/default/y")
    assert scheduler.named("scheduled") == {"g1", "z", "g2"}


@pytest.fixture
def cycles_while_serving(monkeypatch):
    keys, propose = [], serving.propose
    monkeypatch.setattr(
        serving, "propose", lambda s, key, now: keys.append(key) or propose(s, key, now)
    )
    return keys


@pytest.mark.parametrize("hub", HUBS)
def test_waiters_that_all_differ_are_not_tried_in_vain(scheduler, hub, cycles_while_serving):
    clusters, make = HUBS[hub]
    sizes = [4] * 30 if "replicas" in hub else [f"{2500 + n}m" for n in range(30)]
    scheduler.apply(*clusters, *(make(f"w{n:02}", size) for n, size in enumerate(sizes)))
    assert drain(scheduler) == " ".join(f"w{n:02}" for n in range(30))
    assert len(cycles_while_serving) == 29


@pytest.mark.parametrize("by", ["selector", "plugin", "size"])
def test_nor_are_those_for_whom_the_free_pool_will_not_do(scheduler, by, cycles_while_serving):
    if by == "plugin":
        distq.cluster_filter("Own")(lambda job, pools: pools.label("p") == job.labels["p"])
    gpus = distq.pool("gpu", labels={"p": "gpu"}, slots=1, capacity={"gpu": 1, "cpu": 9})
    scheduler.apply(gpus, distq.pool("cpu", labels={"p": "cpu"}, slots=1, capacity={"cpu": 9}))

    def submit(pool, n):
        requests = {"cpu": f"{n + 1}m"} | ({"gpu": 1} if (by, pool) == ("size", "gpu") else {})
        selector = {"p": pool} if by == "selector" else None
        return scheduler.submit(labels={"p": pool}, requests=requests, pool_selector=selector)

    jobs = [submit(pool, n) for pool in ("gpu", "cpu") for n in range(10)]
    for job in (None, *jobs[10:15]):
        cycles_while_serving.clear()
        scheduler.end_jobs(*filter(None, [job]))
        scheduler.settle()
    assert jobs[15].get_status() == "queued"
    # A job with one pool to go to takes no cycle at all.
    assert cycles_while_serving == ([] if by == "selector" else [f"Job/default/{jobs[15].id}"])


@pytest.mark.parametrize("differ", ["requests", "throttles", "datasets"])
def test_a_customers_order_stays_however_its_work_differs(scheduler, differ):
    others = throttle("roomy", match=A, pods=99), distq.throttle("each", per="dataset", count=1)
    scheduler.apply(throttle(pods=1), *others, pod("holder"), settings=FAIR)
    for n in range(24):
        labels = {"throttles": A if n % 2 else {}, "datasets": {"dataset": f"d{n}"}}.get(differ, {})
        requests = {"memory": 1} if differ == "requests" and n % 2 else {"cpu": 1}
        scheduler.store(pod(f"a{n}", requests=requests, **of("a", **labels)))
    scheduler.apply(*backlog(b=24))
    assert drain(scheduler) == " ".join(["holder", *(f"a{n} b{n}" for n in range(24))])


def test_work_that_a_customers_own_limits_held_back_has_saved_up_no_turns(scheduler):
    scheduler.apply(throttle(pods=1), distq.throttle("each", per="set", rate="1/m"), settings=FAIR)
    for n in range(3):
        scheduler.apply(pod("earlier", **of("a", set=f"s{n}")))
        scheduler.delete("Pod/default/earlier")
        scheduler.advance(10)
    scheduler.apply(pod("holder"), *(pod(f"a{n}", **of("a", set=f"s{n}")) for n in range(3)))
    scheduler.apply(*backlog(b=2))
    scheduler.advance(20)
    order = []
    for _ in range(5):
        scheduler.advance(10)
        order += scheduler.named("scheduled")
        scheduler.delete(f"Pod/default/{order[-1]}")
    assert order == ["holder", "a0", "b0", "a1", "b1"]


def test_a_turn_writes_few_rows_however_many_limits_the_tenant_waits_for(real, clock):
    scheduler = SteppedScheduler(real, clock)
    limits = throttle(pods=1), distq.throttle("each", per="set", count=1)
    waiters = (pod(f"a{n}", **of("a", set=f"s{n}")) for n in range(200))
    scheduler.apply(*limits, *waiters, settings=FAIR)
    scheduler.delete("Pod/default/a0")
    assert sum(b'"turn"' in row for row in real.hvals(scheduler.space.key("claims"))) < 20


def test_two_rates_that_never_have_room_together_keep_it(scheduler):
    rates = (distq.throttle(n, rate="1/10s", selector={n: "y"}) for n in "ab")
    scheduler.apply(*rates, *(pod(f"a{n}", labels=A) for n in range(6)), settings=IMPATIENT)
    scheduler.advance(5)
    scheduler.apply(*(pod(f"b{n}", labels=B) for n in range(6)))
    scheduler.apply(pod("both", labels=A | B, priority=1))
    for _ in range(5):
        scheduler.advance(5)
    assert scheduler["both"]["state"] == "scheduled"


def test_a_quick_rate_does_not_stand_still_for_a_slow_one(scheduler):
    rates = (distq.throttle(n, rate=f"1/{u}", selector={n: "y"}) for n, u in ("as", "bh"))
    scheduler.apply(*rates, pod("b0", labels=B), pod("both", labels=A | B), settings=IMPATIENT)
    scheduler.advance(10)
    scheduler.apply(pod("a0", labels=A))
    assert scheduler.named("scheduled") == {"a0", "b0"}


def test_room_is_kept_behind_any_number_of_customers_who_wait_for_a_rate(scheduler):
    settings = distq.Settings(keep_room_after=10, fair_by="customer")
    limits = throttle(cpu=2), distq.throttle("api", rate="1/h", selector=A)
    scheduler.apply(*limits, *(pod(f"c{n}", 1, **of(f"c{n}", **A)) for n in range(20)))
    scheduler.apply(pod("big", 2, **of("big")), settings=settings)
    scheduler.advance(10)
    scheduler.apply(pod("small", 1, **of("small")))
    scheduler.delete("Pod/default/c0")
    assert scheduler.named("scheduled") == {"big"}


def uneven_gang(name, *cpus):
    members = (binding(f"{name}{n}", 1, cpu, **in_gang(name)) for n, cpu in enumerate(cpus))
    return [gang(name, len(cpus))[0], *members]


def test_room_is_kept_for_a_gang_whose_members_differ_unless_it_can_never_fit(scheduler):
    scheduler.apply(karmada_cluster("x", 6), binding("holder", 1, 3), settings=IMPATIENT)
    scheduler.apply(*uneven_gang("never", 3, 4), *uneven_gang("g", 1, 4))
    scheduler.advance(10)
    scheduler.apply(binding("small", 1, 2))
    assert scheduler.named("scheduled") == {"holder"}
    scheduler.delete("ResourceBinding/default/holder")
    assert scheduler.named("scheduled") == {"g0", "g1"}
    scheduler.delete("PodGroup/default/g", *(f"ResourceBinding/default/g{n}" for n in range(2)))
    assert scheduler.named("scheduled") == {"small"}


def test_a_gang_with_a_spare_member_that_is_too_large_starts_without_it(scheduler):
    members = (pod(f"g{n}", cpu, **in_gang("g")) for n, cpu in enumerate((5, 2, 2)))
    scheduler.apply(throttle(cpu=4), pod("holder", 4), settings=IMPATIENT)
    scheduler.apply(gang("g", 2)[0], *members)
    scheduler.advance(10)
    scheduler.apply(pod("small", 5), pod("tiny", "1m"))
    scheduler.delete("Pod/default/tiny", "Pod/default/holder")
    assert scheduler.named("scheduled") == {"g1", "g2"}


@pytest.mark.parametrize("sort", ["spare", "uneven"])
def test_gangs_that_cannot_start_yet_are_not_tried(scheduler, sort, cycles_while_serving):
    make, kind = (pod, "Pod") if sort == "spare" else (binding, "ResourceBinding")
    room = throttle(pods=3) if sort == "spare" else karmada_cluster("x", 3)
    scheduler.apply(room, *(make(f"h{n}", 1) for n in range(3)))
    for name in "abc":
        scheduler.apply(*gang(name, 3, 2) if sort == "spare" else uneven_gang(name, "100m", 2))
    cycles_while_serving.clear()
    scheduler.delete(f"{kind}/default/h0")
    assert cycles_while_serving == []


def test_a_status_report_that_changes_no_size_leaves_oversized_waiters_alone(scheduler):
    scheduler.apply(karmada_cluster("x", 4), binding("never", 1, 5), settings=IMPATIENT)
    scheduler.advance(10)
    scheduler.apply(binding("small", 1))
    snapshot, busier = scheduler.worker._informer.snapshot, karmada_cluster("x", 4)
    busier["status"]["resourceSummary"]["allocated"] = {"cpu": 1}
    scheduler.apply(busier)
    assert wait_index(snapshot).aside == {"ResourceBinding/default/never": "oversized"}
    scheduler.apply(karmada_cluster("x", 9))
    assert scheduler.named("scheduled") == {"small", "never"}
