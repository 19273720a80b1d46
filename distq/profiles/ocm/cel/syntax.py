"""The tree of a compiled expression, which the engine gives out only as a protocol buffer."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, NamedTuple

from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet


class Constant(NamedTuple):
    value: str | bytes | None
    """None for one whose size is fixed."""


class Name(NamedTuple):
    name: str


class Call(NamedTuple):
    """Also a field's selection, as ``_._``, and a list or map that is written out, as ``[]``."""

    function: str
    arguments: list[Node]
    """A method's receiver is the first."""


class Loop(NamedTuple):
    """What a macro such as ``all`` or ``map`` stands for."""

    variable: str
    over: Node
    accumulator: str
    start: Node
    condition: Node
    step: Node
    result: Node


Node = Constant | Name | Call | Loop


def tree(serialized: bytes) -> Node:
    """From an ``Any`` that holds a ``cel.expr.CheckedExpr``, by that message's field numbers."""
    (checked,) = _fields(serialized)[2]
    return _node(_fields(checked)[4][0])


def _fields(message: bytes) -> dict[int, list[Any]]:
    found = defaultdict(list)
    for field in UnknownFieldSet(Empty.FromString(message)):
        found[field.field_number].append(field.data)
    return found


def _node(message: bytes) -> Node:
    kind, (body,) = max(_fields(message).items())
    fields = _fields(body)

    def text(number: int) -> str:
        return b"".join(fields[number]).decode()

    def nodes(*numbers: int) -> list[Node]:
        return [_node(each) for number in numbers for each in fields[number]]

    match kind:
        case 3:
            return Constant(text(6) if fields[6] else b"".join(fields[7]) or None)
        case 4:
            return Name(text(1))
        case 5:
            return Call("_._", [*nodes(1), Constant(text(2))])
        case 6:
            return Call(text(2), nodes(1, 3))
        case 7:
            return Call("[]", nodes(1))
        case 8:
            entries = map(_fields, fields[2])
            return Call("[]", [_node(each) for entry in entries for each in entry[3] + entry[4]])
    over, start, condition, step, result = nodes(2, 4, 5, 6, 7)
    return Loop(text(1), over, text(3), start, condition, step, result)
