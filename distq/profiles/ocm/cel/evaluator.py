"""Compile and run expressions, with OCM's functions."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from cel_expr_python import cel
from cel_expr_python.ext import ext_optional, ext_strings

from distq.model.decision import Misconfigured
from distq.profiles.ocm.cel import library
from distq.profiles.ocm.cel.cost import MOST_FOR_A_CLUSTER, Estimator
from distq.profiles.ocm.cel.syntax import Node, tree

if TYPE_CHECKING:
    from distq.profiles.ocm.cel.selectors import ScoresOf

_TYPES = {
    "bool": cel.Type.BOOL,
    "int": cel.Type.INT,
    "double": cel.Type.DOUBLE,
    "string": cel.Type.STRING,
    "opaque": cel.Type.BYTES,
    "list": cel.Type.List(cel.Type.DYN),
    "map": cel.Type.Map(cel.Type.DYN, cel.Type.DYN),
    "dyn": cel.Type.DYN,
}
_LONGEST = 10_000
_PARENTHESES = re.compile(
    rf"""  [rR](?P<raw>'{{3}}|"{{3}}|'|").*?(?P=raw)
        | (?P<quote>'{{3}}|"{{3}}|'|")(?:\\.|[^\\])*?(?P=quote)
        | //[^\n]*
        | (?P<optional>\.\s*(?:{"|".join(library.OPTIONAL)})\s*)?\(
        | \)""",
    re.DOTALL | re.VERBOSE,
)
"""Texts and comments are matched too, so as to pass over the parentheses in them."""


class Program(NamedTuple):
    compiled: Any
    tree: Node


class Evaluator:
    limit = MOST_FOR_A_CLUSTER

    def __init__(self, scores: ScoresOf) -> None:
        def scores_of(cluster: dict[str, Any], name: str) -> list[dict[str, Any]]:
            found = scores(cluster["metadata"]["name"], name)
            if found is None:
                raise LookupError(name)
            return [{"name": score.name, "value": score.value} for score in found.status.scores]

        own = {"map.scores(string) list": scores_of, "string.parseJSON() dyn": _parse_json}
        functions = _overloads(library.FUNCTIONS | own)
        self._estimator = Estimator(set(functions), {"scores": scores_of, "parseJSON": _parse_json})
        self._env = cel.NewEnv(
            variables={"managedCluster": cel.Type.DYN},
            extensions=[
                ext_strings.ExtStrings(),
                ext_optional.ExtOptional(),
                cel.CelExtension("ocm", [cel.FunctionDecl(*each) for each in functions.items()]),
            ],
        )
        self._compile = lru_cache(maxsize=1024)(self._compile_anew)

    def compile(self, expression: str) -> Program:
        program = self._compile(expression)
        if isinstance(program, str):
            raise Misconfigured(f"the CEL expression {expression!r:.200} is invalid: {program}")
        return program

    def cost(self, program: Program, cluster: dict[str, Any]) -> float:
        return self._estimator.cost(program.tree, {"managedCluster": cluster})

    def holds(self, program: Program, cluster: dict[str, Any]) -> bool:
        """An error, more than the engine's 10,000 iterations, or any other value is no match."""
        try:
            result = program.compiled.eval(data={"managedCluster": cluster})
        except RuntimeError:
            return False
        return bool(result.type() == cel.Type.BOOL and result.value())

    def _compile_anew(self, expression: str) -> Program | str:
        if len(expression) > _LONGEST:
            return f"it is longer than {_LONGEST:,} characters"
        try:
            compiled = self._env.compile(_with_optionals(expression))
            return Program(compiled, tree(compiled.serialize()))
        except RuntimeError as error:
            return str(error).splitlines()[0]


def _parse_json(text: str) -> Any:
    return json.loads(text, parse_int=float)


def _with_optionals(expression: str) -> str:
    """Turn the list that each of ``library.OPTIONAL`` gives into an optional."""
    endings: list[str] = []

    def rewrite(match: re.Match[str]) -> str:
        if match[0].endswith("(") and not match[0].startswith("//"):
            endings.append(")[?0]" if match["optional"] else ")")
        return endings.pop() if match[0] == ")" and endings else match[0]

    return _PARENTHESES.sub(rewrite, expression)


def _overloads(functions: dict[str, Any]) -> dict[str, list[Any]]:
    overloads = defaultdict(list)
    for signature, function in functions.items():
        head, _, rest = signature.partition("(")
        arguments, _, result = rest.partition(") ")
        receiver, _, name = head.partition(".")
        is_method = receiver in _TYPES and bool(name)
        parameters = [receiver] * is_method + arguments.replace(",", " ").split()
        types = [_TYPES[parameter] for parameter in parameters]
        overload = cel.Overload(signature, _TYPES[result], types, is_method, function)
        overloads[name if is_method else head].append(overload)
    return overloads
