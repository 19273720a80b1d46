"""Who may ask. A web page elsewhere must not reach this server through its visitor's browser."""

from __future__ import annotations

import hmac
import ipaddress
from collections.abc import Mapping
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';"
        " connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none';"
        " require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_site(headers: Mapping[str, str], token: str | None) -> None:
    """Any port passes, for a tunnel. With a token any name does, as a foreign page lacks that."""
    host = headers.get("host", "")
    try:
        name, origin = urlsplit(f"//{host}").hostname, urlsplit(headers.get("origin", f"//{host}"))
    except ValueError:
        raise HTTPException(400, "the Host or the Origin is malformed") from None
    if token is None and not is_loopback(name or ""):
        raise HTTPException(403, "this server answers only as localhost, unless it has a token")
    if origin.netloc.lower() != host.lower():
        raise HTTPException(403, "the Origin is not this server")


def check_caller(headers: Mapping[str, str], token: str | None) -> None:
    """For the API. The page's own files hold no data, and may be linked to from anywhere."""
    is_foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
    if is_foreign and headers.get("sec-fetch-dest") != "document":
        raise HTTPException(403, "the request comes from another site")
    scheme, _, given = headers.get("authorization", "").partition(" ")
    if token is not None and not (
        scheme.lower() == "bearer" and hmac.compare_digest(given.encode(), token.encode())
    ):
        message = "this server needs its token, as `Authorization: Bearer TOKEN`"
        raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
