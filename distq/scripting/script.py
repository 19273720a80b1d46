"""Assemble a script from its Lua files, and build calls to it. Nothing here does I/O on Redis."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib.resources import files
from typing import Any, Literal

_INCLUDE = re.compile(r"^-- include (\S+)$", re.MULTILINE)
_COMMENT = re.compile(r"^\s*--.*\n", re.MULTILINE)
_KEY = re.compile(r"\bK\.(\w+)")

Effect = Literal["reads", "moves", "adds"]
"""A full Redis refuses what adds work. It still moves the work that it has, and so can drain."""


class Script:
    """A Lua file, run as a function's body after the prelude and the files that it includes.

    Unless it is ``repeatable`` (harmless to run twice), its calls are numbered, so that one
    which is sent again returns its first reply. ``also`` is one more file to include.
    """

    def __init__(
        self,
        path: str,
        *,
        effect: Effect = "moves",
        repeatable: bool = False,
        also: str | None = None,
    ) -> None:
        self.path = path
        self.also = also
        self.effect = effect
        self.repeatable = repeatable or effect == "reads"

    @cached_property
    def _text(self) -> str:
        parts: dict[str, str] = {}
        for path in filter(None, ["scripting/prelude.lua", self.path, self.also]):
            _gather(path, parts)
        body = parts.pop(self.path)
        return "".join([*parts.values(), "return run(function()\n", body, "end)\n"])

    @cached_property
    def keys(self) -> tuple[str, ...]:
        # With one key that never exists, a cluster says "try again" for all of a slot's migration.
        # Otherwise the script might start, and fail half-way at a key that it had just emptied.
        return (*dict.fromkeys(_KEY.findall(self._text)), "absent")

    @cached_property
    def source(self) -> bytes:
        names = ", ".join(f"{name} = KEYS[{i}]" for i, name in enumerate(self.keys, 1))
        values = f"{{ {names} }}, {len(self.keys)}, '{self.effect}'"
        return f"local K, FIXED_KEYS, EFFECT = {values}\n{self._text}".encode()

    @cached_property
    def sha(self) -> bytes:
        return hashlib.sha1(self.source, usedforsecurity=False).hexdigest().encode()

    def including(self, path: str) -> Script:
        return Script(self.path, effect=self.effect, repeatable=self.repeatable, also=path)

    def __call__(self, blobs: Sequence[bytes] = (), /, **request: Any) -> Call:
        # JSON's null is not nil in Lua, so what is absent is left out.
        return Call(self, {k: v for k, v in request.items() if v is not None}, blobs)


@dataclass(slots=True)
class Call:
    script: Script
    request: dict[str, Any]
    blobs: Sequence[bytes]
    keys: list[str] = field(default_factory=list)
    """Extra keys, from outside the keyspace."""


def _gather(path: str, parts: dict[str, str]) -> None:
    if path not in parts:
        text = files("distq").joinpath(path).read_text(encoding="utf-8")
        for included in _INCLUDE.findall(text):
            _gather(included, parts)
        parts[path] = _COMMENT.sub("", text)
