"""The most that an expression can cost on one cluster, worked out without running it.

The units are Kubernetes': 1 for an operation, and 1 for going through ten characters. Kubernetes
also counts while an expression runs, but this engine cannot.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import re2

from distq.profiles.ocm.cel.sizes import SCALAR, Known, Size, any_of
from distq.profiles.ocm.cel.syntax import Call, Constant, Loop, Name, Node

MOST_FOR_A_CLUSTER = 1_000_000

_TO_READ, _TO_BUILD, _TO_CALL_PYTHON = 0.1, 0.05, 100
_SELECTING = {"_._", "_?._", "_[_]", "_[?_]"}
_PASSING_ON = {"_?_:_", "dyn", "or", "orValue", "value", "optional.of", "optional.ofNonZeroValue"}
_TESTING = {"_&&_", "_||_", "!_", "@not_strictly_false", "hasValue", "type"}
_SEARCHING = {"contains", "indexOf", "lastIndexOf", "replace", "split"}
_MATCHING = {"matches", "find", "findAll"}
_GROWTH = {"bytes": 4, "strings.quote": 2, "getEscapedPath": 12}
_LONGEST_NUMBER, _LONGEST_FORMATTED_NUMBER, _MOST_REPEATS = 64, 1400, 1000


class _TooMuchError(Exception):
    pass


class Estimator:
    def __init__(self, in_python: set[str], known: Mapping[str, Callable[..., Any]]) -> None:
        """The ``known`` functions are called, as nothing else says how large their results are."""
        self._in_python, self._known = in_python, known
        self._total = 0.0

    def cost(self, node: Node, variables: Mapping[str, Any]) -> float:
        """An expression's cost. Counting stops once the cost is over the limit."""
        self._total = 0.0
        try:
            self._visit(node, {name: Known([value]) for name, value in variables.items()}, 1)
        except (_TooMuchError, RecursionError):
            return MOST_FOR_A_CLUSTER + 1
        return self._total

    def _visit(self, node: Node, scope: Mapping[str, Size], times: float) -> Size:
        match node:
            case Constant(value):
                return Known([value]) if value else SCALAR
            case Name(name):
                return scope.get(name, SCALAR)
            case Call(function, arguments):
                sizes = [self._visit(argument, scope, times) for argument in arguments]
                result, cost = self._call(function, sizes)
                self._total += times * (1 + cost)
                if self._total > MOST_FOR_A_CLUSTER:
                    raise _TooMuchError
                return result
        return self._loop(node, scope, times)

    def _loop(self, loop: Loop, scope: Mapping[str, Size], times: float) -> Size:
        """A macro's step adds no more to its result in any round than in the first."""
        over, start = self._visit(loop.over, scope, times), self._visit(loop.start, scope, times)
        inner = {**scope, loop.variable: over.element, loop.accumulator: start}
        self._visit(loop.condition, inner, times * over.length)
        step = self._visit(loop.step, inner, times * over.length)
        end = Size(over.length, step.element) if over.length and step.has_elements else start
        return self._visit(loop.result, {**scope, loop.accumulator: end}, times)

    def _call(self, function: str, sizes: list[Size]) -> tuple[Size, float]:
        """The size of a call's result, and what the call costs besides the operation itself."""
        if function in _SELECTING:
            return sizes[0].at(sizes[1]), _TO_READ * sizes[1].length
        if function in _PASSING_ON:
            return any_of(sizes[function == "_?_:_" :]), 0
        if function in _TESTING:
            return SCALAR, 0
        if function == "[]":
            return Size(len(sizes), any_of(sizes)), len(sizes)
        if function == "size":
            return SCALAR, _TO_READ * sizes[0].length
        if function in ("_==_", "_!=_"):
            return SCALAR, _TO_READ * min(size.weight for size in sizes)
        if function == "_+_":
            either = any_of(sizes)
            both = Size(
                sum(s.length for s in sizes), either.element if either.has_elements else None
            )
            return both, both.length * (1 if both.has_elements else _TO_READ)

        result = self._result(function, sizes)
        cost = _TO_READ * sum(size.weight for size in sizes)
        if function in _SEARCHING:
            cost += _TO_READ * sizes[0].weight * (1 + _TO_READ * sizes[1].length)
        elif function in _MATCHING:
            passes = 1 + sizes[0].length / 1000 * (function == "findAll")
            cost += _program_size(sizes[1]) * (1 + _TO_READ * sizes[0].length / 4) * passes
        if function in ("replace", "join", "format"):
            cost += _TO_BUILD * result.length
        elif function in ("split", "findAll", "parseJSON"):
            cost += sizes[0].length
        return result, cost + _TO_CALL_PYTHON * (function in self._in_python)

    def _result(self, function: str, sizes: list[Size]) -> Size:
        first, last = (sizes[0], sizes[-1]) if sizes else (SCALAR, SCALAR)
        if function in self._known and (exact := _called(self._known[function], sizes)):
            return exact
        match function:
            case "replace":
                shortest = min(map(len, _texts(sizes[1])), default=1)
                return Size(first.length + (first.length / (shortest or 1) + 1) * sizes[2].length)
            case "join":
                return Size(first.length * (first.element.length + last.length * (len(sizes) - 1)))
            case "format":
                numbers = last.length * _LONGEST_FORMATTED_NUMBER
                return Size(first.length + numbers + 8 * last.weight)
            case "split" | "findAll":
                return Size(first.length + 1, Size(first.length))
            case "min" | "max":
                return first.element
            case "scores":
                return Size(1000, Known([{"name": "n" * 253, "value": 0}]))
            case "parseJSON" | "getQuery" | "validate":
                length = max(first.length, last.length) + _LONGEST_NUMBER
                return _nested(length, 4)
        longest = max((size.length for size in sizes), default=0)
        return Size(longest * _GROWTH.get(function, 1) + _LONGEST_NUMBER)


def _called(function: Callable[..., Any], sizes: list[Size]) -> Size | None:
    """None unless its arguments are known."""
    match sizes:
        case [Known() as receiver]:
            calls = [(value,) for value in receiver.values]
        case [Known() as receiver, Known(values=[argument])]:
            calls = [(value, argument) for value in receiver.values]
        case _:
            return None
    results = []
    for arguments in calls:
        with suppress(Exception):  # The failure is an error in CEL too, which has no size.
            results.append(function(*arguments))
    return Known(results)


def _nested(length: float, depth: int) -> Size:
    size = Size(length, _nested(length, depth - 1) if depth else None)
    size.weight = length * 10  # All its parts together came from one text.
    return size


def _texts(size: Size) -> list[str]:
    return [v for v in size.values if isinstance(v, str)] if isinstance(size, Known) else []


def _program_size(pattern: Size) -> float:
    if isinstance(pattern, Known) and len(pattern.values) == 1 and (texts := _texts(pattern)):
        return _compiled_size(texts[0])
    return (pattern.length + 1) * _MOST_REPEATS


@lru_cache(maxsize=1024)
def _compiled_size(pattern: str) -> int:
    options = re2.Options()
    options.log_errors = False
    try:
        return int(re2.compile(pattern, options).programsize)
    except re2.error as error:
        return MOST_FOR_A_CLUSTER // 10 if "too large" in str(error) else len(pattern)
