"""What is stored of a job, and the annotations in which distq keeps its side of the job's life."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import msgspec

from distq.bridges.kubernetes.protocol import Object
from distq.manifests.shapes import only_read
from distq.model.priority import PRIORITY_ANNOTATION
from distq.model.resource import Metadata
from distq.model.times import time_if_any
from distq.model.workload import FLAVORS_ANNOTATION
from distq.profiles.pods.api import PodSpec
from distq.profiles.pods.job_kinds import (
    ALL_AT_ONCE,
    BATCH_JOB,
    MIN_PARALLELISM,
    JobKind,
    at,
    has_ended,
    positive,
)
from distq.profiles.pods.whole_jobs import WholeJob

ADMITTED, RAN, STATUS = "distq/admitted", "distq/ran-seconds", "distq/status"


class Admission(msgspec.Struct, omit_defaults=True):
    """The annotation ``ADMITTED``. It is on the job, so it outlasts a loss of Redis's data."""

    uid: str
    """A copy of a running job has the annotation too, but is not admitted."""
    queue: str
    at: int
    sizes: list[int]
    undo: dict[str, Any] = {}
    """By JSON pointer: what the job had before distq wrote there."""


def admission_of(body: Object) -> Admission | None:
    with suppress(msgspec.DecodeError):
        admission = msgspec.json.decode(body["admission"] or "null", type=Admission)
        return admission if admission.uid == body["metadata"]["uid"] else None
    return None


def digest(kind: JobKind, item: Object) -> Object | None:
    """The fields of a ``WholeJob`` that the job alone decides, and those that its writer needs.

    None if the job has ended, or makes no Pods.
    """
    if has_ended(item) or not (templates := list(kind.templates(item))):
        return None
    metadata, labels = only_read(item["metadata"], Metadata), dict[str, str]()
    for template in templates:  # Throttles select the job by its Pods' labels.
        labels |= at(template.body, "/metadata/labels", {})
    annotations = metadata.get("annotations") or {}
    read = [PRIORITY_ANNOTATION, FLAVORS_ANNOTATION]
    read += [MIN_PARALLELISM, ALL_AT_ONCE] if kind is BATCH_JOB else []
    given = at(templates[0].body, "/metadata/annotations", {}) | annotations
    metadata |= {
        "resourceVersion": item["metadata"]["resourceVersion"],
        "labels": labels | (metadata.get("labels") or {}),
        "annotations": {name: given[name] for name in read if name in given},
    }
    parts = [
        {"name": name, "path": path, "size": size, "left": left}
        | {"spec": only_read(at(body, "/spec", {}), PodSpec)}
        for name, path, body, size, left in templates
    ]
    parents = "/metadata/annotations", kind.suspend.rpartition("/")[0]
    return {
        "apiVersion": f"{WholeJob.group}/v1",
        "kind": kind.key_kind,
        "metadata": metadata,
        "parts": parts,
        "suspended": at(item, kind.suspend) is True,
        "hasPods": bool(at(item, "/status/active") or at(item, "/status/terminating")),
        "since": int(time_if_any(at(item, "/status/startTime")) or 0) or None,
        "ranSeconds": positive(annotations.get(RAN)) or 0,
        "admission": annotations.get(ADMITTED, ""),
        "said": annotations.get(STATUS, ""),
        "absent": [path for path in parents if at(item, path) is None],
        "hasStartTime": kind is BATCH_JOB and bool(at(item, "/status/startTime")),
        "counts": {path: at(item, path) for path in ("/spec/parallelism", "/spec/completions")},
    }
