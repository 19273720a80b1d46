"""Tell a repository's other YAML and JSON files from manifests that are broken."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from distq.manifests.documents import documents, text_of

SUFFIXES = (".yaml", ".yml", ".json")
TO_RENDER = (
    "To read a kustomization or a Helm chart, pipe `kubectl kustomize DIR` or `helm template DIR`"
    " to distq, and give - as the file"
)

_TOP_FIELDS = {"apiVersion", "kind", "metadata", "spec", "items"}
_TOP_FIELD = re.compile(
    rf"""^[-{{\s]{{0,4}}["']?({"|".join(_TOP_FIELDS)})["']?\s*:|"(apiVersion|kind)" ?:""",
    re.MULTILINE,
)
_ACTION = re.compile(r"\{\{[^{}]*\}\}|\{%[^{}]*%\}")
_PATCH_LISTS = ("patches", "patchesStrategicMerge", "patchesJson6902")


def is_kustomization(file: Path) -> bool:
    return file.stem.lower() == "kustomization" and file.suffix != ".json"


def patches_of(kustomization: Path, data: bytes) -> list[Path]:
    """A kustomization's patch files, which look like manifests but are only parts of one."""
    entries: list[Any] = []
    with suppress(ValueError, RecursionError, AttributeError, TypeError):
        entries = [e for each in documents(data) for n in _PATCH_LISTS for e in each.get(n) or ()]
    paths = (entry.get("path") if isinstance(entry, dict) else entry for entry in entries)
    return [
        (kustomization.parent / p).resolve()
        for p in paths
        if isinstance(p, str) and p.endswith(SUFFIXES) and p.isprintable()
    ]


def looks_like_manifest(data: bytes) -> bool:
    """Other files may have one of a manifest's fields, as a chart has ``apiVersion``."""
    try:
        found = [each for document in documents(data) for each in _as_list(document)]
    except (ValueError, RecursionError):
        return len({"".join(names) for names in _TOP_FIELD.findall(text_of(data, "replace"))}) > 1
    return any(isinstance(each, dict) and len(_TOP_FIELDS & each.keys()) > 1 for each in found)


def is_template(file: Path, data: bytes, error: Exception) -> bool:
    """Whether a file belongs to a chart, or is unreadable only for its {{ actions }}."""
    text = text_of(data, "replace")
    charts = (folder.parent for folder in file.absolute().parents if folder.name == "templates")
    if file.name.startswith("values") and (file.parent / "Chart.yaml").exists():
        return True
    if "{{" in text and any((chart / "Chart.yaml").exists() for chart in charts):
        return True
    if _is_yaml(text):
        return "{{" in str(error)
    lines = (_ACTION.sub("x", line) for line in text.splitlines() if _ACTION.sub("", line).strip())
    return bool(_ACTION.search(text)) and _is_yaml("\n".join(lines))


def _is_yaml(text: str) -> bool:
    try:
        list(documents(text.encode()))
    except (ValueError, RecursionError):
        return False
    return True


def _as_list(document: Any) -> list[Any]:
    return document if isinstance(document, list) else [document]
