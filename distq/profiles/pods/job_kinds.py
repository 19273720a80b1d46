"""The kinds of job that are admitted whole, and where each keeps its Pod templates."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from distq.model.pod_set import MAIN
from distq.model.share import GROUP as KUEUE
from distq.model.share import PRIORITY_LABEL, QUEUE_LABEL

Object = Mapping[str, Any]

DEFAULT_QUEUE = "default"
"""The LocalQueue that takes its namespace's Pods and jobs if they name none."""
MIN_PARALLELISM = f"{KUEUE}/job-min-parallelism"
ALL_AT_ONCE = f"{KUEUE}/job-completions-equal-parallelism"
LONGEST_RUN = f"{KUEUE}/max-exec-time-seconds"

# KubeRay's own, for a RayJob that has no template for it.
_SUBMITTER = {"containers": [{"resources": {"requests": {"cpu": "500m", "memory": "200Mi"}}}]}


class Template(NamedTuple):
    name: str
    path: str
    """A JSON pointer, or "" if the job's controller supplies the template."""
    body: Object
    size: int
    """How many Pods run at once at the start."""
    left: int
    """How many can still run at once, now that some have finished."""


def at(body: Any, path: str, default: Any = None) -> Any:
    """The value that a JSON pointer names."""
    for step in path.split("/")[1:]:
        body = body.get(step) if isinstance(body, Mapping) else None
    return default if body is None else body


def _at_once(job_spec: Object, finished: int = 0) -> int:
    parallelism: int = job_spec.get("parallelism", 1)
    return max(min(parallelism, at(job_spec, "/completions", parallelism) - finished), 0)


def _batch(job: Object) -> Iterator[Template]:
    spec = at(job, "/spec", {})
    left = _at_once(spec, at(job, "/status/succeeded", 0))
    yield Template(MAIN, "/spec/template", at(spec, "/template", {}), _at_once(spec), left)


def _job_set(job: Object) -> Iterator[Template]:
    done = {s["name"]: s.get("succeeded", 0) for s in at(job, "/status/replicatedJobsStatus", ())}
    for index, each in enumerate(at(job, "/spec/replicatedJobs", ())):
        spec, jobs = at(each, "/template/spec", {}), each.get("replicas", 1)
        path = f"/spec/replicatedJobs/{index}/template/spec/template"
        pods, left = _at_once(spec), max(jobs - done.get(each["name"], 0), 0)
        yield Template(each["name"], path, at(spec, "/template", {}), jobs * pods, left * pods)


def _ray(job: Object) -> Iterator[Template]:
    if not at(job, cluster := "/spec/rayClusterSpec"):
        return  # It runs on a cluster that is there already.
    path = f"{cluster}/headGroupSpec/template"
    yield Template("head", path, at(job, path, {}), 1, 1)
    for index, group in enumerate(at(job, f"{cluster}/workerGroupSpecs", ())):
        size = group.get("replicas", 1) * max(group.get("numOfHosts", 1), 1)
        path = f"{cluster}/workerGroupSpecs/{index}/template"
        yield Template(group["groupName"], path, at(group, "/template", {}), size, size)
    if at(job, "/spec/submissionMode", "K8sJobMode") == "K8sJobMode":
        own = at(job, path := "/spec/submitterPodTemplate")
        yield Template("submitter", path if own else "", own or {"spec": _SUBMITTER}, 1, 1)


def _roles(field: str) -> Callable[[Object], Iterator[Template]]:
    def templates(job: Object) -> Iterator[Template]:
        for role, spec in sorted(at(job, f"/spec/{field}", {}).items()):
            size, path = spec.get("replicas", 1), f"/spec/{field}/{role}/template"
            yield Template(role.lower(), path, at(spec, "/template", {}), size, size)

    return templates


class JobKind(NamedTuple):
    api_version: str
    kind: str
    templates: Callable[[Object], Iterator[Template]]
    suspend: str = "/spec/runPolicy/suspend"

    @property
    def key_kind(self) -> str:
        return f"{self.kind}.{self.api_version.partition('/')[0]}"


BATCH_JOB = JobKind("batch/v1", "Job", _batch, "/spec/suspend")
JOB_KINDS = {
    kind.key_kind: kind
    for kind in (
        BATCH_JOB,
        JobKind("jobset.x-k8s.io/v1alpha2", "JobSet", _job_set, "/spec/suspend"),
        JobKind("ray.io/v1", "RayJob", _ray, "/spec/suspend"),
        JobKind("kubeflow.org/v2beta1", "MPIJob", _roles("mpiReplicaSpecs")),
        JobKind("kubeflow.org/v1", "PyTorchJob", _roles("pytorchReplicaSpecs")),
        JobKind("kubeflow.org/v1", "TFJob", _roles("tfReplicaSpecs")),
        JobKind("kubeflow.org/v1", "XGBoostJob", _roles("xgbReplicaSpecs")),
        JobKind("kubeflow.org/v1", "PaddleJob", _roles("paddleReplicaSpecs")),
        JobKind("kubeflow.org/v1", "JAXJob", _roles("jaxReplicaSpecs")),
    )
}


def job_kind(api_version: str, kind: str) -> JobKind | None:
    return JOB_KINDS.get(f"{kind}.{api_version.partition('/')[0]}")


def has_ended(job: Object) -> bool:
    return at(job, "/status/jobDeploymentStatus") in ("Complete", "Failed") or any(
        each.get("type") in ("Complete", "Completed", "Succeeded", "Failed")
        and each.get("status") == "True"
        for each in at(job, "/status/conditions", ())
    )


def inherited(labels: Mapping[str, str]) -> dict[str, str]:
    """The labels that an owner hands down to its jobs and Pods."""
    return {name: labels[name] for name in (QUEUE_LABEL, PRIORITY_LABEL) if labels.get(name)}


def positive(text: str | None) -> int | None:
    """The number in a label or an annotation, if it is one."""
    return (int(text) or None) if text and text.isdecimal() and len(text) < 10 else None
