"""Read manifests from files, folders and standard input."""

from __future__ import annotations

import json
import logging
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from distq.errors import InputError
from distq.manifests.kubectl_yaml import read_yaml
from distq.manifests.parsing import Manifest, last_wins, parse_document

log = logging.getLogger("distq")

StrPath = str | os.PathLike[str]

_LARGEST_MIB = 512
_SUFFIXES = (".yaml", ".yml", ".json")
_NOT_SPACE = re.compile(r"\S")


def load(paths: StrPath | Iterable[StrPath]) -> list[dict[str, Any]]:
    """The manifests in these YAML or JSON files and folders, as dicts. "-" is standard input.

    Raises InputError, naming the file, the object and the field, if any is malformed.
    """
    return [manifest.body for manifest in read_files(paths)]


def read_files(paths: StrPath | Iterable[StrPath]) -> list[Manifest]:
    manifests: list[Manifest] = []
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        for file in [None] if os.fspath(path) == "-" else _files(Path(path)):
            found = list(_read(file))
            if not found:
                log.warning("%s has no objects", file or "standard input")
            manifests += found
    return last_wins(manifests)


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    # Hidden entries are left out: editors' leftovers, .git, and a mounted ConfigMap's copies.
    files = [
        file
        for file in sorted(path.rglob("*"))
        if file.suffix.lower() in _SUFFIXES
        and not file.is_dir()
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
    ]
    if not files:
        raise InputError(f"{path}: this folder has no .yaml, .yml or .json file")
    return files


def _read(file: Path | None) -> Iterator[Manifest]:
    source = "standard input" if file is None else str(file)
    try:
        with nullcontext(sys.stdin.buffer) if file is None else file.open("rb") as stream:
            data = stream.read(_LARGEST_MIB * 2**20 + 1)
        if len(data) > _LARGEST_MIB * 2**20:
            raise ValueError(f"it is larger than {_LARGEST_MIB} MiB: split it")
        for number, document in enumerate(_documents(data.decode(json.detect_encoding(data))), 1):
            yield from parse_document(document, source, f"document {number}")
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{source}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{source}: not UTF-8 or UTF-16 text, at byte {error.start}") from None
    except ValueError as error:
        raise InputError(f"{source}: {error}") from None
    except RecursionError:
        raise InputError(f"{source}: it is nested too deep") from None


def _documents(text: str) -> Iterable[Any]:
    """JSON is nearly always YAML too, but is read many times faster as JSON."""
    decoder, documents = json.JSONDecoder(), []
    position = _skip_space(text, 0)
    try:
        while text.startswith(("{", "["), position):  # jq prints one value after another.
            document, end = decoder.raw_decode(text, position)
            documents.append(document)
            position = _skip_space(text, end)
    except json.JSONDecodeError:
        pass
    return documents if position == len(text) else read_yaml(text)


def _skip_space(text: str, position: int) -> int:
    match = _NOT_SPACE.search(text, position)
    return match.start() if match else len(text)
