"""The Lua modules, and the programs that are linked from them."""

import io
import re
import struct

import numpy
import pytest
from lupa import lua51

import distq
import distq.bridges.kubernetes.requests
import distq.bridges.rq.requests
import distq.migrations.driver
import distq.migrations.format_3
import distq.permits.requests
import distq.tasks.requests
from distq.bridges.kubernetes.bridge import outbox_of
from distq.bridges.registry import open_partition
from distq.queue.requests import UNITS
from distq.redis.request import Request
from distq.redis.script import link, module_names, read_module
from tests.support import ROOT

MODULES = {
    ".".join(path.relative_to(ROOT / "distq").with_suffix("").parts)
    for path in (ROOT / "distq").rglob("*.lua")
}


def scripts_of(request):
    own = {request.script} if hasattr(request, "script") else set()
    return own.union(*map(scripts_of, request.__subclasses__()))


def functions_of(source):
    """The number of locals and of upvalues of each function, from Lua 5.1's own bytecode."""
    compile_ = lua51.LuaRuntime(encoding=None).eval(
        "function(s) return string.dump(assert(loadstring(s))) end"
    )
    code = io.BytesIO(compile_(source)[12:])

    def take(layout):
        return struct.unpack(layout, code.read(struct.calcsize(layout)))[0]

    def text():
        code.read(take("N"))

    def function():
        text(), code.read(8)
        upvalues = code.read(4)[0]
        code.read(4 * take("i"))
        for _ in range(take("i")):
            kind = take("B")
            text() if kind == 4 else code.read({0: 0, 1: 1, 3: 8}[kind])
        for _ in range(take("i")):
            yield from function()
        code.read(4 * take("i"))
        spans = [(text(), take("i"), take("i"))[1:] for _ in range(take("i"))]
        for _ in range(take("i")):
            text()
        alive = (sum(start <= at <= end for start, end in spans) for at, _ in spans)
        yield max(alive, default=0), upvalues

    return list(function())


def test_locals_and_upvalues_are_counted_as_lua_counts_them():
    assert functions_of(b"local a, b, c = 1, 2, 3 return function(d) return a + b + d end") == [
        (1, 2),
        (3, 0),
    ]


def test_the_program_stays_under_half_of_luas_limits():
    locals_, upvalues = zip(*functions_of(link().source), strict=True)
    assert max(locals_) < 200 / 2
    assert max(upvalues) < 60 / 2


def test_every_module_is_used_and_returns_a_table():
    partition = open_partition(distq.connect("unix:///nowhere"), "p")
    used = ["redis.lua.loader", UNITS, *partition._extensions, *outbox_of(partition)._extensions]
    used += {script.module for script in scripts_of(Request)}
    for name in used:
        used += set(re.findall(r'require\("(\w+\.[\w.]+)"', read_module(name))) - set(used)
    assert set(used) == MODULES == {"redis.lua.loader", *module_names()}
    for name in module_names():
        text = read_module(name)
        returned = re.findall(r"^return (\S+)", text, re.MULTILINE)[-1]
        assert returned.startswith("{") or re.search(
            rf"^local {returned}\b.* = {{", text, re.MULTILINE
        ), name


KEPT_FROM_CALL_TO_CALL = {
    "redis.lua.lib.call": {"starters", "flushers", "arguments", "made", "postponed"},
    "redis.lua.lib.server": {"sections"},
    "waiting.lua.lib.tree": {"nodes", "node_count"},
}


@pytest.mark.parametrize("name", module_names())
def test_a_module_sets_its_state_anew_for_each_call(name):
    """State is a variable that is assigned to, or an empty table that is filled, in a function."""
    text = (ROOT / "distq" / f"{name.replace('.', '/')}.lua").read_text()
    starters = "".join(re.findall(r"(?ms)^call\.on_start\(function\(\)$.*?^end\)", text))
    if "begin_entry()" in starters:
        starters += re.search(r"(?ms)^local function begin_entry.*?^end", text)[0]
    declared = re.findall(r"(?m)^local ((?:[a-z_]+, )*[a-z_]+)(?: = (?!require)|$)", text)
    for variable in {each for names in declared for each in names.split(", ")}:
        in_functions = rf"(?m)^ +(?:[\w.\[\]]+, )*({variable}(?:\.\w+|\[.*\])?)(?:, \S+)* = .*[^,]$"
        for target in re.findall(in_functions, text):
            state = target if text.endswith(f"\nreturn {variable}\n") else variable
            is_kept = variable == "call" or variable in KEPT_FROM_CALL_TO_CALL.get(name, ())
            assert is_kept or re.search(rf"\b{re.escape(state)}\b", starters), target


def test_a_value_that_cannot_be_sent_is_a_type_error(client):
    with pytest.raises(TypeError, match="not str_"):
        distq.WorkQueue(client, "q").add(numpy.str_("key"))


def test_each_function_that_a_module_calls_in_another_is_defined_there():
    """luacheck does not look across modules."""
    paths = (ROOT / "distq").rglob("*.lua")
    sources = {
        ".".join(p.relative_to(ROOT).with_suffix("").parts[1:]): p.read_text() for p in paths
    }
    calls = set()
    for source in sources.values():
        calls |= set(re.findall(r'require\("([\w.]+)"\)\.(\w+)', source))
        for local, module in re.findall(r'local (\w+) = require\("([\w.]+)"\)$', source, re.M):
            calls |= {(module, name) for name in re.findall(rf"(?<![\w.]){local}\.(\w+)\(", source)}
    assert len(calls) > 300
    assert [
        (module, name)
        for module, name in calls
        if not re.search(rf"\.{name}\b(\(|,| =)|\b{name} =", sources[module])
    ] == []
