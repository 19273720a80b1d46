"""The Pods of a Deployment, a StatefulSet, a ReplicaSet or a job of any kind."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import count, islice
from typing import Any

from msgspec import convert
from msgspec.structs import replace

from distq.manifests.names import with_suffix
from distq.manifests.parsing import Manifest, parse_manifest
from distq.model.gang import KUEUE_MEMBER, KUEUE_SIZE
from distq.model.resource import read_scalar
from distq.model.share import QUEUE_LABEL, LocalQueue
from distq.profiles.pods.api import Pod
from distq.profiles.pods.job_kinds import DEFAULT_QUEUE, MIN_PARALLELISM, at, inherited, positive
from distq.sources.api import TEMPLATES, BatchJob, Controller, PodTemplate, Source, source_key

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
    controller = source.resource
    assert isinstance(controller, Controller)
    together, labels = 1, {}
    if isinstance(controller, BatchJob):
        labels = dict.fromkeys(_JOB_NAME, controller.name)
        # Once the fewest that it accepts have started, the others go one by one while they fit.
        together = min(wanted, positive(controller.annotations.get(MIN_PARALLELISM)) or wanted)
    elif controller.spec.pod_management_policy == "Parallel":
        together = wanted
    body = _pod(controller, source.body["spec"]["template"], together, labels)
    is_numbered = controller.kind_name == "StatefulSet"
    infix = "" if is_numbered else f"-{controller.kind_name.lower()}"
    numbers = count(controller.spec.ordinals.start if is_numbered else 0)
    copies = _copies(source, body, (f"{infix}-{number}" for number in numbers))
    return dict(islice((copy for copy in copies if not is_taken(copy[0])), wanted))


def pods_of_templates(source: Manifest) -> dict[str, Manifest]:
    """For a JobSet or the like, all of whose Pods start together."""
    job, templates, pods = source.resource, source.body[TEMPLATES], dict[str, Manifest]()
    assert isinstance(job, Source)
    for name, wanted, template in templates:
        body = _pod(job, template, sum(each[1] for each in templates), {})
        pods.update(_copies(source, body, (f"-{name}-{number}" for number in range(wanted))))
    return pods


def _copies(
    source: Manifest, body: dict[str, Any], suffixes: Iterable[str]
) -> Iterator[tuple[str, Manifest]]:
    assert source.resource is not None
    first = parse_manifest(body, source.read_from, source.resource.key)
    assert first.resource is not None
    for suffix in suffixes:
        name = with_suffix(source.resource.name, suffix)
        pod = replace(first.resource, metadata=replace(first.resource.metadata, name=name))
        named = first.body | {"metadata": first.body["metadata"] | {"name": name}}
        yield pod.key, Manifest(source.read_from, named, pod)


def _pod(
    source: Source, template: dict[str, Any], together: int, more: Mapping[str, str]
) -> dict[str, Any]:
    """Its uid follows the template, so that an edit of that replaces the Pods."""
    typed = convert(template, PodTemplate, dec_hook=read_scalar)
    labels = {**typed.metadata.labels, **inherited(source.labels), **more}
    annotations = dict(typed.metadata.annotations)
    if QUEUE_LABEL in labels and together > 1:
        labels.setdefault(KUEUE_MEMBER, f"{source.name:.200}-{source.kind_name.lower()}")
        annotations.setdefault(KUEUE_SIZE, str(together))
    owner = {"apiVersion": source.api_version, "kind": source.kind_name, "name": source.name}
    metadata = {
        "name": source.name,
        "namespace": source.namespace,
        "uid": typed.digest(),
        "labels": labels or None,
        "annotations": annotations or None,
        "ownerReferences": [owner],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template.get("spec")}


def labelled(manifest: Manifest, labels: Mapping[str, str]) -> Manifest:
    resource = manifest.resource
    assert resource is not None
    if (merged := {**resource.labels, **labels}) == resource.labels:
        return manifest
    body = manifest.body | {"metadata": manifest.body["metadata"] | {"labels": merged}}
    resource = replace(resource, metadata=replace(resource.metadata, labels=merged))
    return Manifest(manifest.read_from, body, resource)


def names_queue(manifest: Manifest) -> bool:
    """Whether a Pod or a source does, or else one of its templates."""
    templates = [manifest.body, at(manifest.body, "/spec/template")]
    templates += (template for _, _, template in manifest.body.get(TEMPLATES, ()))
    return any(at(each, "/metadata/labels", {}).get(QUEUE_LABEL) for each in templates)


def in_default_queues(
    objects: Mapping[str, Manifest | None], stored: Callable[[Collection[str]], Collection[str]]
) -> dict[str, Manifest]:
    """The Pods and their sources that a LocalQueue named ``default`` takes, with its label.

    ``stored`` says which of some keys the partition has.
    """
    queues = {
        key: (m, f"{LocalQueue.kind}/{m.resource.namespace}/{DEFAULT_QUEUE}")
        for key, m in objects.items()
        if m and m.resource and (isinstance(m.resource, Pod | Controller) or TEMPLATES in m.body)
    }
    wanted = {queue for _, queue in queues.values()}
    present = {*filter(objects.get, wanted), *stored(wanted - objects.keys())}
    return {
        key: labelled(manifest, {QUEUE_LABEL: DEFAULT_QUEUE})
        for key, (manifest, queue) in queues.items()
        if queue in present and not names_queue(manifest)
    }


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
