"""Requests to the API server. The ``kubernetes`` package supplies only credentials and TLS."""

from __future__ import annotations

import json
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import urllib3
from kubernetes import client, config

from distq.bridges.kubernetes.intake import Endpoint
from distq.bridges.kubernetes.protocol import ApiError, Body, Object
from distq.errors import InputError

_PAGE = 500
_TIMEOUT = 30
_TRIES = 6
_CONNECTIONS = 32
_CREDENTIALS_LAST = 60  # Seconds. Asking for them may run an exec plugin.


class Api:
    def __init__(self, kubeconfig: str | None, qps: float) -> None:
        self._kubeconfig, self._interval = kubeconfig, 1 / qps
        self._lock = threading.Lock()
        self._next_turn = 0.0
        self._connection: tuple[Any, Any]
        self._credentials_lock = threading.Lock()
        self._credentials: tuple[float, dict[str, str]]
        self._connect()

    def request(self, method: str, path: str, body: Body = None, **query: Any) -> Object:
        """A PATCH is a merge patch."""
        response = self._open(method, path, body, query, _TIMEOUT, preload=True)
        answer: Object = json.loads(response.data)
        return answer

    def list(self, path: str) -> tuple[list[Object], str]:
        """Every page, and the version to watch from."""
        items: list[Object] = []
        query: dict[str, Any] = {"limit": _PAGE}
        while True:
            page = self.request("GET", path, **query)
            items += page["items"] or []
            if not page["metadata"].get("continue"):
                return items, page["metadata"]["resourceVersion"]
            query["continue"] = page["metadata"]["continue"]

    def serves(self, endpoint: Endpoint) -> bool:
        """Anybody may ask this, whereas a list is refused even for a kind that does not exist."""
        root, _, plural = endpoint.path().rpartition("/")
        try:
            return any(each["name"] == plural for each in self.request("GET", root)["resources"])
        except ApiError as error:
            return error.status != 404

    def watch(self, path: str, version: str, silence: float) -> Any:
        """The server is asked to end it well within ``silence``, so to hear nothing is a fault."""
        query: Object = {"watch": 1, "resourceVersion": version, "allowWatchBookmarks": "true"}
        query["timeoutSeconds"] = max(int(silence * 0.6), 1)
        return self._open("GET", path, None, query, silence, preload=False)

    def _open(
        self,
        method: str,
        path: str,
        body: Body,
        query: Object,
        timeout: float,
        *,
        preload: bool,
    ) -> Any:
        for tries_left in reversed(range(_TRIES)):
            self._wait_for_turn()
            settings, pool = self._connection
            style = "json-patch+" if isinstance(body, list) else "merge-patch+"
            patch = style if method == "PATCH" else ""
            headers = {"Content-Type": f"application/{patch}json", "User-Agent": "distq"}
            headers |= self._authorization()
            try:
                response = pool.request(
                    method,
                    f"{settings.host}{path}?{urlencode(query)}",
                    body=None if body is None else json.dumps(body),
                    headers=headers,
                    timeout=urllib3.Timeout(connect=5, read=timeout),
                    retries=False,
                    preload_content=preload,
                )
                if response.status < 300:
                    return response
                refusal = _refusal(response.status, response.data)
            except urllib3.exceptions.HTTPError as error:
                raise ApiError(0, str(error)) from None
            # A disruption budget refuses with the same status as a server that is busy.
            if response.status == 429 and tries_left and b"DisruptionBudget" not in response.data:
                self._hold_off(response.headers.get("Retry-After", ""))
            elif response.status == 401 and tries_left == _TRIES - 1:
                self._connect()  # The credentials may have been rotated.
            else:
                break
        raise refusal

    def _authorization(self) -> dict[str, str]:
        with self._credentials_lock:
            if time.monotonic() >= self._credentials[0]:
                auths = self._connection[0].auth_settings().values()  # This refreshes a token.
                headers = {auth["key"]: auth["value"] for auth in auths}
                self._credentials = time.monotonic() + _CREDENTIALS_LAST, headers
            return self._credentials[1]

    def _connect(self) -> None:
        settings = client.Configuration()
        named = self._kubeconfig or os.environ.get("KUBECONFIG")
        try:
            if named or Path("~/.kube/config").expanduser().exists():
                config.load_kube_config(named, client_configuration=settings, persist_config=False)
            else:
                config.load_incluster_config(settings)
        except Exception as error:  # A YAML error would quote the file, token and all.
            cause = error if isinstance(error, config.ConfigException) else type(error).__name__
            raise InputError(f"no usable kubeconfig or in-cluster credentials: {cause}") from None
        settings.connection_pool_maxsize = _CONNECTIONS
        self._connection = settings, client.ApiClient(settings).rest_client.pool_manager
        self._credentials = 0, {}

    def _wait_for_turn(self) -> None:
        with self._lock:
            now = time.monotonic()
            # An idle second's worth of requests may go at once.
            turn = self._next_turn = max(self._next_turn, now - 1) + self._interval
        time.sleep(max(turn - now, 0))

    def _hold_off(self, retry_after: str) -> None:
        """All threads wait, as the server is refusing the process and not the request."""
        seconds = min(int(retry_after), 300) if retry_after.isdecimal() else 1
        with self._lock:
            self._next_turn = max(self._next_turn, time.monotonic() + seconds)


def events(response: Any) -> Iterator[Object]:
    """A watch's events, until the server ends it."""
    pending = b""
    try:
        for chunk in response.stream(None if response.chunked else 1):
            *lines, pending = (pending + chunk).split(b"\n")
            for event in map(json.loads, filter(bytes.strip, lines)):
                if event["type"] == "ERROR":
                    raise ApiError(
                        event["object"].get("code", 0), event["object"].get("message", "")
                    )
                yield event
    except urllib3.exceptions.HTTPError as error:
        raise ApiError(0, f"a watch broke off or went silent: {error}") from None
    finally:
        response.close()


def _refusal(status: int, data: bytes) -> ApiError:
    try:
        answer = json.loads(data)
        return ApiError(status, answer["message"], answer.get("reason", ""))
    except (ValueError, KeyError, TypeError):
        return ApiError(status, data[:200].decode(errors="replace").strip())
