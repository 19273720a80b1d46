"""What a hub's partition knows again after Redis has lost its data."""

import json

import distq
from tests.bridges.kubernetes.conftest import RECORDS
from tests.bridges.kubernetes.objects import binding, conditions, gated, pod, replicas
from tests.bridges.kubernetes.test_shares import running, terminating, two_teams
from tests.builders import DUPLICATED, in_share, karmada_cluster
from tests.support import wait_for


def record(live):
    found = live.server.admin.list(RECORDS)[0]
    return json.loads(found[0]["data"]["record.json"]) if found else {}


def lose_everything(live, *options):
    """No process that knew the partition is left, either."""
    for worker in live.workers:
        worker.kill()
        worker.wait()
    live.client.flushall()
    live.start(*options)
    wait_for(lambda: record(live)["lostAt"])


def workloads(live):
    return distq.status(live.client).to_dict()["workloads"]


def test_a_rate_is_closed_for_an_interval_and_a_newer_one_is_not(live):
    hourly = distq.throttle("hourly", selector={"app": "a"}, per="app", rate="2/h")
    live.create(hourly, *(pod(f"a{n}", labels={"app": "a"}) for n in range(4)))
    live.start()
    live.until(lambda: len(gated(live)), 2)
    waiting = gated(live)

    lose_everything(live)
    live.create(pod("free"))
    live.until(lambda: gated(live), waiting)
    live.settle()
    assert gated(live) == waiting
    assert {workloads(live)[f"Pod/default/{name}"]["reason"] for name in waiting} == {"backing-off"}
    assert (
        3500
        < distq.status(live.client).to_dict()["throttles"]["Throttle/default/hourly"][
            "backOffSeconds"
        ]
        <= 3600
    )

    live.delete(hourly)
    live.until(lambda: gated(live), set())


def test_a_full_cluster_stays_full_and_another_is_used_at_once(live):
    first = live.create(karmada_cluster("x", 4), binding("first", 4, scheduling=DUPLICATED))
    live.start()
    live.until(lambda: conditions(live.get(first)), {"Scheduled": ("True", "Success")})

    lose_everything(live)
    second = live.create(binding("second", 2))
    live.until(lambda: conditions(live.get(second)), {"Scheduled": ("False", "Unschedulable")})
    live.create(karmada_cluster("y", 2))
    live.until(lambda: replicas(live, second), {"y": 2})


def test_the_settings_come_back_and_a_pod_keeps_its_least_run_time(live):
    two_teams(live)
    distq.apply(live.client, [], settings=distq.Settings(min_run_time=3600))
    live.create(pod("a0", **in_share("a")), pod("a1", **in_share("a")))
    live.start("--kueue")
    live.until(lambda: gated(live), set())
    wait_for(lambda: record(live).get("settings"))

    live.client.flushall()  # The worker knew of the Settings, and pauses the partition.
    wait_for(lambda: record(live)["lostAt"])
    live.create(pod("b0", **in_share("b")), pod("free"))
    live.until(lambda: gated(live), {"b0"})
    live.settle()
    assert "nothing is preempted in its first 3600" in workloads(live)["Pod/default/b0"]["message"]
    assert terminating(live) == set()


def test_settings_that_were_deleted_stay_so(live):
    two_teams(live)
    live.create(running("a0"), running("a1"))
    distq.apply(live.client, [], settings=distq.Settings(min_run_time=3600))
    live.start("--kueue")
    wait_for(lambda: record(live).get("settings"))
    distq.delete(live.client, "Settings/distq")
    wait_for(lambda: not record(live)["settings"])

    lose_everything(live, "--kueue")
    live.create(pod("b0", **in_share("b")))
    live.until(lambda: len(terminating(live)), 1)


def test_a_partition_that_has_lost_its_pools_too_stays_paused(live):
    distq.apply(live.client, [distq.pool("p", slots=1)], settings=distq.Settings(fair_by="app"))
    live.start()
    wait_for(lambda: record(live).get("hasOtherLimits") and record(live)["settings"])
    live.client.flushall()
    wait_for(lambda: record(live)["lostAt"])
    assert live.space.check().has_lost_limits
    distq.apply(live.client, [distq.pool("p", slots=1)])
    assert "turns" in distq.status(live.client).to_dict()


def test_a_role_that_may_not_keep_the_record_is_reported_and_work_goes_on(live):
    path = "/apis/rbac.authorization.k8s.io/v1/namespaces/distq/roles/distq-record"
    rules = live.server.admin.request("GET", path)["rules"]
    live.server.admin.request("PATCH", path, {"rules": []})
    try:
        live.create(pod("free"))
        live.start()
        live.until(lambda: gated(live), set())
        wait_for(
            lambda: "chart's roles" in str(distq.status(live.client).to_dict().get("warnings"))
        )
    finally:
        live.server.admin.request("PATCH", path, {"rules": rules})


def test_a_pause_and_a_tenant_outlast_a_new_list_though_the_hub_has_neither(live):
    live.create(distq.throttle("each", per="app", count=1))
    live.start()
    wait_for(lambda: distq.status(live.client).to_dict()["throttles"])
    distq.apply(live.client, [distq.tenant("app", "a", count=2)])
    distq.pause(live.client, "app=a")
    for worker in live.workers:
        worker.kill()
        worker.wait()
    live.start()
    live.create(*(pod(f"a{n}", labels={"app": "a"}) for n in range(3)), pod("free"))
    live.until(lambda: gated(live), {"a0", "a1", "a2"})
    live.settle()
    assert workloads(live)["Pod/default/a0"]["reason"] == "Paused"
    distq.resume(live.client, "app=a")
    live.until(lambda: len(gated(live)), 1)
