"""Each kind is watched by itself, and one that fails is shown and holds back only its own."""

import socket
from contextlib import ExitStack, contextmanager
from queue import SimpleQueue
from unittest import mock

import pytest
import urllib3
from local_redis import free_port

import distq
from distq.bridges.kubernetes import client
from distq.bridges.kubernetes.client import Api
from distq.bridges.kubernetes.intake import Endpoint
from distq.bridges.kubernetes.protocol import ApiError
from distq.bridges.kubernetes.watcher import Changed, Health, Listed, Watcher
from tests.bridges.kubernetes.objects import binding, gated, ours, pages, pod, replicas
from tests.builders import OCM, karmada_cluster, managed_cluster, ocm_hub, throttle
from tests.support import fetch, wait_for

ROLE = "/apis/rbac.authorization.k8s.io/v1/clusterroles/distq-read"
SERVICE = "/apis/apiregistration.k8s.io/v1/apiservices/v1alpha1.cluster.karmada.io"
CLUSTERS = Endpoint(f"{OCM}/v1", "ManagedCluster")


def status_of(api, endpoint):
    try:
        api.list(endpoint.path())
    except ApiError as error:
        return error.status
    return 200


@contextmanager
def forbidden(server, endpoint):
    rules, api = server.admin.request("GET", ROLE)["rules"], Api(str(server.kubeconfig), 1000)
    plural = endpoint.path().rpartition("/")[2]
    fewer = [
        rule | {"resources": [r for r in rule["resources"] if r != plural] or ["none"]}
        for rule in rules
    ]
    server.admin.request("PATCH", ROLE, {"rules": fewer})
    try:
        wait_for(lambda: status_of(api, endpoint) == 403)
        yield
    finally:
        server.admin.request("PATCH", ROLE, {"rules": rules})
        wait_for(lambda: status_of(api, endpoint) == 200)


@contextmanager
def without_aggregated_server(server):
    """Karmada's Clusters are sent to a Service that does not exist."""
    endpoint, label = (
        Endpoint("cluster.karmada.io/v1alpha1", "Cluster"),
        "kube-aggregator.kubernetes.io/automanaged",
    )
    away = {"service": {"name": "absent", "namespace": "default"}}
    server.admin.request("PATCH", SERVICE, {"metadata": {"labels": {label: None}}, "spec": away})
    try:
        wait_for(lambda: status_of(server.admin, endpoint) == 503)
        yield
    finally:
        back = {"metadata": {"labels": {label: "true"}}, "spec": {"service": None}}
        server.admin.request("PATCH", SERVICE, back)
        wait_for(lambda: status_of(server.admin, endpoint) == 200)


def stale(live):
    return list(distq.status(live.client).to_dict().get("stale", ()))


def test_work_goes_on_from_the_last_copy_of_a_kind_that_fails_and_all_say_so(live, cli):
    live.create(karmada_cluster("x"))
    first, port = live.start(), free_port()
    wait_for(lambda: live.client.hexists(live.space.key("objects"), "Cluster/x"))
    live.settle()
    first.terminate()
    first.wait()
    with without_aggregated_server(live.server):
        live.start(f"--metrics-port={port}")
        web = live.create(pod("a"), binding("web", 2))
        live.until(
            lambda: (replicas(live, web), gated(live), stale(live)), ({"x": 2}, set(), ["Cluster"])
        )
        live.until(lambda: fetch(port, "/readyz"), 503)
        assert "distq_stale_kinds 1.0" in fetch(port, "/metrics")
        assert "503" in cli("status", "--redis", live.url).stdout
        assert "Cluster" in cli("wait", "--redis", live.url, "--timeout", 0.2, code=1).stderr
    live.until(lambda: (stale(live), fetch(port, "/readyz") == 503), ([], False))
    live.settle()


def test_a_kind_that_was_never_listed_holds_back_only_what_depends_on_it(live):
    live.create(*ocm_hub("x"), ours("web"), pod("a"))
    with forbidden(live.server, CLUSTERS):
        live.start()
        live.until(lambda: (gated(live), stale(live)), (set(), ["ManagedCluster"]))
        held = distq.status(live.client).to_dict()["workloads"]["Placement/default/web"]
        assert (held["reason"], pages(live, "web")) == ("KindNotListed", {})
    live.until(lambda: (pages(live, "web"), stale(live)), ({"web-decision-1": ["x"]}, []))


def test_no_pod_passes_throttles_that_cannot_be_read_unless_they_are_ignored(live):
    limit = live.create(pod("a"), throttle(pods=0))
    with forbidden(live.server, Endpoint(limit["apiVersion"], "Throttle")):
        first = live.start()
        live.until(lambda: stale(live), ["Throttle"])
        held = distq.status(live.client).to_dict()["workloads"]["Pod/default/a"]
        assert (held["reason"], gated(live)) == ("KindNotListed", {"a"})
        first.terminate()
        first.wait()
        live.start("--ignore=throttle")
        live.until(lambda: (gated(live), stale(live)), (set(), []))


@pytest.fixture
def watching(live):
    """Starts a watcher of ManagedClusters. Returns a function that waits for its next news."""
    with ExitStack() as stack:

        def start(api, silence=60):
            updates = SimpleQueue()
            watcher = Watcher(api, [CLUSTERS], silence, updates.put)
            stack.callback(watcher.stop)
            watcher.start()

            def next_news():
                while (update := updates.get(timeout=45)) == Health(CLUSTERS, None):
                    pass
                match update:
                    case Listed(items=items):
                        return [item["metadata"]["name"] for item in items]
                    case Changed(item=item, exists=exists):
                        return item["metadata"]["name"], exists
                return update.error

            return next_news

        yield start


def test_a_silent_watch_is_resumed_and_only_an_expired_one_leads_to_a_list(live, watching):
    live.create(managed_cluster("x"), managed_cluster("y"))
    api = Api(str(live.server.kubeconfig), 1000)
    watch = api.watch

    with socket.create_server(("127.0.0.1", 0)) as mute, ExitStack() as connections:

        def silent(path, version, silence):
            address = f"http://127.0.0.1:{mute.getsockname()[1]}"
            api.watch = lambda path, version, _: watch(path, version, 60)
            return urllib3.request("GET", address, timeout=silence, preload_content=False)

        api.watch = silent
        next_news = watching(api, silence=2)
        assert next_news() == ["x", "y"]
        connection = connections.enter_context(mute.accept()[0])
        connection.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        live.delete(managed_cluster("x"))
        assert next_news() == ("x", False)

    def expired(path, version, silence):
        other.watch = watch
        live.delete(managed_cluster("y"))
        return watch(path, "1", silence)

    other = Api(str(live.server.kubeconfig), 1000)
    other.watch = expired
    next_news = watching(other)
    assert (next_news(), next_news()) == (["y"], [])


def test_nothing_comes_of_a_list_that_breaks_off(live, watching, monkeypatch):
    live.create(*map(managed_cluster, "xyz"))
    monkeypatch.setattr(client, "_PAGE", 2)
    api = Api(str(live.server.kubeconfig), 1000)
    replies = [mock.DEFAULT, ApiError(500, "the second page is lost"), mock.DEFAULT, mock.DEFAULT]
    api.request = mock.Mock(wraps=api.request, side_effect=replies)
    next_news = watching(api)
    assert "the second page is lost" in next_news()
    assert next_news() == ["x", "y", "z"]
