"""A mutating webhook, for clusters that have no MutatingAdmissionPolicy.

The chart's ``distq.mutations`` says which objects are sent here, and has the policies' form of the
same changes. The webhook needs neither Redis nor any right in the cluster.
"""

from __future__ import annotations

import logging
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from distq.errors import InputError
from distq.web.http import HttpServer

log = logging.getLogger("distq")

Patch = list[dict[str, Any]]

_GATE = {"name": "distq/admission"}
_LARGEST_BODY = 2**23  # An API server takes 3 MiB, which may grow as JSON.


class _Spec(msgspec.Struct, rename="camel"):
    scheduling_gates: list[dict[str, str]] | None = None
    suspend: bool | None = None


class _Object(msgspec.Struct):
    spec: _Spec


class _Request(msgspec.Struct):
    uid: str
    object: _Object


class _Review(msgspec.Struct):
    request: _Request


def _gate(pod: _Spec) -> Patch:
    gates = pod.scheduling_gates or []
    return [] if _GATE in gates else _setting("schedulingGates", [*gates, _GATE])


def _suspend(job: _Spec) -> Patch:
    return [] if job.suspend else _setting("suspend", True)


def _setting(field: str, value: object) -> Patch:
    return [{"op": "add", "path": f"/spec/{field}", "value": value}]


def _route(path: str, change: Callable[[_Spec], Patch]) -> Route:
    async def answer(request: Request) -> Response:
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > _LARGEST_BODY:
                return PlainTextResponse("the body is too large", 413)
        try:
            asked = msgspec.json.decode(body, type=_Review).request
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            return PlainTextResponse(f"this is no AdmissionReview: {error}", 400)
        response: dict[str, object] = {"uid": asked.uid, "allowed": True}
        if patch := change(asked.object.spec):  # msgspec writes bytes in base64, as is wanted.
            response |= {"patchType": "JSONPatch", "patch": msgspec.json.encode(patch)}
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
        reply = msgspec.json.encode(review | {"response": response})
        return Response(reply, media_type="application/json")

    return Route(path, answer, methods=["POST"])


async def _health(request: Request) -> Response:
    return PlainTextResponse("ok")


class _Certificate:
    """The files are read again once they have changed, so a renewal needs no restart."""

    def __init__(self, certificate: Path, key: Path) -> None:
        self._files = certificate, key
        try:
            self._version, self.context = self._read_version(), self._load()
        except OSError as error:
            raise InputError(f"cannot use {certificate} with {key}: {error}") from None
        self.context.sni_callback = self._on_handshake
        self._newest = self.context

    def _read_version(self) -> list[int]:
        return [file.stat().st_mtime_ns for file in self._files]

    def _load(self) -> ssl.SSLContext:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(*self._files)
        return context

    def _on_handshake(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        try:
            if (version := self._read_version()) != self._version:
                self._newest, self._version = self._load(), version
        except OSError as error:
            log.warning("the earlier certificate stays in use: %s", error)
        connection.context = self._newest


def make_server(address: str, port: int, certificate: Path, key: Path) -> HttpServer:
    routes = [_route("/gate", _gate), _route("/suspend", _suspend), Route("/healthz", _health)]
    tls = _Certificate(certificate, key).context
    return HttpServer(Starlette(routes=routes), address, port, tls)
