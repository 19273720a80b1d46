"""Read manifests from files, folders and standard input."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from distq.errors import InputError
from distq.manifests.documents import documents
from distq.manifests.parsing import Manifest, last_wins, parse_document, report_warnings
from distq.manifests.strays import (
    SUFFIXES,
    TO_RENDER,
    is_kustomization,
    is_template,
    looks_like_manifest,
    patches_of,
)
from distq.notes import note, warn
from distq.text import some

StrPath = str | os.PathLike[str]

_LARGEST_MIB = 512


def load(paths: StrPath | Iterable[StrPath]) -> list[dict[str, Any]]:
    """The manifests in these YAML or JSON files and folders, as dicts. "-" is standard input.

    In a folder, the files that are no manifests are skipped.
    Raises InputError, naming the file, the object and the field, if any is malformed.
    """
    return [manifest.body for manifest in read_files(paths)]


def read_files(paths: StrPath | Iterable[StrPath]) -> list[Manifest]:
    manifests: list[Manifest] = []
    strays: list[Path] = []
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        if os.fspath(path) == "-":
            manifests += _read_named(None)
        elif Path(path).is_dir():
            manifests += _read_folder(Path(path), strays)
        else:
            manifests += _read_named(Path(path))
    if strays:
        note(
            f"skipped, as they are no plain manifests: {some([*map(str, strays)], 6)}. {TO_RENDER}"
        )
    return last_wins(report_warnings(manifests))


def _read_named(file: Path | None) -> list[Manifest]:
    name, data = str(file or "standard input"), _contents(file)
    try:
        found = _parse(data, name)
    except InputError as error:
        needs_rendering = file and (is_kustomization(file) or is_template(file, data, error))
        raise InputError(f"{error}. {TO_RENDER}") if needs_rendering else error from None
    if not found:
        warn(f"{name} has no objects")
    return found


def _read_folder(folder: Path, strays: list[Path]) -> Iterator[Manifest]:
    files = _files(folder)
    patches = {
        p for file in filter(is_kustomization, files) for p in patches_of(file, _contents(file))
    }
    for file in files:
        found, data = [], _contents(file)
        try:
            if not is_kustomization(file) and file.resolve() not in patches:
                found = _parse(data, str(file))
        except InputError as error:
            if looks_like_manifest(data) and not is_template(file, data, error):
                raise
        if not found:
            strays.append(file)
        yield from found


def _files(path: Path) -> list[Path]:
    # Hidden entries are left out: editors' leftovers, .git, and a mounted ConfigMap's copies.
    files = [
        file
        for file in sorted(path.rglob("*"))
        if file.suffix.lower() in SUFFIXES
        and not file.is_dir()
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
    ]
    if not files:
        raise InputError(f"{path}: this folder has no .yaml, .yml or .json file")
    return files


def _contents(file: Path | None) -> bytes:
    name = file or "standard input"
    try:
        with nullcontext(sys.stdin.buffer) if file is None else file.open("rb") as stream:
            data = b"".join(islice(iter(partial(stream.read, 2**20), b""), _LARGEST_MIB + 1))
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}") from None
    if len(data) > _LARGEST_MIB * 2**20:
        raise InputError(f"{name}: it is larger than {_LARGEST_MIB} MiB: split it")
    return data


def _parse(data: bytes, name: str) -> list[Manifest]:
    try:
        numbered = enumerate(documents(data), 1)
        return [
            m for n, document in numbered for m in parse_document(document, name, f"document {n}")
        ]
    except InputError:
        raise
    except UnicodeDecodeError as error:
        raise InputError(f"{name}: not UTF-8 or UTF-16 text, at byte {error.start}") from None
    except ValueError as error:
        raise InputError(f"{name}: {error}") from None
    except RecursionError:
        raise InputError(f"{name}: it is nested too deep") from None
