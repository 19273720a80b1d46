"""HTTP: the API's routes, and the page's files."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from importlib.resources import files

import msgspec
from starlette import routing
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from distq.errors import DistqError, InputError, NotFound
from distq.redis.outage import FAILURES
from distq.web import access
from distq.web.masking import masked, masked_json
from distq.web.openapi import Error, document
from distq.web.partitions import Partitions
from distq.web.routes import PREFIX, ROUTES, Call, Csv, Route

log = logging.getLogger("distq")

_LARGEST_BODY = 2**21
_PAGES = ("", "workloads", "tenants", "limits", "clusters", "history", "jobs", "queues", "shadow")
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_STATUSES = ((NotFound, 404), (InputError, 400), (DistqError, 409))


class _AnyText(PathConvertor):
    regex = "(?s:.*)"  # A key or a label may have a line break, at which Starlette's own stops.


register_url_convertor("text", _AnyText())


def make_app(partitions: Partitions, *, allows_changes: bool, token: str | None) -> Starlette:
    static = {
        file.name: file.read_bytes() for file in files("distq.web").joinpath("static").iterdir()
    }

    def endpoint(route: Route) -> routing.Route:
        async def answer(request: Request) -> Response:
            access.check_site(request.headers, token)
            access.check_caller(request.headers, token)
            if route.changes and not allows_changes:
                raise HTTPException(403, "this server only reads: start it with --allow-changes")
            partition, arguments = await _arguments(request, route)
            call = Call(partitions, allows_changes, partition, request.path_params.get("key", ""))
            return await run_in_threadpool(_carry_out, route, call, arguments)

        method = "POST" if route.changes else "GET"
        return routing.Route(route.path.replace("{key}", "{key:text}"), answer, methods=[method])

    async def openapi(request: Request) -> Response:
        access.check_site(request.headers, token)
        return _json(document())

    async def file(request: Request) -> Response:
        access.check_site(request.headers, token)
        first, _, rest = request.path_params["path"].partition("/")
        name = "index.html" if first in _PAGES else rest if first == "static" else ""
        if name not in static:
            raise HTTPException(404, f"there is no such route: see {PREFIX}/openapi.json")
        return Response(static[name], 200, access.HEADERS, _TYPES[name.rpartition(".")[2]])

    async def refusal(request: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        return _json(Error(error.detail), error.status_code, error.headers)

    others = routing.Route(f"{PREFIX}/openapi.json", openapi), routing.Route("/{path:text}", file)
    return Starlette(
        routes=[*map(endpoint, ROUTES), *others], exception_handlers={HTTPException: refusal}
    )


async def _arguments(request: Request, route: Route) -> tuple[str, object]:
    """The partition, and the rest. A misspelt filter must not pass for one that matched all."""
    given = {name: ",".join(request.query_params.getlist(name)) for name in request.query_params}
    partition = given.pop("partition", "")
    known = () if route.changes else route.takes.__struct_encode_fields__
    for name in given.keys() - {*known}:
        raise HTTPException(400, f"{name!r} is not among {', '.join(['partition', *known])}")
    try:
        if not route.changes:
            filled = {name: value for name, value in given.items() if value}
            return partition, msgspec.convert(filled, route.takes, strict=False)
        # A form on another site cannot send this type.
        if request.headers.get("content-type", "").partition(";")[0] != "application/json":
            raise HTTPException(415, "the body must be application/json")
        body = b""
        async for chunk in request.stream():
            if len(body := body + chunk) > _LARGEST_BODY:
                raise HTTPException(413, f"the body may have {_LARGEST_BODY:,} bytes at most")
        return partition, msgspec.json.decode(body, type=route.takes)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise HTTPException(400, str(error)) from None


def _carry_out(route: Route, call: Call, arguments: object) -> Response:
    try:
        answer = route.handle(call, arguments)
    except DistqError as error:
        return _json(Error(str(error)), next(n for kind, n in _STATUSES if isinstance(error, kind)))
    except FAILURES as error:
        return _json(Error(f"Redis: {error}"), 503)
    if route.changes:
        asked = masked(msgspec.json.encode(arguments).decode())
        log.info("%s %s", route.handle.__name__, asked[:2000])
    if isinstance(answer, Csv):  # Without the mark, Excel would not take it for UTF-8.
        return Response(answer.encode("utf-8-sig"), 200, access.HEADERS, "text/csv; charset=utf-8")
    return _json(answer)


def _json(answer: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    body = masked_json(answer)
    return Response(body, status, {**access.HEADERS, **(headers or {})}, "application/json")
