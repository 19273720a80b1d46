"""The Pods of a Deployment, a StatefulSet, a ReplicaSet or a Job."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from itertools import count
from typing import Any

from msgspec.structs import replace

from distq.manifests.names import with_suffix
from distq.manifests.parsing import Manifest, parse_manifest
from distq.model.gang import KUEUE_MEMBER, KUEUE_SIZE
from distq.model.share import GROUP as KUEUE
from distq.model.share import QUEUE_LABEL
from distq.sources.api import BatchJob, Controller, source_key

_JOB_NAME = "job-name", "batch.kubernetes.io/job-name"
_CONTROLLERS = {
    "Deployment": "apps/v1",
    "StatefulSet": "apps/v1",
    "ReplicaSet": "apps/v1",
    "Job": "batch/v1",
}


def is_suspended(controller: Controller) -> bool:
    """A controller that names a queue of Kueue's is suspended only until it is admitted."""
    has_queue = (
        QUEUE_LABEL in controller.labels or QUEUE_LABEL in controller.template.metadata.labels
    )
    return isinstance(controller, BatchJob) and controller.spec.suspend and not has_queue


def new_pods(source: Manifest, wanted: int, is_taken: Callable[[str], bool]) -> dict[str, Manifest]:
    """The new Pods' uid follows the template, so that an edit of that replaces them."""
    controller, pods = source.resource, dict[str, Manifest]()
    assert isinstance(controller, Controller)
    first = parse_manifest(_pod(controller, source.body, wanted), source.read_from, controller.key)
    assert first.resource is not None
    is_numbered = controller.kind_name == "StatefulSet"
    infix = "" if is_numbered else f"-{controller.kind_name.lower()}"
    for number in count(controller.spec.ordinals.start if is_numbered else 0):
        if len(pods) >= wanted:
            break
        name = with_suffix(controller.name, f"{infix}-{number}")
        pod = replace(first.resource, metadata=replace(first.resource.metadata, name=name))
        if not is_taken(pod.key):
            body = first.body | {"metadata": first.body["metadata"] | {"name": name}}
            pods[pod.key] = Manifest(source.read_from, body, pod)
    return pods


def _pod(controller: Controller, body: dict[str, Any], wanted: int) -> dict[str, Any]:
    own = controller.template.metadata
    labels, annotations = dict(own.labels), dict(own.annotations)
    labels |= {
        k: v for k, v in controller.labels.items() if k in (QUEUE_LABEL, f"{KUEUE}/priority-class")
    }
    if isinstance(controller, BatchJob):
        labels |= dict.fromkeys(_JOB_NAME, controller.name)
    # Kueue admits these two kinds as a whole.
    if QUEUE_LABEL in labels and controller.kind_name in ("Job", "StatefulSet") and wanted > 1:
        labels.setdefault(KUEUE_MEMBER, f"{controller.name:.200}-{controller.kind_name.lower()}")
        annotations.setdefault(KUEUE_SIZE, str(wanted))
    owner = {
        "apiVersion": controller.api_version,
        "kind": controller.kind_name,
        "name": controller.name,
    }
    metadata = {
        "name": controller.name,
        "namespace": controller.namespace,
        "uid": controller.template.digest(),
        "labels": labels or None,
        "annotations": annotations or None,
        "ownerReferences": [owner],
    }
    spec = body["spec"]["template"].get("spec")
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def possible_owners(pod: Manifest) -> Iterator[tuple[str, bool]]:
    """The keys of the sources that it may come from, best first, and whether it names them."""
    metadata = pod.body["metadata"]
    references = metadata.get("ownerReferences")
    for owner in references if isinstance(references, list) else ():
        kind, name = (
            str(owner.get(f)) if isinstance(owner, dict) else "" for f in ("kind", "name")
        )
        if kind == "ReplicaSet":  # An export often has the Deployment, and leaves this out.
            yield (
                source_key("apps/v1", "Deployment", metadata["namespace"], name.rpartition("-")[0]),
                False,
            )
        if kind in _CONTROLLERS:
            yield source_key(_CONTROLLERS[kind], kind, metadata["namespace"], name), True
    stem = "" if references else metadata["name"].rpartition("-")[0]
    for name in filter(None, (stem, stem.rpartition("-")[0])):
        yield from (
            (source_key(v, kind, metadata["namespace"], name), False)
            for kind, v in _CONTROLLERS.items()
        )


def selects(controller: Controller, labels: Mapping[str, str]) -> bool:
    if (selector := controller.spec.selector) is not None:
        return selector.problem() is None and selector.matches(labels)
    if isinstance(controller, BatchJob):
        return controller.name in map(labels.get, _JOB_NAME)
    return controller.template.metadata.labels.items() <= labels.items()
