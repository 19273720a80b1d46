"""Listen, and serve until told to stop."""

from __future__ import annotations

import signal
import socket
import ssl
import threading

import uvicorn
from starlette.applications import Starlette

from distq.errors import DistqError
from distq.listening import listen


class HttpServer:
    """A server that listens as soon as it is made. Port 0 takes any free port."""

    def __init__(
        self, app: Starlette, address: str, port: int, tls: ssl.SSLContext | None = None
    ) -> None:
        try:
            self._socket = listen(address, port)
        except OSError as error:
            why = error.strerror.partition(" (")[0] if error.strerror else error
            raise DistqError(f"cannot listen on {address}, port {port}: {why}") from None
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        host = "localhost" if address in ("0.0.0.0", "::") else address
        place = f"{f'[{host}]' if ':' in host else host}:{self._socket.getsockname()[1]}"
        self.url = f"{'https' if tls else 'http'}://{place}"
        config = uvicorn.Config(
            app,
            log_level="warning",
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            # Longer than an API server keeps an idle connection, or a request could meet its end.
            timeout_keep_alive=120,
            timeout_graceful_shutdown=3,
        )
        config.load()
        config.ssl = tls
        self._server = uvicorn.Server(config)

    def run(self) -> None:
        """In the main thread, SIGTERM and SIGINT end it too."""
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):  # uvicorn raises them again at its end.
                signal.signal(number, lambda *_: self.stop())
        self._server.run([self._socket])

    def stop(self) -> None:
        self._server.should_exit = True
