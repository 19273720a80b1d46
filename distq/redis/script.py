"""Link a Lua command and the modules that it requires into one program. Nothing here does I/O on
Redis, which has no ``require`` of its own.

A module is named by its path in the package, such as ``queue.lua.lib.state``, and returns a table.
The module ``keys`` is made here: ``K.ready`` is the keyspace's key named ``ready``.

Redis runs a module's body again in every call that requires it. So a module that is required inside
a function costs nothing until that is reached, and two modules may require each other in that way.
"""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files
from typing import Literal, NamedTuple

_DISPATCH = "redis.lua.lib.dispatch"
_REQUIRE = re.compile(r'\brequire\("([\w.]+)"\)')
_UNREAD = re.compile(r'^local K = require\("keys"\)\n|^ +', re.MULTILINE)
_COMMENT = re.compile(r"^\s*--.*\n", re.MULTILINE)
_KEY = re.compile(r"\bK\.(\w+)")

_PROGRAM = """local KEYS, modules, load = KEYS, {{}}, nil
local PREFIX = string.sub(KEYS[1], 1, -#"meta" - 1)
local function require(n)
local module = modules[n]
if not module then module = load(n) modules[n] = module end
return module
end
load = function(n)
{bodies}end
{extensions}return require(1).run(require(2), "{effect}")
"""

Effect = Literal["reads", "moves", "adds"]
"""A full Redis refuses what adds work. It still moves the work that it has, and so can drain."""


@dataclass(frozen=True, eq=False)
class Script:
    """A Lua command: a module whose ``run`` takes the request and returns the reply."""

    module: str
    effect: Effect = "moves"
    idempotent: bool = False
    declares_keys: bool = True
    """Redis Cluster needs that. Otherwise it is quicker to pass just one, and derive the rest."""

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
    modules = {name: read_module(name) for name in (_DISPATCH, script.module)}
    _add_required(modules)
    extensions = extensions if any(name.endswith(".hooks") for name in modules) else ()
    modules |= {name: read_module(name) for name in extensions}
    _add_required(modules)

    # With one key that never exists, a cluster says "try again" for all of a slot's migration.
    # Otherwise the script might start, and fail half-way at a key that it had just emptied.
    keys = (*dict.fromkeys(["meta", *_KEY.findall("".join(modules.values()))]), "absent")
    if script.declares_keys:
        values = {name: f"KEYS[{number}]" for number, name in enumerate(keys, 1)}
    else:
        values, keys = {name: f'(PREFIX .. "{name}")' for name in keys}, keys[:1]
    numbers = {name: number for number, name in enumerate(modules, 1)}
    bodies = []
    for name, text in modules.items():
        body = _REQUIRE.sub(lambda match: f"require({numbers[match[1]]})", _UNREAD.sub("", text))
        bodies.append(f"-- {name}\n{_KEY.sub(lambda match: values[match[1]], body)}")
    source = _PROGRAM.format(
        bodies=_choice_among(bodies, 1),
        extensions="".join(f"require({numbers[name]})\n" for name in extensions),
        effect=script.effect,
    ).encode()
    return Program(
        script, keys, source, hashlib.sha1(source, usedforsecurity=False).hexdigest().encode()
    )


def read_module(name: str) -> str:
    text = files("distq").joinpath(name.replace(".", "/") + ".lua").read_text(encoding="utf-8")
    return _COMMENT.sub("", text)


def _add_required(modules: dict[str, str]) -> None:
    texts = list(modules.values())
    for text in texts:  # The list grows meanwhile.
        for name in _REQUIRE.findall(text):
            if name != "keys" and name not in modules:
                modules[name] = read_module(name)
                texts.append(modules[name])


def _choice_among(bodies: list[str], first: int) -> str:
    """Return Lua that runs the body numbered ``n``. A function for each would have to be made anew
    in every call, whether or not it is used.
    """
    if len(bodies) == 1:
        return bodies[0]
    half = len(bodies) // 2
    lower, upper = _choice_among(bodies[:half], first), _choice_among(bodies[half:], first + half)
    return f"if n < {first + half} then\n{lower}else\n{upper}end\n"
