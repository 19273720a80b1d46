"""Check a new task's options, where a whole manifest for each would cost too much."""

from __future__ import annotations

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from distq.clock import millis, positive_millis
from distq.errors import InputError
from distq.limits.names import Names
from distq.manifests.parsing import parse_document
from distq.profiles.jobs.api import Job

_DEBOUNCES_AT_MOST = 10


def vet_spec(names: Names, kind: type[Job], namespace: str, spec: Mapping[str, Any]) -> None:
    """``spec`` is as ``Job.task_spec`` gives it. The many tasks of one shape are checked once."""
    labels = tuple((key, bool(value)) for key, value in spec.get("labels", {}).items())
    tolerations = json.dumps(spec["tolerations"]) if "tolerations" in spec else "[]"
    shape = labels, tuple(spec.get("requests", ())), spec.get("priority", 0), tolerations
    _vet_shape(names, kind, namespace, *shape)


@lru_cache(maxsize=1024)
def _vet_shape(
    names: Names,
    kind: type[Job],
    namespace: str,
    labels: tuple[tuple[str, bool], ...],
    resources: tuple[str, ...],
    priority: int,
    tolerations: str,
) -> None:
    values = {key: "value" * has_value for key, has_value in labels}
    metadata = {"name": "new", "namespace": namespace, "labels": values or None}
    spec = {"requests": dict.fromkeys(resources, 1), "priority": priority}
    spec["tolerations"] = json.loads(tolerations)
    body = {"apiVersion": "distq/v1", "kind": kind.kind, "metadata": metadata, "spec": spec}
    (manifest,) = parse_document(body, kind.kind.lower(), "its arguments")
    assert isinstance(manifest.resource, kind)
    names.check(manifest.resource)


def debouncing(caller: str, debounce: Any, max_delay: Any) -> tuple[int, int]:
    """Return both in milliseconds."""
    try:
        quiet = positive_millis(debounce, "debounce")
        longest = (
            _DEBOUNCES_AT_MOST * quiet if max_delay is None else millis(max_delay, "max_delay")
        )
    except (TypeError, ValueError) as error:
        raise InputError(f"{caller}: {error}") from None
    if longest < quiet:
        raise InputError(f"{caller}: max_delay cannot be shorter than debounce")
    return quiet, longest
