"""Batch Jobs in ClusterQueues on an API server. These actors never speak to Redis or to distq."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from math import inf
from random import Random

from chaos_run.actors.base import Actor, rounds
from chaos_run.actors.policies import Demand, Manifest
from chaos_run.actors.workloads import pod
from chaos_run.history import Recorder, now
from chaos_run.limits import BORROWING_LIMITS, FLAVORS, GPU, NOMINAL_QUOTA
from distq.bridges.kubernetes.client import Api, events
from distq.bridges.kubernetes.protocol import ApiError

JOBS, PODS = "/apis/batch/v1/namespaces/ml/jobs", "/api/v1/namespaces/ml/pods"

_KUEUE = "kueue.x-k8s.io"
_SECONDS = {"low": inf, "middle": 3, "high": 0.3}
"""How long a Pod of each priority runs. The lowest keep the cohort full, so others must preempt."""
_MOST_UNFINISHED = {"low": 8, "middle": 1, "high": 3}
_TO_TERMINATE = 0.5, 0.5, 8
"""Some Pods take far longer than a Job takes to start, so that a start that is too soon shows."""


def queues() -> Iterator[Manifest]:
    def kueue(kind: str, name: str, metadata: Manifest | None = None, **rest: object) -> Manifest:
        head = {"apiVersion": f"{_KUEUE}/v1beta2", "kind": kind}
        return head | {"metadata": {"name": name, **(metadata or {})}, **rest}

    metadata = {"name": "ml", "labels": {"distq/admission": "enabled"}}
    yield {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
    for value, name in enumerate(_SECONDS):
        yield kueue("WorkloadPriorityClass", name, value=value)
    for name in FLAVORS:
        yield kueue("ResourceFlavor", name, spec={"nodeLabels": {"flavor": name}})
    for name, limit in BORROWING_LIMITS.items():
        quota = {"name": GPU, "nominalQuota": NOMINAL_QUOTA, "borrowingLimit": limit}
        flavors = [{"name": flavor, "resources": [quota]} for flavor in FLAVORS]
        spec = {
            "cohortName": "lab",
            "namespaceSelector": {},
            "resourceGroups": [{"coveredResources": [GPU], "flavors": flavors}],
            "preemption": {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"},
        }
        yield kueue("ClusterQueue", name, spec=spec)
        yield kueue("LocalQueue", name, {"namespace": "ml"}, spec={"clusterQueue": name})


def job(name: str, queue: str, priority: str, size: int, completions: int) -> Manifest:
    one = pod(name, Demand({}, {GPU: 1}), {}, restartPolicy="Never")
    template = {"metadata": {"labels": {"queue": queue}}, "spec": one["spec"]}
    labels = {f"{_KUEUE}/queue-name": queue, f"{_KUEUE}/priority-class": priority}
    spec = {"parallelism": size, "completions": completions, "backoffLimit": 0}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": labels},
        "spec": spec | {"template": template},
    }


def try_policies(api: Api) -> None:
    """Raises until the server suspends new Jobs and gates new Pods, which takes it a moment."""
    a_job = api.request("POST", JOBS, job("trial", "a", "low", 1, 1), dryRun="All")
    a_pod = api.request("POST", PODS, pod("trial", Demand({}, {}), {}), dryRun="All")
    if not (a_job["spec"]["suspend"] and a_pod["spec"].get("schedulingGates")):
        raise ApiError(0, "the policies are not in force")


def job_creator(actor: Actor) -> None:
    api, chance = Api(str(actor.stage.admin_kubeconfig), 1000), actor.chance
    for n in rounds(0.15):
        with suppress(ApiError):
            stored = Counter(name.partition("-")[0] for name in unfinished(api))
            priority = next((p for p, most in _MOST_UNFINISHED.items() if stored[p] < most), None)
            has_begun = api.request("GET", PODS, limit=1)["items"]
            if priority is None or (priority != "low" and not has_begun):
                continue  # The victims get a head start.
            # Only a Job within its queue's own quota may preempt.
            size = chance.choice([1, 2, 2, 3] if priority == "low" else [1, 2, 2])
            name, queue = f"{priority}-{actor.name}-{n}", list(BORROWING_LIMITS)[n % 3]
            body = job(name, queue, priority, size, size + (chance.random() < 0.2))
            if size == 3 and chance.random() < 0.5:
                body["metadata"]["annotations"] = {f"{_KUEUE}/job-min-parallelism": "2"}
            keys = [f"Job.batch/ml/{name}"]
            actor.record("submitting", keys=keys, gang=None, size=1, **Demand({}, {}).facts())
            api.request("POST", JOBS, body)


def node(actor: Actor) -> None:
    """Binds each Pod that has no gate, so that a deleted one stays until it has terminated.

    After the faults, all Pods are as short as the shortest.
    """
    api, since = Api(str(actor.stage.admin_kubeconfig), 1000), dict[tuple[str, bool], float]()
    for _ in rounds(0.15):
        with suppress(ApiError):
            for each in api.request("GET", PODS, fieldSelector="status.phase!=Succeeded")["items"]:
                metadata, spec = each["metadata"], each["spec"]
                name, is_deleted = metadata["name"], "deletionTimestamp" in metadata
                lasts = _SECONDS[name.partition("-")[0]]
                if actor.stage.closing.exists():
                    lasts = _SECONDS["high"]
                elif is_deleted:
                    lasts = Random(name).choice(_TO_TERMINATE)
                if "nodeName" not in spec:
                    if not (spec.get("schedulingGates") or is_deleted):
                        binding = {"metadata": {"name": name}, "target": {"name": "node"}}
                        api.request("POST", f"{PODS}/{name}/binding", binding)
                elif since.setdefault((name, is_deleted), now()) + lasts < now():
                    status = {"phase": "Failed" if is_deleted else "Succeeded"}
                    # With the version, a Pod that has just been deleted does not succeed.
                    seen = {"resourceVersion": metadata["resourceVersion"]}
                    change = {"metadata": seen, "status": status}
                    api.request("PATCH", f"{PODS}/{name}/status", change)
                    if is_deleted:
                        api.request("DELETE", f"{PODS}/{name}", {"gracePeriodSeconds": 0})


def unfinished(api: Api) -> list[str]:
    return [each["metadata"]["name"] for each in api.list(JOBS)[0] if not _outcome(each)]


def has_victim(api: Api) -> bool:
    return any("deletionTimestamp" in each["metadata"] for each in api.list(PODS)[0])


def record_changes(api: Api, since: str, record: Recorder) -> None:
    """Every state that a Pod or a Job has had on the API server, in the server's own order."""
    for body, exists in _changes(api, PODS, since):
        spec, metadata = body["spec"], body["metadata"]
        has_ended = not exists or body["status"]["phase"] in ("Succeeded", "Failed")
        record(
            "pod_changed",
            key=metadata["name"],
            version=int(metadata["resourceVersion"]),
            job=metadata["labels"]["job-name"],
            queue=metadata["labels"]["queue"],
            flavor=spec.get("nodeSelector", {}).get("flavor"),
            runs=not (has_ended or spec.get("schedulingGates")),
        )
    running = set[str]()
    for body, _ in _changes(api, JOBS, since):
        key, version = body["metadata"]["name"], int(body["metadata"]["resourceVersion"])
        failed = body["status"].get("failed", 0)
        record("job_changed", key=key, version=version, failed=failed, outcome=_outcome(body))
        if not body["spec"]["suspend"]:
            running.add(key)
        elif key in running:
            running.remove(key)
            record("job_suspended", key=key, version=version)


def _changes(api: Api, path: str, since: str) -> Iterator[tuple[Manifest, bool]]:
    """The history is whole once it has reached the latest version of all that is stored."""
    versions = (int(each["metadata"]["resourceVersion"]) for each in api.list(path)[0])
    latest = max(versions, default=0)
    while int(since) < latest:
        for event in events(api.watch(path, since, 30)):
            since = event["object"]["metadata"]["resourceVersion"]
            if event["type"] != "BOOKMARK":
                yield event["object"], event["type"] != "DELETED"
            if int(since) >= latest:
                break


def _outcome(body: Manifest) -> str | None:
    met = (each["type"] for each in body["status"].get("conditions", ()))
    return next((kind for kind in met if kind in ("Complete", "Failed")), None)
