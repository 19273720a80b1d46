import shutil
from contextlib import suppress

import pytest
from local_kubernetes import LocalKubernetes, what_is_missing

from distq.bridges.kubernetes.intake import Endpoint, Options, endpoints, path_of
from distq.bridges.kubernetes.protocol import ApiError
from distq.bridges.registry import open_partition
from distq.store.backlog import wait_until_settled
from distq.visibility.audit import audit
from tests.support import wait_for

RECORDS = "/api/v1/namespaces/distq/configmaps"


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    if missing := what_is_missing():
        pytest.skip(missing)
    folder = tmp_path_factory.mktemp("kubernetes")
    with LocalKubernetes(folder) as server:
        server.start("ocm", "fleet", "karmada", "throttle", "godel", "kueue")
        yield server
    shutil.rmtree(folder / "etcd")


class Live:
    """An API server that a test acts on as an administrator, and distq as its service account."""

    def __init__(self, server, url, client, spawn):
        self.server, self.url, self.client, self._spawn = server, url, client, spawn
        self.space, self.workers = open_partition(client, "default"), []

    def start(self, *options):
        command = "-m", "distq", "worker", "--kubernetes", f"--kubeconfig={self.server.kubeconfig}"
        self.workers.append(self._spawn(*command, "--redis", self.url, "--lease=3", *options))
        return self.workers[-1]

    def create(self, *bodies):
        return [self.server.create(_placed(body)) for body in bodies][-1]

    def get(self, body):
        return self.server.admin.request("GET", path_of(_placed(body)))

    def patch(self, body, subresource="", **changes):
        return self.server.admin.request("PATCH", path_of(_placed(body)) + subresource, changes)

    def delete(self, body):
        # A Job's default is to wait for the garbage collector, and none runs here.
        options = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
        self.server.admin.request("DELETE", path_of(_placed(body)), options)

    def list(self, api_version, kind):
        return self.server.admin.list(Endpoint(api_version, kind).path())[0]

    def until(self, read, expected):
        with suppress(AssertionError):
            wait_for(lambda: read() == expected, timeout=45)
        assert read() == expected

    def settle(self):
        """Also waits for the second looks that its own writes cause."""
        for _ in range(2):
            wait_for(lambda: not self.client.exists(self.space.key("out_delayed")))
            assert wait_until_settled(self.space, 45).settled

    def versions(self):
        listed = (item for e in _emptied() for item in self._items(e))
        return {item["metadata"]["uid"]: item["metadata"]["resourceVersion"] for item in listed}

    def empty(self):
        for record in self.server.admin.list(RECORDS)[0]:
            self.server.admin.request("DELETE", f"{RECORDS}/{record['metadata']['name']}")
        for endpoint in _emptied():
            for item in self._items(endpoint):
                body = item | {"apiVersion": endpoint.api_version, "kind": endpoint.kind}
                if item["metadata"].get("finalizers"):
                    self.patch(body, metadata={"finalizers": None})
                with suppress(ApiError):
                    self.delete(body)

    def _items(self, endpoint):
        with suppress(ApiError):
            return self.list(*endpoint)
        return []


def _emptied():
    kept = ("Namespace", "PriorityClass")
    watched = (e for e in endpoints(Options(kubefleet=True, kueue=True)) if e.kind not in kept)
    return [
        *sorted(watched, key=lambda e: e.kind == "Pod"),  # Their controllers would replace them.
        Endpoint("v1", "Event"),
        Endpoint("policy/v1", "PodDisruptionBudget"),
    ]


def _placed(body):
    """Builders leave out the default namespace."""
    spaced = "Pod PodGroup Throttle Placement PlacementDecision ManagedClusterSetBinding"
    spaced += " ResourceBinding LocalQueue PodDisruptionBudget"
    spaced += " ResourcePlacement SchedulingPolicySnapshot"
    if body["kind"] not in spaced.split():
        return body
    return body | {"metadata": {"namespace": "default"} | body["metadata"]}


@pytest.fixture
def live(server, url, real, spawn):
    live = Live(server, url, real, spawn)
    yield live
    violations = audit(live.space)
    for worker in live.workers:
        worker.terminate()
    codes = {worker.wait(60) for worker in live.workers}
    live.empty()
    assert (violations, codes - {0, -9}) == ([], set())
