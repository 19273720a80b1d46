"""An HTTP proxy on loopback, between distq's workers and the API server."""

from __future__ import annotations

import ctypes
import multiprocessing
import ssl
from contextlib import ExitStack, closing, suppress
from http.client import HTTPException, HTTPSConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from local_redis import HOST, free_port

from chaos_run.history import now


class Trouble(ctypes.Structure):
    """It is in memory that the proxy shares."""

    _fields_ = [("busy_until", ctypes.c_double), ("replies_to_lose", ctypes.c_int)]


class ApiProxy(ExitStack[None]):
    def __init__(self, port: int, authority: Path) -> None:
        super().__init__()
        self.trouble = trouble = multiprocessing.RawValue(Trouble)
        tls = ssl.create_default_context(cafile=authority)

        class Handler(BaseHTTPRequestHandler):
            def relay(self) -> None:
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                with suppress(OSError, HTTPException):
                    if trouble.busy_until > now():
                        self.send_response(429)
                        self.send_header("Retry-After", "1")
                        self.end_headers()
                        return
                    with closing(HTTPSConnection(HOST, port, context=tls)) as server:
                        server.request(self.command, self.path, body, dict(self.headers))
                        reply = server.getresponse()
                        if self.command != "GET" and trouble.replies_to_lose > 0:
                            trouble.replies_to_lose -= 1
                            return
                        self.send_response(reply.status)
                        self.send_header("Transfer-Encoding", "chunked")
                        self.end_headers()
                        while chunk := reply.read1():
                            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
                        self.wfile.write(b"0\r\n\r\n")

            do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay  # noqa: N815

            def log_message(self, *_: Any) -> None:
                pass

        with ThreadingHTTPServer((HOST, free_port()), Handler) as listener:
            self.url = f"http://{HOST}:{listener.server_port}"
            proxy = multiprocessing.get_context("fork").Process(target=listener.serve_forever)
            proxy.start()
        self.callback(proxy.join)
        self.callback(proxy.kill)
