"""Compile and run expressions, with OCM's functions."""

from __future__ import annotations

import json
from collections import defaultdict
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_optional, ext_strings

from distq.model.decision import Misconfigured
from distq.profiles.ocm.cel import library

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


class Evaluator:
    """The cost limit is the engine's own: 10,000 iterations for each evaluation."""

    def __init__(self, scores: ScoresOf) -> None:
        def scores_of(cluster: dict[str, Any], name: str) -> list[dict[str, Any]]:
            found = scores(cluster["metadata"]["name"], name)
            if found is None:
                raise LookupError(name)
            return [{"name": score.name, "value": score.value} for score in found.status.scores]

        own = {
            "map.scores(string) list": scores_of,
            "string.parseJSON() dyn": lambda text: json.loads(text, parse_int=float),
        }
        self._env = cel.NewEnv(
            variables={"managedCluster": cel.Type.DYN},
            extensions=[
                ext_strings.ExtStrings(),
                ext_optional.ExtOptional(),
                cel.CelExtension("ocm", _declarations(library.FUNCTIONS | own)),
            ],
        )
        self._compile = lru_cache(maxsize=1024)(self._compile_anew)

    def compile(self, expression: str) -> Any:
        program = self._compile(expression)
        if isinstance(program, str):
            raise Misconfigured(f"the CEL expression {expression!r:.200} is invalid: {program}")
        return program

    def holds(self, program: Any, cluster: dict[str, Any]) -> bool:
        """An error, a spent budget or any other value than true is no match."""
        try:
            result = program.eval(data={"managedCluster": cluster})
        except RuntimeError:
            return False
        return bool(result.type() == cel.Type.BOOL and result.value())

    def _compile_anew(self, expression: str) -> Any:
        if len(expression) > _LONGEST:
            return f"it is longer than {_LONGEST:,} characters"
        try:
            return self._env.compile(expression)
        except RuntimeError as error:
            return str(error).splitlines()[0]


def _declarations(functions: dict[str, Any]) -> list[Any]:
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
    return [cel.FunctionDecl(name, some) for name, some in overloads.items()]
