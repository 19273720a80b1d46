"""The API's description, made from its routes and their types."""

from __future__ import annotations

from importlib.metadata import version
from typing import Any

import msgspec

from distq.visibility.answers import Answer
from distq.web.routes import ROUTES, Csv, Route

Schema = dict[str, Any]

_TEXT = {"type": "string"}
_ERRORS = (
    "400 for bad input, 401 without the token, 403 for a foreign Host or Origin or a change that is"
    " not allowed, 404, 409 if a workload's cycle fails, and 503 while Redis is away."
)


class Error(Answer):
    error: str


def document() -> Schema:
    types = [
        Error,
        *(each for route in ROUTES for each in (route.takes, route.gives) if each is not Csv),
    ]
    found, components = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )
    schemas = dict(zip(types, found, strict=True))
    return {
        "openapi": "3.1.0",
        "info": {"title": "distq", "version": version("distq")},
        "paths": {route.path: _path(route, schemas, components) for route in ROUTES},
        "components": {
            "schemas": components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{}, {"token": []}],
    }


def _path(route: Route, schemas: dict[Any, Schema], components: dict[str, Schema]) -> Schema:
    def body(kind: object) -> Schema:
        if kind is Csv:
            return {"content": {"text/csv": {"schema": _TEXT}}}
        return {"content": {"application/json": {"schema": schemas[kind]}}}

    in_query = {"partition": _TEXT | {"description": "The server's own, if it is left out."}}
    operation: Schema = {
        "operationId": route.handle.__name__,
        "summary": route.handle.__doc__,
        "responses": {
            "200": {"description": "The answer.", **body(route.gives)},
            "default": {"description": _ERRORS, **body(Error)},
        },
    }
    if route.changes:
        operation["requestBody"] = {"required": True, **body(route.takes)}
    else:
        in_query |= components[route.takes.__name__]["properties"]
    parameters: list[Schema] = [
        {"name": n, "in": "query", "schema": s} for n, s in in_query.items()
    ]
    if "{key}" in route.path:
        parameters.append({"name": "key", "in": "path", "required": True, "schema": _TEXT})
    return {"post" if route.changes else "get": operation | {"parameters": parameters}}
