"""Helm installs the chart on a real API server, and its Pods run as node.py has them."""

import base64
import json
import shutil
from contextlib import ExitStack, suppress
from itertools import count

import pytest
import redis
import yaml
from helm_chart import CHART, EVERY_SYSTEM, helm
from local_crds import minimal_crd
from local_kubernetes import LocalKubernetes, what_is_missing

import distq
from distq.bridges.kubernetes.intake import GATE, Endpoint, path_of
from distq.bridges.kubernetes.protocol import ApiError
from tests.bridges.kubernetes.objects import pod
from tests.builders import manifest, namespace, throttle
from tests.deploy.node import ACCOUNT, Pod, get, own_network, what_a_node_lacks
from tests.deploy.values import EVERYTHING
from tests.support import wait_for

ADMISSION = "admissionregistration.k8s.io"
QUEUED = {"kueue.x-k8s.io/queue-name": "a"}
HUB = {"enabled": True, "kueue": True}
IDLE = "--feature-gates=MutatingAdmissionPolicy=false"
_NUMBERS = count()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if missing := what_is_missing() or what_a_node_lacks():
        pytest.skip(missing)
    folder = tmp_path_factory.mktemp("chart")
    with own_network(), LocalKubernetes(folder) as server:
        server.start("throttle")
        server.install(
            minimal_crd("keda.sh", "v1alpha1", "Namespaced", "ScaledObject"),
            minimal_crd("monitoring.coreos.com", "v1", "Namespaced", "PodMonitor"),
            minimal_crd("monitoring.coreos.com", "v1", "Namespaced", "PrometheusRule"),
            minimal_crd("cert-manager.io", "v1", "Namespaced", "Issuer"),
            minimal_crd("cert-manager.io", "v1", "Namespaced", "Certificate"),
        )
        yield server
    shutil.rmtree(folder / "etcd")


class Release(ExitStack):
    """Its namespace asks for the gate, and refuses all but the most confined Pods."""

    def __init__(self, server):
        super().__init__()
        self.server, number = server, next(_NUMBERS)
        self.namespace, self.team = f"ops-{number}", f"team-{number}"
        strictest = {"pod-security.kubernetes.io/enforce": "restricted"}
        server.create(namespace(self.namespace, **{GATE: "enabled"}, **strictest))
        server.create(namespace(self.team, **{GATE: "enabled"}))
        self.callback(self.helm, "uninstall", "--ignore-not-found", "distq")

    def helm(self, *arguments, **values):
        server = f"--kubeconfig={self.server.admin_kubeconfig}", "--qps=500", "--burst-limit=500"
        return helm(*arguments, *server, f"--namespace={self.namespace}", **values)

    def install(self, **values):
        """Or upgrade. Returns the objects."""
        arguments = "upgrade", "--install", "distq", str(CHART), "--output=json"
        made = json.loads(self.helm(*arguments, **values))["manifest"]
        return [body for body in yaml.safe_load_all(made) if body]

    def run(self, component):
        kind = "StatefulSet" if component == "redis" else "Deployment"
        started = Pod(self.server, self.namespace, kind, f"distq-{component}")
        return self.enter_context(started).start()

    def tried(self, body, where=None):
        """What the API server would make of it, or why it would not."""
        path = Endpoint(body["apiVersion"], body["kind"]).path(where or self.team)
        try:
            return self.server.admin.request("POST", path, body, dryRun="All")["spec"]
        except ApiError as error:
            return str(error)

    def gates(self, where=None):
        made = self.tried(pod("p", gates=()), where)
        return made if isinstance(made, str) else made.get("schedulingGates", [])

    def wait_until_gated(self):
        with suppress(AssertionError):
            wait_for(lambda: self.gates() == [{"name": GATE}], 30)
        assert self.gates() == [{"name": GATE}]


@pytest.fixture
def release(server):
    if IDLE in server.api_server.args:
        server.restart_api_server()
    with Release(server) as release:
        wait_for(lambda: release.gates() == [])  # An earlier release's gate takes a second to go.
        yield release


def kinds(objects):
    return {body["kind"] for body in objects}


def pod_of(owner):
    return {"apiVersion": "v1", "kind": "Pod", "spec": owner["spec"]["template"]["spec"]} | {
        "metadata": owner["spec"]["template"]["metadata"] | {"name": "p"}
    }


@pytest.mark.parametrize("values", [{}, *EVERYTHING.values()], ids=["defaults", *EVERYTHING])
def test_every_object_passes_strict_validation_and_every_pod_the_strictest_level(release, values):
    for body in release.install(**values):
        stored = release.server.admin.request("GET", path_of(body))
        collection = path_of(body).rpartition("/")[0]
        # An object that is valid gets as far as its name, which is taken.
        with pytest.raises(ApiError, match="already exists"):
            release.server.admin.request(
                "POST", collection, body, dryRun="All", fieldValidation="Strict"
            )
        if body["kind"] in ("Deployment", "StatefulSet"):
            own = pod_of(stored)
            claims = stored["spec"].get("volumeClaimTemplates", ())
            for name in (claim["metadata"]["name"] for claim in claims):
                own["spec"]["volumes"] = [{"name": name, "emptyDir": {}}]
            made = release.tried(own, release.namespace)
            assert isinstance(made, dict), made
            assert made["priority"] == 1_000_000


def test_by_default_the_pods_serve_with_no_rights_and_redis_keeps_its_data(release):
    objects = release.install(limits=[distq.throttle("one", count=1)])
    assert not {kind for kind in kinds(objects) if "Role" in kind or "Admission" in kind}
    worker, dashboard = release.run("worker"), release.run("dashboard")  # Redis may come last.
    store = release.run("redis")
    for each in (store, worker, dashboard):
        each.wait_until_ready()
    assert worker.exec("id", "-u").stdout == "65532\n"
    assert worker.exec("test", "-e", ACCOUNT).returncode == 1
    assert "Read-only" in worker.exec("touch", "/file").stderr
    with pytest.raises(redis.AuthenticationError):
        redis.Redis().ping()

    token = {"Authorization": f"Bearer {dashboard.env['DISTQ_TOKEN']}"}
    with redis.Redis(password=store.env["REDISCLI_AUTH"]) as client:
        distq.apply(client, [pod("a", gates=()), pod("b", gates=())])

        def states():
            listed = json.loads(get(8765, "/api/v1/workloads", **token)[1]).get("items", ())
            return sorted(each["state"] for each in listed)

        wait_for(lambda: states() == ["scheduled", "throttled"])
        assert get(8765, "/api/v1/workloads")[0] == 401
        assert json.loads(get(8765, "/api/v1/server", **token)[1])["allowsChanges"] is False
        client.set("witness", "kept")
        store.kill()
        store.start().wait_until_ready()
        assert client.get("witness") == b"kept"
    worker.wait_until_ready()


def test_a_worker_admits_pods_as_its_service_account(release):
    admin = release.server.admin
    objects = release.install(kubernetes={"enabled": True}, partitions=["Hub One"])
    assert "MutatingAdmissionPolicy" in kinds(objects)
    release.run("redis")
    worker = release.run("worker").wait_until_ready()
    release.wait_until_gated()
    bodies = throttle("one", pods=1), pod("a", gates=()), pod("b", gates=())
    limit, a, b = (x | {"metadata": x["metadata"] | {"namespace": release.team}} for x in bodies)

    def is_gated(body):
        return "schedulingGates" in admin.request("GET", path_of(body))["spec"]

    release.server.create(limit)
    wait_for(lambda: admin.request("GET", path_of(limit)).get("status"))
    assert release.server.create(a)["spec"]["schedulingGates"]
    wait_for(lambda: not is_gated(a))
    release.server.create(b)
    events = Endpoint("v1", "Event").path(release.team)
    wait_for(lambda: "Throttled" in [each["reason"] for each in admin.list(events)[0]])
    assert is_gated(b)
    admin.request("DELETE", path_of(a))
    wait_for(lambda: not is_gated(b))
    admin.request("DELETE", path_of(b))
    admin.request("DELETE", path_of(limit))

    status = json.loads(worker.exec("distq", "status", "--partition=Hub One", "-o", "json").stdout)
    assert (status.get("warnings"), status.get("stale")) == (None, None)
    (record,) = admin.list(Endpoint("v1", "ConfigMap").path(release.namespace))[0]
    role = next(body for body in objects if body["kind"] == "Role")
    assert [record["metadata"]["name"]] == role["rules"][1]["resourceNames"]
    assert "forbidden" not in worker.log


def test_an_upgrade_keeps_the_secrets_and_restarts_nothing(release):
    values = {"kubernetes": HUB, "gate": {"method": "webhook"}}
    first = release.install(**values)
    assert sum(body["kind"] == "Secret" for body in first) == 3
    assert release.install(**values) == first


def job(labels=QUEUED, owner=None, **spec):
    template = {"spec": pod("p", gates=(), restartPolicy="Never")["spec"]}
    body = manifest("batch/v1", "Job", "j", labels=labels, template=template, **spec)
    owners = [{"apiVersion": "x/v1", "kind": owner, "name": "o", "uid": "1"}] if owner else []
    body["metadata"]["ownerReferences"] = owners
    body["spec"] |= {"manualSelector": True, "selector": {"matchLabels": {"a": "b"}}}
    template["metadata"] = {"labels": {"a": "b"}}
    return body


CASES = {
    "plain": pod("p", gates=()),
    "gated": pod("p", gates=("z/z", GATE, "a/a")),
    "other gates": pod("p", gates=("z/z", "a/a")),
    "node": pod("p", gates=(), nodeName="n"),
    "job": job(),
    "not suspended": job(suspend=False),
    "suspended": job(suspend=True),
    "no queue": job({}),
    "empty queue": job(dict.fromkeys(QUEUED, "")),
    "of a CronJob": job(owner="CronJob"),
    "of a JobSet": job(owner="JobSet"),
}


def test_the_webhook_makes_the_policys_changes_and_spares_what_it_depends_on(release):
    def outcomes():
        release.wait_until_gated()
        wait_for(lambda: release.tried(job())["suspend"])
        assert release.gates("default") == release.gates("kube-system") == []
        return {name: release.tried(body) for name, body in CASES.items()}

    labels = {"metadata": {"labels": {GATE: "enabled"}}}
    release.server.admin.request("PATCH", "/api/v1/namespaces/kube-system", labels)
    release.install(kubernetes=HUB)
    by_policy = outcomes()
    changed = {name for name, made in by_policy.items() if made.get("suspend")}
    assert changed == {"job", "not suspended", "suspended", "of a CronJob"}

    release.install(kubernetes=HUB, gate={"method": "none"})
    wait_for(lambda: release.gates() == [] and not release.tried(job())["suspend"])
    objects = release.install(kubernetes=HUB, gate={"method": "webhook"})
    wait_for(lambda: "failed calling webhook" in release.gates())
    assert release.gates("default") == release.gates("kube-system") == []
    for owner in (body for body in objects if body["kind"] == "Deployment"):
        made = release.tried(pod_of(owner), release.namespace)
        assert isinstance(made, dict) and "schedulingGates" not in made

    release.run("webhook").wait_until_ready()
    assert outcomes() == by_policy
    stowaway = pod("p", gates=(), nodeName="n", labels=QUEUED)
    wait_for(lambda: "cannot set nodeName" in release.tried(stowaway))


def test_a_shadow_of_another_api_server_needs_only_the_rendered_roles(release):
    server, hub = release.server, EVERY_SYSTEM | {"shadow": True, "pods": False, "kueue": False}
    only = "--show-only=templates/rbac.yaml"
    rendered = release.helm("template", "hub", str(CHART), only, kubernetes=hub)
    roles = [body for body in yaml.safe_load_all(rendered) if body]
    granted = {verb for body in roles for rule in body.get("rules", ()) for verb in rule["verbs"]}
    assert granted == {"list", "watch"}
    for body in roles:
        server.create(body)
    issued = server.admin.request("POST", f"{path_of(roles[0])}/token", {"spec": {}})
    server.write_kubeconfig(file := server.folder / "hub.json", issued["status"]["token"])
    config = json.loads(file.read_text())
    cluster = config["clusters"][0]["cluster"]
    del cluster["certificate-authority"]  # An embedded one has to be written to /tmp.
    cluster["certificate-authority-data"] = base64.b64encode(server.authority.read_bytes()).decode()
    secret = {
        "apiVersion": "v1",
        "kind": "Secret",
        "stringData": {"kubeconfig": json.dumps(config)},
    }
    server.create(secret | {"metadata": {"name": "hub", "namespace": release.namespace}})

    assert "ClusterRole" not in kinds(release.install(kubernetes=hub | {"kubeconfigSecret": "hub"}))
    release.run("redis")
    worker = release.run("worker").wait_until_ready()
    assert worker.exec("test", "-e", ACCOUNT).returncode == 1


def test_a_cluster_with_no_policy_gets_the_webhook_and_an_idle_policy_lets_nothing_by(release):
    server = release.server
    server.restart_api_server(IDLE)
    assert "MutatingAdmissionPolicy" in kinds(release.install(kubernetes=HUB))
    wait_for(lambda: "gate.method=webhook" in release.gates())
    release.helm("uninstall", "distq")

    server.restart_api_server(IDLE, f"--runtime-config={ADMISSION}/v1beta1=false")
    assert "MutatingWebhookConfiguration" in kinds(release.install(kubernetes=HUB))
    release.run("webhook").wait_until_ready()
    release.wait_until_gated()
