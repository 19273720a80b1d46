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
import distq.migrations.jobs
import distq.tasks.requests
from distq.bridges.kubernetes.bridge import outbox_of
from distq.bridges.registry import open_partition
from distq.queue.requests import UNITS, Pop, Renew
from distq.redis.request import Request
from distq.redis.script import link, read_module
from tests.support import ROOT

MODULES = {
    ".".join(path.relative_to(ROOT / "distq").with_suffix("").parts)
    for path in (ROOT / "distq").rglob("*.lua")
}


def scripts_of(request):
    own = {request.script} if hasattr(request, "script") else set()
    return own.union(*map(scripts_of, request.__subclasses__()))


@pytest.fixture(scope="module")
def programs():
    partition = open_partition(distq.connect("unix:///nowhere"), "p")
    extensions = (), (UNITS,), partition._extensions, outbox_of(partition)._extensions
    return [link(script, some) for script in scripts_of(Request) for some in extensions]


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


def test_every_program_stays_under_a_third_of_luas_limits(programs):
    locals_, upvalues = zip(
        *(f for source in {p.source for p in programs} for f in functions_of(source)), strict=True
    )
    assert max(locals_) < 200 / 3
    assert max(upvalues) < 60 / 3


def test_every_module_is_used_and_returns_a_table(programs):
    linked = {name for p in programs for name in re.findall(r"(?m)^-- (\S+)$", p.source.decode())}
    assert linked == MODULES
    for name in MODULES:
        text = read_module(name)
        returned = re.findall(r"^return (\S+)", text, re.MULTILINE)[-1]
        assert returned.startswith("{") or re.search(
            rf"^local {returned}\b.* = {{", text, re.MULTILINE
        ), name


def test_extensions_are_linked_only_into_scripts_that_run_hooks():
    assert "units" in link(Pop.script, (UNITS,)).keys
    assert link(Renew.script, (UNITS,)) == link(Renew.script)


def test_a_value_that_cannot_be_sent_is_a_type_error(client):
    with pytest.raises(TypeError, match="not str_"):
        distq.WorkQueue(client, "q").add(numpy.str_("key"))
