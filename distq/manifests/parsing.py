"""Check manifests, all of them before any is used."""

from __future__ import annotations

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from distq.errors import InputError
from distq.manifests.kinds import convert, kind_of
from distq.manifests.lint import lint
from distq.manifests.normalize import normalize
from distq.model.resource import Resource
from distq.model.settings import Settings, settings_manifest
from distq.model.share import ResourceFlavor

log = logging.getLogger("distq")

_NAME = re.compile(r"[^\s/]{1,253}")
_ERROR = re.compile(r"(.*?)(?: - at `\$\.?([^`]*)`)?", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Manifest:
    source: str
    """Where it came from, for messages."""
    body: dict[str, Any]
    resource: Resource | None
    """None for a kind that distq does not read."""


Objects = Iterable[Mapping[str, Any] | Manifest]


def parse_document(document: Any, source: str, position: str) -> Iterator[Manifest]:
    """The manifests in one document: none if it is empty, many if it is a list."""
    if isinstance(document, list):
        document = {"kind": "List", "items": document}
    if document is None:
        return
    if not isinstance(document, Mapping):
        raise InputError(f"{source}: {position}: expected a manifest, got {document!r:.60}")
    kind = document.get("kind")
    if not (isinstance(kind, str) and kind.endswith("List") and "items" in document):
        yield parse_manifest(document, source, position)
        return
    items = document["items"] or []
    if not isinstance(items, list):
        raise InputError(f"{source}: {position}: items: expected a list")
    # The API server's own lists, such as PodList, give their items no type.
    implied = {"apiVersion": document.get("apiVersion"), "kind": kind.removesuffix("List")}
    for index, item in enumerate(items):
        if item is document or item is items:
            raise InputError(f"{source}: {position}: the list contains itself")
        typed = implied | item if implied["kind"] and isinstance(item, dict) else item
        yield from parse_document(typed, source, f"{position}, item {index + 1}")


def parse_objects(objects: Objects, settings: Settings | None = None) -> dict[str, Manifest]:
    """The manifests of the kinds that distq reads, by key and in order."""
    manifests: list[Manifest] = []
    if isinstance(objects, str | bytes):
        raise InputError("expected a list of manifests, not text: read files with distq.load")
    for index, document in enumerate([objects] if isinstance(objects, Mapping) else objects):
        if isinstance(document, Manifest):
            manifests.append(document)
        else:
            manifests += parse_document(document, "objects", f"object {index + 1}")
    if skipped := Counter(m.body["kind"] for m in manifests if m.resource is None):
        kinds = ", ".join(f"{count} {kind}" for kind, count in skipped.items())
        log.warning("skipped, as distq does not read these kinds: %s", kinds)
    by_key = {m.resource.key: m for m in last_wins(manifests) if m.resource is not None}
    if settings is not None:
        return by_key | parse_objects([settings_manifest(settings)])
    return by_key


def last_wins(manifests: Iterable[Manifest]) -> list[Manifest]:
    """An object that is defined again keeps its first position, and takes its last content."""
    kept: dict[str | int, Manifest] = {}
    for index, manifest in enumerate(manifests):
        key = index if manifest.resource is None else manifest.resource.key
        if key in kept and not _is_repeated_flavor(kept[key], manifest):
            first, last = kept[key].source, manifest.source
            log.warning("%s is defined twice, in %s and %s: the last wins", key, first, last)
        kept[key] = manifest
    return list(kept.values())


def _is_repeated_flavor(first: Manifest, last: Manifest) -> bool:
    """Each ``distq.share`` brings the same one."""
    return isinstance(first.resource, ResourceFlavor) and first.resource == last.resource


def parse_manifest(
    document: Mapping[str, Any], source: str, position: str, *, served: bool = False
) -> Manifest:
    """``served`` says that it comes from an API server, where it is too late to refuse it."""
    metadata = document.get("metadata")
    if isinstance(metadata, Mapping) and metadata.get("name") and document.get("kind"):
        parts = document["kind"], metadata.get("namespace"), metadata["name"]
        position = "/".join(f"{part!s:.253}" for part in parts if part)
    body: dict[str, Any] = {}
    try:
        body = normalize(document)
        resource = _resource(body)
        if resource is not None and resource.problem and not served:
            raise ValueError(resource.problem)
    except msgspec.ValidationError as error:
        raise InputError(f"{source}: {position}: {_describe(error, body)}") from None
    except ValueError as error:
        raise InputError(f"{source}: {position}: {error}") from None
    for warning in lint(body, resource):
        log.warning("%s: %s: %s", source, position, warning)
    return Manifest(source, body, resource)


def _resource(body: dict[str, Any]) -> Resource | None:
    for field in ("apiVersion", "kind"):
        if not isinstance(body.get(field), str) or not body[field]:
            raise ValueError(f"{field}: {'expected a name' if field in body else 'missing'}")
    if (kind := kind_of(body)) is None:
        return None
    if isinstance(metadata := body.setdefault("metadata", {}), dict):
        if kind.namespaced:
            metadata["namespace"] = metadata.get("namespace") or "default"
        else:
            metadata.pop("namespace", None)
    resource = convert(kind, body)
    for field in ("name", "namespace")[: 1 + kind.namespaced]:
        name = metadata[field]
        if not _NAME.fullmatch(name) or not name.isprintable():
            rule = "1 to 253 characters, with no space or slash"
            raise ValueError(f"metadata.{field}: {name!r:.60} is not a name ({rule})")
    return resource


def _describe(error: msgspec.ValidationError, body: dict[str, Any]) -> str:
    match = _ERROR.fullmatch(str(error))
    assert match is not None
    problem, path = match[1].replace("`", ""), match[2] or ""
    if "[...]" in path:
        path = _name_the_key(path, body)
    if re.fullmatch(r"Expected str, got (int|float|bool)", problem):
        problem += " (put it in quotes)"
    problem = problem.replace("Object missing required field", "missing the field")
    problem = problem[0].lower() + problem[1:]
    return f"{path}: {problem}" if path else problem


def _name_the_key(path: str, body: dict[str, Any]) -> str:
    """msgspec writes any key of a map as [...]. Find the first entry that fails on its own."""
    prefix, _, rest = path.partition("[...]")
    holder: Any = body
    for name, index in re.findall(r"([^.\[]+)|\[(\d+)\]", prefix):
        holder = holder[name or int(index)]
    kind, entries = kind_of(body), dict(holder)
    assert kind is not None
    for key, value in entries.items():
        holder.clear()
        holder[key] = value
        try:
            convert(kind, body)
        except msgspec.ValidationError as error:
            if f"{prefix}[...]" in str(error):
                return f"{prefix}[{key}]{rest}"
    return path
