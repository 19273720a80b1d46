"""Jobs in Kueue's queues, with the real controller manager and the shipped policies.

No kubelet runs, so the tests bind Pods and end them.
"""

from itertools import count

import fakeredis
import pytest
from helm_chart import gate_policies
from local_crds import minimal_crd

import distq
from distq.bridges.kubernetes.intake import GATE
from distq.bridges.kubernetes.protocol import ApiError
from tests.bridges.kubernetes.conftest import Live
from tests.bridges.kubernetes.objects import admission_policy, conditions, pod, refusing_edits, said
from tests.builders import (
    KUEUE,
    cluster_queue,
    controller,
    flavored_queue,
    in_share,
    kueue,
    manifest,
    namespace,
    other_jobs,
)
from tests.support import wait_for

QUEUE = f"{KUEUE}/queue-name"
_NUMBERS = count()


def template(cpu=1, **spec):
    return {"spec": pod("", cpu, gates=(), restartPolicy="Never", **spec)["spec"]}


def job(name, pods=1, queue="a", labels=None, **spec):
    labels = ({QUEUE: queue} if queue else {}) | (labels or {})
    spec = {"parallelism": pods, "completions": pods, "template": template()} | spec
    return manifest("batch/v1", "Job", name, labels=labels, backoffLimit=0, **spec)


def deployment(name, replicas, kind="Deployment", **spec):
    body = controller(kind, name, replicas=replicas, **in_share("a"), **spec)
    body["spec"]["template"]["spec"]["containers"][0]["image"] = "image"
    return body


class Team:
    """A namespace of its own, so that the controllers' leftovers reach no other test."""

    def __init__(self, live, *, is_gated=True):
        self.live, self.name = live, f"team-{next(_NUMBERS)}"
        live.create(namespace(self.name, **({GATE: "enabled"} if is_gated else {})))

    def placed(self, body):
        if body["kind"] in ("ClusterQueue", "ResourceFlavor", "WorkloadPriorityClass"):
            return body
        return body | {"metadata": body["metadata"] | {"namespace": self.name}}

    def create(self, *bodies):
        return self.live.create(*map(self.placed, bodies))

    def get(self, body):
        return self.live.get(self.placed(body))

    def patch(self, body, subresource="", **changes):
        return self.live.patch(self.placed(body), subresource, **changes)

    def status(self, body):
        return self.get(body)["metadata"].get("annotations", {}).get("distq/status", "")

    def reaches(self, body, reason):
        self.live.until(lambda: self.status(body).partition(":")[0], reason)

    def started(self, prefix=""):
        """The Pods that have no gate, and have not ended."""
        return [
            each | {"apiVersion": "v1", "kind": "Pod"}
            for each in self.live.list("v1", "Pod")
            if each["metadata"]["namespace"] == self.name
            if each["metadata"]["name"].startswith(prefix)
            if not each["spec"].get("schedulingGates") and each["status"]["phase"] != "Succeeded"
        ]

    def runs(self, prefix, pods):
        self.live.until(lambda: len(self.started(prefix)), pods)
        return self.started(prefix)

    def bind(self, body):
        path = f"/api/v1/namespaces/{self.name}/pods/{body['metadata']['name']}/binding"
        binding = {"metadata": {"name": body["metadata"]["name"]}, "target": {"name": "node"}}
        self.live.server.admin.request("POST", path, binding)

    def finish(self, *pods):
        for each in pods:
            self.patch(each, "/status", status={"phase": "Succeeded"})

    def state(self, key):
        kind, name = key.split("/")
        workloads = distq.status(self.live.client).to_dict()["workloads"]
        return workloads.get(f"{kind}/{self.name}/{name}", {})


@pytest.fixture(scope="module", autouse=True)
def _controllers(server):
    admin = Live(server, "", fakeredis.FakeRedis(), None)
    team = Team(admin)

    def tried(body, plural):
        path = f"/{plural[0]}/namespaces/{team.name}/{plural[1]}"
        return server.admin.request("POST", path, body, dryRun="All")["spec"]

    def are_in_force():
        try:
            tried(pod("p", gates=(), nodeName="n", **in_share("a")), ("api/v1", "pods"))
        except ApiError:
            is_gated = tried(pod("p", gates=()), ("api/v1", "pods")).get("schedulingGates")
            return is_gated and tried(job("j"), ("apis/batch/v1", "jobs"))["suspend"]

    manager = server.run_component(
        "kube-controller-manager", "--controllers=job,deployment,replicaset,statefulset"
    )
    policies = gate_policies()
    try:
        with admission_policy(admin, *policies, is_in_force=are_in_force):
            yield
    finally:
        manager.kill()


@pytest.fixture
def team(live):
    return Team(live)


def test_jobs_start_whole_and_finished_pods_give_their_room_back(live, team):
    first, second = job("first", 3), job("second", 3)
    team.create(*cluster_queue("a", cpu=4))
    live.start("--kueue")
    assert team.create(first)["spec"]["suspend"]
    pods = team.runs("first", 3)
    team.create(second)
    team.reaches(second, "Throttled")
    key = f"Job.batch/{team.name}/second"
    assert "this asks for 3" in distq.explain(live.client, key).to_dict()["message"]
    team.patch(second, spec={"suspend": False})  # Its owner cannot jump the queue.
    live.until(lambda: team.get(second)["spec"]["suspend"], True)
    assert team.started("second") == []
    team.finish(*pods[:2])
    team.runs("second", 3)
    wait_for(lambda: {("second", "Throttled"), ("second", "Admitted")} <= said(live))
    team.finish(pods[2])
    live.until(lambda: team.state("Job.batch/first"), {})


def test_a_victim_is_suspended_and_keeps_its_room_until_its_pods_have_gone(live, team):
    high = manifest(f"{KUEUE}/v1beta2", "WorkloadPriorityClass", "high") | {"value": 9}
    victim, urgent = job("victim", 2), job("urgent", 2, labels={f"{KUEUE}/priority-class": "high"})
    del high["spec"]
    team.create(*cluster_queue("a", cpu=2, within="LowerPriority"), high, victim)
    live.start("--kueue")
    for each in (pods := team.runs("victim", 2)):
        team.bind(each)
    team.create(urgent)
    wait_for(lambda: all("deletionTimestamp" in p["metadata"] for p in team.started("victim")))
    live.delete(pods[0])
    team.runs("victim", 1)
    live.settle()
    assert team.state("Job.batch/urgent")["reason"] == "Preempting"
    live.delete(pods[1])
    started = team.runs("urgent", 2)
    team.reaches(victim, "Throttled")
    team.finish(*started)
    team.runs("victim", 2)
    assert not team.get(victim)["status"].get("failed")
    assert ("victim", "Preempted") in said(live)


def test_a_job_shrinks_to_what_fits_and_is_stopped_after_its_longest_run(live, team):
    longest = f"{KUEUE}/max-exec-time-seconds"
    elastic = job("elastic", 6, annotations={f"{KUEUE}/job-min-parallelism": "2"})
    team.create(*cluster_queue("a", cpu=4), elastic)
    live.start("--kueue")
    team.runs("elastic", 4)
    assert team.get(elastic)["spec"]["parallelism"] == 4
    team.create(job("next", 4))
    team.patch(elastic, metadata={"labels": {longest: "3"}})
    team.runs("next", 4)
    wait_for(lambda: "it has run for the 3 s" in team.status(elastic))
    spec = team.get(elastic)["spec"]
    assert (spec["suspend"], spec["parallelism"], team.started("elastic")) == (True, 6, [])


def test_a_flavors_nodes_are_written_to_jobs_and_pods_and_taken_off_a_suspended_job(live, team):
    def placement(spec):
        added = [each["key"] for each in spec.get("tolerations", ()) if "/" not in each["key"]]
        return spec.get("nodeSelector"), added

    def of_template():
        return placement(team.get(body)["spec"]["template"]["spec"])

    flavors = [
        kueue("ResourceFlavor", n, nodeLabels={"gpu": n}, tolerations=[{"key": n}])
        for n in ("small", "large")
    ]
    queues = flavored_queue("a", {"small": {"cpu": 1}, "large": {"cpu": 2}})
    own = template(nodeSelector={"zone": "z"}, tolerations=[{"key": "own"}])
    body = job("train", 2, template=own, annotations={f"{KUEUE}/job-min-parallelism": "1"})
    team.create(*flavors, *queues, body)
    live.start("--kueue")
    on_large = {"zone": "z", "gpu": "large"}, ["own", "large"]
    assert [placement(each["spec"]) for each in team.runs("train", 2)] == [on_large] * 2
    team.create(pod("bare", **in_share("a")))
    assert placement(team.runs("bare", 1)[0]["spec"]) == ({"gpu": "small"}, ["small"])
    team.patch(queues[1], spec={"stopPolicy": "HoldAndDrain"})
    live.until(of_template, ({"zone": "z"}, ["own"]))
    team.patch(queues[1], spec={"stopPolicy": "None"})
    live.until(of_template, on_large)


def test_kube_scheduler_binds_a_jobs_pods_to_the_tainted_nodes_of_its_flavor(live, team):
    size, taint = {"cpu": "8", "pods": "9"}, {"key": "spot", "effect": "NoSchedule"}
    status = {"capacity": size, "allocatable": size}
    nodes = [
        live.create(manifest("v1", "Node", name, status, labels={"kind": name}, taints=taints))
        for name, taints in (("reserved", []), ("spot", [taint]))
    ]
    scheduler = live.server.run_component("kube-scheduler")
    try:
        team.create(
            kueue("ResourceFlavor", "reserved", nodeLabels={"kind": "reserved"}),
            kueue("ResourceFlavor", "spot", nodeLabels={"kind": "spot"}, tolerations=[taint]),
            *flavored_queue("a", {"reserved": {"cpu": 1}, "spot": {"cpu": 2}}),
            job("train", 2),
        )
        live.start("--kueue")
        live.until(lambda: [each["spec"].get("nodeName") for each in team.started()], ["spot"] * 2)
    finally:
        scheduler.kill()
        for node in nodes:
            live.delete(node)


def test_flavors_that_select_no_nodes_outlast_a_loss_of_redis(live, team):
    flavors = {name: {"cpu": 1} for name in ("first", "second", "third")}
    team.create(*(kueue("ResourceFlavor", name) for name in flavors))
    team.create(*flavored_queue("a", flavors))
    live.start("--kueue")
    for body in (job("one"), job("two"), pod("three", **in_share("a"))):
        team.create(body)
        team.runs(body["metadata"]["name"], 1)
    live.client.flushall()
    team.create(waiter := job("waiter"))
    team.reaches(waiter, "Throttled")


def test_a_running_job_outlasts_a_loss_of_redis_but_may_not_grow(live, team):
    body, waiter = job("grows", 2, completions=9), job("waiter", 2)
    team.create(*cluster_queue("a", cpu=3), body)
    live.start("--kueue")
    pods = {each["metadata"]["uid"] for each in team.runs("grows", 2)}
    team.patch(body, metadata={"labels": {QUEUE: None}})
    live.client.flushall()
    team.create(waiter)
    team.reaches(waiter, "Throttled")
    assert {each["metadata"]["uid"] for each in team.started()} == pods
    team.patch(body, spec={"parallelism": 4})
    team.runs("waiter", 2)
    assert team.started("grows") == []


def test_a_job_that_may_not_be_let_go_frees_its_room(live, team):
    stuck = team.placed(job("stuck"))
    team.create(*cluster_queue("a", cpu=1), stuck, job("then"))
    with refusing_edits(live, stuck, 'object.metadata.name != "stuck"'):
        live.start("--kueue")
        wait_for(lambda: ("stuck", "NotStarted") in said(live))
        team.runs("then", 1)


def test_pods_take_their_owners_queue_and_keep_it_while_they_run(live, team):
    pair = deployment("pair", 2, "StatefulSet", podManagementPolicy="Parallel")
    files = [*cluster_queue("a", cpu=3), bare := pod("bare", **in_share("a")), deployment("web", 1)]
    team.create(*files)
    live.start("--kueue")
    team.runs("", 2)
    team.patch(bare, metadata={"labels": {QUEUE: None}})
    team.create(pair)
    live.until(lambda: [team.state(f"Pod/pair-{n}").get("state") for n in "01"], ["throttled"] * 2)
    offline = distq.simulate([*files, pair]).to_dict()["workloads"].values()
    assert sum(each["state"] == "scheduled" for each in offline) == len(team.started()) == 2
    team.finish(bare)
    team.runs("pair", 2)
    pinned = deployment("pinned", 1)
    pinned["spec"]["template"]["spec"]["nodeName"] = "node"
    for body in (pinned, pod("pinned", gates=(), nodeName="node", **in_share("a"))):
        with pytest.raises(ApiError, match="cannot set nodeName"):
            team.create(body)


def test_work_with_no_label_goes_to_its_cron_jobs_queue_or_else_the_default_one(live, team):
    spec = {"schedule": "@yearly", "jobTemplate": {"spec": {"template": template()}}}
    team.create(*cluster_queue("default", cpu=1), pod("first"))
    cron = team.create(manifest("batch/v1", "CronJob", "cron", **in_share("absent"), **spec))
    owner = {"apiVersion": "batch/v1", "kind": "CronJob", "name": "cron", "controller": True}
    timed, plain = job("timed", queue=None), job("plain", queue=None)
    timed["metadata"]["ownerReferences"] = [owner | {"uid": cron["metadata"]["uid"]}]
    claims = [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]
    claiming = job("claiming", queue=None, template=template(0, resourceClaims=claims))
    live.start("--kueue")
    first = team.runs("first", 1)
    team.create(timed, plain, claiming)
    for body, reason in (
        (timed, "QueueNotFound"),
        (plain, "Throttled"),
        (claiming, "UncountedClaims"),
    ):
        team.reaches(body, reason)
        assert team.get(body)["spec"]["suspend"]
    assert len(team.started()) == 1
    team.finish(*first)
    team.runs("plain", 1)


def test_a_job_that_runs_already_is_left_running_and_shows_in_its_queues_status(live):
    def waiting_and_admitted(queue):
        status = team.get(queue).get("status", {})
        return [status.get("pendingWorkloads"), status.get("admittedWorkloads")]

    team, old, new = Team(live, is_gated=False), job("old", 2), job("new", suspend=True)
    team.create(*cluster_queue("a", cpu=2), old, new)
    team.runs("old", 2)
    live.start("--kueue")
    team.reaches(new, "Throttled")
    for queue in cluster_queue("a", cpu=2)[:0:-1]:
        live.until(lambda queue=queue: waiting_and_admitted(queue), [1, 1])
    status = team.get(queue)["status"]
    assert status["flavorsUsage"][0]["resources"] == [
        {"name": "cpu", "total": "2", "borrowed": "0"}
    ]
    assert conditions(team.get(queue)) == {"Active": ("True", "Ready")}
    assert team.get(old)["metadata"]["generation"] == 1


def test_a_borrower_whose_replacements_have_no_gate_is_not_evicted_over_and_over(live):
    team = Team(live, is_gated=False)
    team.create(*cluster_queue("a", cpu=0), *cluster_queue("b", cpu=1, reclaim="Any")[1:])
    team.create(deployment("web", 1))
    (borrower,) = team.runs("web", 1)
    team.bind(borrower)
    team.create(pod("owner", **in_share("b")))
    live.start("--kueue")
    team.runs("web", 2)  # One is terminating.
    live.delete(borrower)
    wait_for(lambda: "without distq's gate" in team.state("Pod/owner").get("message", ""))
    wait_for(lambda: "NotGated" in {reason for _, reason in said(live)})
    assert [name for name, reason in said(live) if reason == "Preempted"] == [
        borrower["metadata"]["name"]
    ]


@pytest.fixture(scope="module")
def _other_crds(server):
    named = ([*body["apiVersion"].split("/"), body["kind"]] for body in other_jobs("a"))
    server.install(*(minimal_crd(group, v, "Namespaced", kind) for group, v, kind in named))


@pytest.mark.usefixtures("_other_crds")
def test_other_kinds_of_job_take_turns_and_their_pods_are_charged_once(live, team):
    def suspended():
        specs = (team.get(body)["spec"] for body in other_jobs("a"))
        return [spec.get("runPolicy", spec).get("suspend") for spec in specs]

    job_set, ray, _ = bodies = other_jobs("a")
    flavor = kueue("ResourceFlavor", "f", nodeLabels={"gpu": "f"})
    team.create(flavor, *cluster_queue("a", cpu=3, memory="1Gi")[1:])
    live.start("--kueue")
    for body, reason in zip(bodies, ("Admitted", "Throttled", "Throttled"), strict=True):
        team.create(body)
        team.reaches(body, reason)
    assert suspended() == [False, True, True]
    for each in team.get(job_set)["spec"]["replicatedJobs"]:
        assert each["template"]["spec"]["template"]["spec"]["nodeSelector"] == {"gpu": "f"}
    owner = {"apiVersion": job_set["apiVersion"], "kind": "JobSet", "name": "set"}
    owner |= {"uid": team.get(job_set)["metadata"]["uid"], "controller": True}
    child = job("set-lead", 3)
    child["metadata"]["ownerReferences"] = [owner]
    team.create(child)  # As the JobSet's controller would.
    team.finish(*team.runs("set-lead", 3))
    team.patch(job_set, "/status", status={"conditions": [{"type": "Completed", "status": "True"}]})
    live.until(suspended, [False, False, True])
    team.patch(ray, "/status", status={"jobDeploymentStatus": "Complete"})
    live.until(suspended, [False, False, False])
