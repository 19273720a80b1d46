"""Pick the sources out of the manifests, and keep only what is read of them."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec

from distq.errors import InputError
from distq.manifests.kinds import LAST_APPLIED, checked_key, convert
from distq.manifests.lint import ignored_fields
from distq.manifests.parsing import (
    Manifest,
    Objects,
    checked,
    is_name,
    note_skipped,
    parse_all,
    report_warnings,
    warn_of_repeat,
)
from distq.manifests.shapes import only_read
from distq.model.resource import Count, read_scalar
from distq.model.settings import Settings
from distq.profiles.pods.job_kinds import MIN_PARALLELISM, JobKind, at, has_ended, job_kind
from distq.sources.api import (
    KNOWN_KINDS,
    TEMPLATES,
    BatchJob,
    Controller,
    PodTemplate,
    Source,
    source_key,
    source_type,
)

_CLUSTER_SCOPED = """APIService CSIDriver CustomResourceDefinition GatewayClass IngressClass
    MutatingWebhookConfiguration Node PersistentVolume RuntimeClass StorageClass
    ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration"""
_HAS_REPLICAS = {"replicas", "template", "jobTemplate", "replicatedJobs"}
OPAQUE_REPLICAS = "hasOpaqueReplicas"


def read_input(
    objects: Objects, settings: Settings | None = None, *, new_names: bool = False
) -> dict[str, Manifest]:
    """Both the objects that distq schedules by and the sources, by key and in order."""
    manifests = parse_all(objects, settings, new_names=new_names)
    others = [manifest.body for manifest in manifests if manifest.resource is None]
    scoped = {*_CLUSTER_SCOPED.split(), *_cluster_scoped_by_definition(others)}
    by_key: dict[str, Manifest] = {}
    for manifest in report_warnings(m if m.resource else as_source(m, scoped) for m in manifests):
        if (resource := manifest.resource) is not None:
            if (
                type(resource) is not Source
                and isinstance(resource, Source)
                and resource.key in by_key
            ):
                warn_of_repeat(resource.key, by_key[resource.key].read_from, manifest.read_from)
            by_key[resource.key] = manifest
    note_skipped(body for body in others if not _has_name(body))
    return by_key


def as_source(manifest: Manifest, cluster_scoped: Collection[str] = ()) -> Manifest:
    """Read a manifest as a source, or leave it as it is if it has no name."""
    body = manifest.body
    if not _has_name(body):
        return manifest
    kind, name = source_type(body["apiVersion"], body["kind"]), body["kind"]
    is_scoped = name in cluster_scoped or (name.startswith("Cluster") and name != "Cluster")
    has_namespace = kind is Source and bool(body["metadata"].get("namespace"))
    is_scoped &= name in cluster_scoped or name.startswith("ClusterRole") or not has_namespace
    kept = only_read(body, kind)
    annotations = kept["metadata"].pop("annotations", None)
    if name == "Pod" and annotations:
        kept["metadata"]["annotations"] = {
            k: v for k, v in annotations.items() if k != LAST_APPLIED
        }
    elif kind is BatchJob and isinstance(annotations, dict) and MIN_PARALLELISM in annotations:
        kept["metadata"]["annotations"] = {MIN_PARALLELISM: annotations[MIN_PARALLELISM]}
    try:
        source = checked(kind, kept, namespaced=not is_scoped)
    except ValueError as error:
        if kind is Source:  # An unknown kind matters only if a policy was meant to claim it.
            return replace(manifest, warnings=(f"it is skipped: {error}",))
        raise InputError(f"{manifest.read_from}: {manifest.title}: {error}") from None
    if isinstance(source, Controller) and source.spec.template is None:
        return replace(manifest, warnings=("it is skipped, as it has no spec.template",))
    if (
        kind is Source
        and isinstance(spec := body.get("spec"), dict)
        and _HAS_REPLICAS & spec.keys()
    ):
        kept[OPAQUE_REPLICAS] = True
    if kind is Source and (job := job_kind(body["apiVersion"], name)):
        try:
            kept[TEMPLATES] = _templates(job, body)
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            return replace(manifest, warnings=(f"it is skipped: a Pod template: {error}",))
    warnings = () if kind is Source or name == "Pod" else ignored_fields(body, kind)
    return Manifest(manifest.read_from, kept, source, tuple(warnings))


def _templates(kind: JobKind, job: dict[str, Any]) -> list[tuple[str, int, dict[str, Any]]]:
    """A job that has started has its Pods already, so they are in the input or are not meant."""
    if has_ended(job) or (job.get("status") and not at(job, kind.suspend)):
        return []
    kept = [(t.name, t.left, only_read(t.body, PodTemplate)) for t in kind.templates(job)]
    msgspec.convert(kept, list[tuple[str, Count, PodTemplate]], dec_hook=read_scalar)
    return kept


def stored_source(body: dict[str, Any]) -> Manifest:
    return Manifest(
        "the partition", body, convert(source_type(body["apiVersion"], body["kind"]), body)
    )


def source_keys(text: str) -> list[str]:
    """The keys that a user may mean. A known kind may be in any case, and lack its group."""
    kind, *names = text.split("/")
    if not (1 <= len(names) <= 2 and all(map(is_name, (kind, *names)))):
        return []
    kind = next((known for known in KNOWN_KINDS if known.lower() == kind.lower()), kind)
    kind = source_key("batch/v1", kind) if kind == "Job" else kind
    return ["/".join([kind, *scope, *names]) for scope in [(), ("default",)][: 3 - len(names)]]


def key_among(text: str, keys: Container[str]) -> str:
    """The key that a user means, whether it is an object's or a source's."""
    source = next((key for key in source_keys(text) if key in keys), None)
    try:
        key = checked_key(text)
    except InputError:
        if source or text.partition("/")[0] in KNOWN_KINDS:
            return source or text
        raise
    return key if key in keys else source or key


def _has_name(body: dict[str, Any]) -> bool:
    metadata = body.get("metadata")
    return isinstance(metadata, dict) and is_name(body["kind"]) and is_name(metadata.get("name"))


def _cluster_scoped_by_definition(bodies: Iterable[dict[str, Any]]) -> Iterator[str]:
    for body in bodies:
        with suppress(LookupError, TypeError):
            if body["kind"] == "CustomResourceDefinition" and body["spec"]["scope"] == "Cluster":
                yield str(body["spec"]["names"]["kind"])
