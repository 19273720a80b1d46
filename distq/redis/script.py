"""Link a Lua command and the modules that it requires into one program. Nothing here does I/O on
Redis, which has no ``require`` of its own.

A module is named by its path in the package, such as ``queue.lua.lib.state``, and returns a table.
The module ``keys`` is made here: ``K.ready`` is the keyspace's key named ``ready``.

Redis runs each module's body again for every call. One that is only required inside a function is
loaded when that is reached, so a call does not pay for the features that it does not use.
"""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files
from typing import Literal, NamedTuple

_RUNNER = "redis.lua.lib.runner"
_REQUIRE = re.compile(r'\brequire\("([\w.]+)"\)')
_REQUIRE_AT_TOP = re.compile(r'^(?:local \w+ = )?require\("([\w.]+)"\)', re.MULTILINE)
_COMMENT = re.compile(r"^\s*--.*\n", re.MULTILINE)
_KEY = re.compile(r"\bK\.(\w+)")

_LOAD_LATE = """local function late(n)
  if type(modules[n]) == "function" then modules[n] = modules[n]() end
  return modules[n]
end"""

Effect = Literal["reads", "moves", "adds"]
"""A full Redis refuses what adds work. It still moves the work that it has, and so can drain."""


@dataclass(frozen=True, eq=False)
class Script:
    """A Lua command: a module whose ``run`` takes the request and returns the reply."""

    module: str
    effect: Effect = "moves"
    idempotent: bool = False

    @cached_property
    def repeatable(self) -> bool:
        """Whether the script may run twice. Other calls are numbered, so that they cannot."""
        return self.idempotent or self.effect == "reads"


class Program(NamedTuple):
    """A script as Redis takes it."""

    script: Script
    keys: tuple[str, ...]
    source: bytes
    sha: bytes


@cache
def link(script: Script, extensions: tuple[str, ...] = ()) -> Program:
    """``extensions`` are modules that add to hooks. A script that runs no hooks leaves them out."""
    modules: dict[str, str] = {}
    roots = [_RUNNER, script.module]
    for name in roots:
        _load(name, modules)
    if any(name.endswith(".hooks") for name in modules):
        roots += extensions
        for name in extensions:
            _load(name, modules)
    eager = {"keys", *roots}
    for name, text in reversed(modules.items()):
        eager.update(_REQUIRE_AT_TOP.findall(text) if name in eager else ())

    # With one key that never exists, a cluster says "try again" for all of a slot's migration.
    # Otherwise the script might start, and fail half-way at a key that it had just emptied.
    keys = (*dict.fromkeys(_KEY.findall("".join(modules.values()))), "absent")
    fields = ", ".join(f"{name} = KEYS[{number}]" for number, name in enumerate(keys, 1))
    modules = {"keys": f"return {{ {fields} }}\n"} | modules

    # A slot in one list for each module, so that no number of them comes near Lua's 200 locals.
    slots = {name: f"modules[{number}]" for number, name in enumerate(modules, 1)}
    lines = [f"local modules = {{ {'0, ' * len(modules)}}}", _LOAD_LATE]
    values = {
        name: slots[name] if name in eager else f"late({n})" for n, name in enumerate(modules, 1)
    }
    for name, text in modules.items():
        body = _REQUIRE.sub(lambda match: values[match[1]], text)
        lines.append(f"{slots[name]} = (function() -- {name}\n{body}end){'()' * (name in eager)}")
    lines.append(f"return {slots[_RUNNER]}.run({slots[script.module]}, '{script.effect}')\n")
    source = "\n".join(lines).encode()
    return Program(
        script, keys, source, hashlib.sha1(source, usedforsecurity=False).hexdigest().encode()
    )


def read_module(name: str) -> str:
    text = files("distq").joinpath(name.replace(".", "/") + ".lua").read_text(encoding="utf-8")
    return _COMMENT.sub("", text)


def _load(name: str, modules: dict[str, str]) -> None:
    """Add a module after those that it requires."""
    if name != "keys" and name not in modules:
        text = read_module(name)
        for required in _REQUIRE.findall(text):
            _load(required, modules)
        modules[name] = text
