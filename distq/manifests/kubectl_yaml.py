"""YAML as kubectl reads it, which differs from PyYAML on times, numbers, booleans and keys."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import yaml

from distq.manifests.normalize import DEEPEST

if TYPE_CHECKING:
    _Base = yaml.SafeLoader
else:
    _Base = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

_MOST_FROM_ALIASES = 2_000_000
_TRUE = "y|Y|yes|Yes|YES|true|True|TRUE|on|On|ON"
_FALSE = "n|N|no|No|NO|false|False|FALSE|off|Off|OFF"
_INTEGER = r"[-+]?(?:0[xX][0-9a-fA-F_]+|0[oO][0-7_]+|0[bB][01_]+|[0-9][0-9_]*)"
_FLOAT = r"[-+]?(?:\.[0-9]+|[0-9][0-9_]*(?:\.[0-9_]*)?)(?:[eE][-+]?[0-9]+)?"


class _Loader(_Base):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]


class _Dumper(yaml.SafeDumper):
    """Quotes whatever either PyYAML or kubectl would not read as text."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


def _text(node: yaml.Node) -> str:
    return str(node.value).replace("_", "")


def _integer(loader: _Loader, node: yaml.Node) -> int:
    text = _text(node)
    if re.fullmatch(r"[-+]?0[0-9]+", text):
        return int(text, 10 if re.search("[89]", text) else 8)
    return int(text, 0)


def _float(loader: _Loader, node: yaml.Node) -> float | int | str:
    value = float(_text(node))
    if abs(value) == float("inf"):
        return str(node.value)
    return int(value) if value.is_integer() and abs(value) < 1e21 else value


def _boolean(loader: _Loader, node: yaml.Node) -> bool:
    return node.value in _TRUE.split("|")


for _name, _pattern, _first, _construct in [
    ("bool", f"{_TRUE}|{_FALSE}", "yYnNtTfFoO", _boolean),
    ("int", _INTEGER, "-+0123456789", _integer),
    ("float", _FLOAT, "-+0123456789.", _float),
    ("null", "~|null|Null|NULL|", ["~", "n", "N", ""], None),
    ("merge", "<<", "<", None),
]:
    _tag = f"tag:yaml.org,2002:{_name}"
    for _class in (_Loader, _Dumper):
        _class.add_implicit_resolver(_tag, re.compile(f"(?:{_pattern})$"), list(_first))
    if _construct is not None:
        _Loader.add_constructor(_tag, _construct)


def read_yaml(text: str) -> Iterator[Any]:
    """Each document in turn. Raises ValueError with the line of a syntax error."""
    try:
        _check_size(text)
        yield from yaml.load_all(text, _Loader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        where = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        raise ValueError(where + ", ".join(filter(None, [error.context, error.problem]))) from None
    except yaml.YAMLError as error:
        raise ValueError(str(error).splitlines()[0]) from None


def write_yaml(document: Any) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False)


def _check_size(text: str) -> None:
    """Building a deep document overflows the C stack, and aliases can multiply a small one."""
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    total = expanded = 0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = total - before
        elif isinstance(event, yaml.AliasEvent):
            total += sizes.get(event.anchor, 0)
            expanded += sizes.get(event.anchor, 0)
        elif isinstance(event, yaml.ScalarEvent) and event.anchor:
            sizes[event.anchor] = len(event.value) // 100
        total += 1
        if len(opened) > DEEPEST:
            raise ValueError(f"it is nested more than {DEEPEST} deep")
        if expanded > _MOST_FROM_ALIASES:
            raise ValueError(f"its aliases expand to more than {_MOST_FROM_ALIASES:,} values")
