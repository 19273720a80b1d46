"""Restarts, losses and silence."""

import pytest

import distq
from distq.bridges.kubernetes.client import Api
from distq.bridges.kubernetes.intake import Options
from distq.bridges.kubernetes.protocol import ApiError
from distq.bridges.kubernetes.recorder import Recorder
from distq.bridges.kubernetes.syncer import Syncer
from distq.queue.item import Item
from distq.store.informer import Informer
from tests.bridges.kubernetes.objects import (
    binding,
    crp,
    gated,
    member,
    ours,
    pages,
    pod,
    policy_snapshot,
)
from tests.builders import STATIC, karmada_cluster, managed_cluster, ocm_hub, throttle
from tests.support import wait_for


def test_an_emptied_redis_is_rebuilt_and_nothing_moves(live):
    web = crp("web", 1)
    live.create(*ocm_hub("y"), karmada_cluster("y"), member("a"), web, policy_snapshot(web, 0))
    live.create(ours("web", 1), binding("web", 2, scheduling=STATIC), throttle(cpu="1"), pod("in"))
    live.start("--kubefleet"), live.start("--kubefleet")
    live.until(lambda: (pages(live, "web"), gated(live)), ({"web-decision-1": ["y"]}, set()))
    live.settle()
    # Each of these would win, if the work were placed afresh.
    live.create(
        managed_cluster("a"),
        karmada_cluster("a"),
        member("z"),
        pod("aa-out", priorityClassName="system-node-critical"),
    )
    wait_for(lambda: len(distq.status(live.client).to_dict()["workloads"]) == 5)
    live.settle()
    before, report = live.versions(), distq.status(live.client).to_dict()

    live.client.flushall()
    wait_for(lambda: len(distq.status(live.client).to_dict()["workloads"]) == 5)
    live.settle()
    rebuilt = distq.status(live.client).to_dict()
    changed = {uid for uid, version in live.versions().items() if before.get(uid) != version}
    assert changed <= {
        body["metadata"]["uid"]
        for body in live.list(web["apiVersion"], "ClusterSchedulingPolicySnapshot")
    }
    assert (rebuilt, gated(live)) == (report, {"aa-out"})


def test_work_goes_on_after_the_api_server_and_the_watcher_are_killed(live):
    live.create(*ocm_hub("x"), ours("all"))
    watcher = live.start()
    live.until(lambda: pages(live, "all"), {"all-decision-1": ["x"]})
    live.server.api_server.kill()
    live.server.api_server.wait()
    live.server.start_api_server()
    live.create(managed_cluster("y"))
    live.until(lambda: pages(live, "all"), {"all-decision-1": ["x", "y"]})
    live.start()
    watcher.kill()
    live.delete(managed_cluster("x"))
    live.until(lambda: pages(live, "all"), {"all-decision-1": ["y"]})


def test_a_rotated_token_is_picked_up(server, tmp_path):
    server.write_kubeconfig(file := tmp_path / "config", "expired")
    api = Api(str(file), 1000)
    with pytest.raises(ApiError, match="401"):
        api.list("/api/v1/namespaces")
    server.write_kubeconfig(file, server.new_token())
    assert api.list("/api/v1/namespaces")[0]


def test_an_older_decision_cannot_overwrite_a_newer_one(live):
    web = live.create(*ocm_hub("x", "y"), ours("web", 1))
    live.start()
    live.until(lambda: pages(live, "web"), {"web-decision-1": ["x"]})
    live.settle()

    # A replica is frozen just before it writes "x", to a page that it saw as empty.
    item = Item("Placement/default/web", 0, 1, 0, 0, "Placement/default/web", "")
    api = Api(str(live.server.kubeconfig), 1000)
    (frozen,) = Syncer(api, Recorder(api), Informer(live.space), Options(), 1000)._prepare([item])
    context = next(
        cell.cell_contents for cell in frozen.__closure__ if hasattr(cell.cell_contents, "observed")
    )
    context.observed[0]["status"] = {"decisions": []}
    live.delete(managed_cluster("x"))
    live.until(lambda: pages(live, "web"), {"web-decision-1": ["y"]})
    with pytest.raises(ApiError, match="409"):
        frozen()
    assert live.get(web)["status"]["numberOfSelectedClusters"] == 1
