"""The dashboard's server."""

from __future__ import annotations

import re
import secrets

from distq.errors import InputError
from distq.web.access import is_loopback
from distq.web.app import make_app
from distq.web.http import HttpServer
from distq.web.partitions import Partitions

_TOKEN = re.compile(r"[!-~]{16,}")


class Server(HttpServer):
    def __init__(
        self,
        partitions: Partitions,
        address: str,
        port: int,
        *,
        allows_changes: bool = False,
        token: str | None = None,
    ) -> None:
        if token is not None and not _TOKEN.fullmatch(token):
            raise InputError("a token needs 16 characters or more, in ASCII and without spaces")
        made_up = None if token or is_loopback(address) else secrets.token_urlsafe(24)
        app = make_app(partitions, allows_changes=allows_changes, token=token or made_up)
        super().__init__(app, address, port)
        self.link = f"{self.url}/" + (f"#token={made_up}" if made_up else "")
        """To open. It has the token, if that was made up here."""
        self._partitions = partitions

    def run(self) -> None:
        self._partitions.start()
        try:
            super().run()
        finally:
            self._partitions.stop()
