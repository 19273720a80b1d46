"""Kubernetes' CEL libraries: lists, regex, quantity, semver, URL, IP, CIDR and format.

The engine has no opaque types, so such a value is bytes: its kind, a colon, and its canonical
text. An IP or a CIDR is its text alone, so that ``string()`` gives that. A function that raises
gives a CEL error.
"""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any
from urllib.parse import SplitResult, parse_qs, quote, urlsplit

import re2

from distq.model.quantity import parse_quantity
from distq.profiles.ocm.cel.formats import FORMATS

_NANOS = 10**9
_NUMBER = r"(0|[1-9]\d*)"
_LABELS = r"[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*"
_SEMVER = re.compile(rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-({_LABELS}))?(?:\+{_LABELS})?", re.ASCII)


def _wrap(kind: str, text: object) -> bytes:
    return f"{kind}:{text}".encode()


def _text(value: bytes, *kinds: str) -> str:
    kind, _, text = bytes(value).decode().partition(":")
    if kind not in kinds:
        raise TypeError(f"expected a {kinds[0]}")
    return text


def _accepts(parse: Callable[[str], object]) -> Callable[[str], bool]:
    def accepts(text: str) -> bool:
        try:
            return parse(text) is not None
        except ValueError:
            return False

    return accepts


def _quantity(text: str) -> bytes:
    if text != text.strip():
        raise ValueError(text)
    return _wrap("quantity", parse_quantity(text).nanos)


def _nanos(value: bytes | int) -> int:
    return value * _NANOS if isinstance(value, int) else int(_text(value, "quantity"))


def _is_integer(value: bytes) -> bool:
    return _nanos(value) % _NANOS == 0 and abs(_nanos(value)) < 2**63 * _NANOS


def _as_integer(value: bytes) -> int:
    if not _is_integer(value):
        raise ValueError("not an integer")
    return _nanos(value) // _NANOS


def _semver(text: str) -> bytes:
    match = _SEMVER.fullmatch(text)
    if match is None or any(re.fullmatch(r"0\d+", part) for part in (match[4] or "").split(".")):
        raise ValueError(text)
    return _wrap("semver", text.partition("+")[0])


def _precedence(value: bytes) -> tuple[Any, ...]:
    core, _, pre_release = _text(value, "semver").partition("-")
    parts = [(0, int(p)) if p.isdigit() else (1, p) for p in pre_release.split(".")]
    return (*map(int, core.split(".")), not pre_release, parts)


def _compare(a: bytes, b: bytes) -> int:
    order: Callable[[bytes], Any] = _nanos if bytes(a).startswith(b"quantity:") else _precedence
    return int(order(a) > order(b)) - int(order(a) < order(b))


def _url(text: str) -> bytes:
    if not (urlsplit(text).scheme or text.startswith("/")) or re.search(r"[\x00-\x1f]|^ ", text):
        raise ValueError(text)
    return _wrap("url", text)


def _parts(value: bytes) -> SplitResult:
    return urlsplit(_text(value, "url"))


def _ip(text: str) -> bytes:
    address = ipaddress.ip_address(text)
    if "%" in text or getattr(address, "ipv4_mapped", None):
        raise ValueError(text)
    return str(address).encode()


def _address(value: bytes | str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    return ipaddress.ip_address(bytes(_ip(value) if isinstance(value, str) else value).decode())


def _is_global_unicast(value: bytes) -> bool:
    a = _address(value)
    special = a.is_unspecified or a.is_loopback or a.is_multicast or a.is_link_local
    return not special and str(a) != "255.255.255.255"


def _is_link_local_multicast(value: bytes) -> bool:
    packed = _address(value).packed
    return (
        packed[:3] == b"\xe0\0\0" if len(packed) == 4 else (packed[0], packed[1] & 15) == (255, 2)
    )


def _cidr(text: str) -> bytes:
    address, _, length = text.partition("/")
    if not (_ip(address) and length.isdecimal()):
        raise ValueError(text)
    return str(ipaddress.ip_interface(text)).encode()


def _interface(value: bytes | str) -> Any:
    text = value if isinstance(value, str) else bytes(value).decode()
    return ipaddress.ip_interface(_cidr(text).decode())


def _contains_cidr(value: bytes, other: bytes | str) -> bool:
    outer, inner = _interface(value).network, _interface(other).network
    return bool(outer.version == inner.version and inner.subnet_of(outer))


def _find_all(text: str, pattern: str, most: int = -1) -> list[str]:
    found = [match.group() for match in re2.finditer(pattern, text)]
    return found if most < 0 else found[:most]


def _index(values: list[Any], wanted: Any, *, last: bool = False) -> int:
    found = [index for index, value in enumerate(values) if value == wanted] or [-1]
    return found[-1 if last else 0]


def _complaints(named: bytes, text: str) -> list[list[str]]:
    name = _text(named, "format")
    return [] if _FORMATS[name](text) else [[f"it is not a valid {name}"]]


_FORMATS = FORMATS | {"uri": _accepts(_url)}

OPTIONAL = ("validate", "named")
"""The engine takes no optional from Python, so these give a list of one value or none."""

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "list.isSorted() bool": lambda values: all(a <= b for a, b in pairwise(values)),
    "list.sum() dyn": sum,
    "list.min() dyn": min,
    "list.max() dyn": max,
    "string.find(string) string": lambda text, pattern: [*_find_all(text, pattern, 1), ""][0],
    "string.findAll(string) list": _find_all,
    "string.findAll(string, int) list": _find_all,
    "quantity(string) opaque": _quantity,
    "isQuantity(string) bool": _accepts(_quantity),
    "sign(opaque) int": lambda value: _compare(value, _quantity("0")),
    "opaque.isInteger() bool": _is_integer,
    "opaque.asInteger() int": _as_integer,
    "opaque.asApproximateFloat() double": lambda value: _nanos(value) / _NANOS,
    "opaque.compareTo(opaque) int": _compare,
    "opaque.isGreaterThan(opaque) bool": lambda a, b: _compare(a, b) > 0,
    "opaque.isLessThan(opaque) bool": lambda a, b: _compare(a, b) < 0,
    "semver(string) opaque": _semver,
    "isSemver(string) bool": _accepts(_semver),
    "opaque.major() int": lambda value: _precedence(value)[0],
    "opaque.minor() int": lambda value: _precedence(value)[1],
    "opaque.patch() int": lambda value: _precedence(value)[2],
    "url(string) opaque": _url,
    "isURL(string) bool": _accepts(_url),
    "opaque.getScheme() string": lambda value: _parts(value).scheme,
    "opaque.getHost() string": lambda value: _parts(value).netloc.rpartition("@")[2],
    "opaque.getHostname() string": lambda value: _parts(value).hostname or "",
    "opaque.getPort() string": lambda value: str(_parts(value).port or ""),
    "opaque.getEscapedPath() string": lambda value: quote(_parts(value).path, "/%:@!$&'()*+,;="),
    "opaque.getQuery() map": lambda value: parse_qs(_parts(value).query, keep_blank_values=True),
    "ip(string) opaque": _ip,
    "isIP(string) bool": _accepts(_ip),
    "ip.isCanonical(string) bool": lambda text: str(_address(text)) == text,
    "opaque.family() int": lambda value: _address(value).version,
    "opaque.isUnspecified() bool": lambda value: _address(value).is_unspecified,
    "opaque.isLoopback() bool": lambda value: _address(value).is_loopback,
    "opaque.isLinkLocalUnicast() bool": lambda value: _address(value).is_link_local,
    "opaque.isLinkLocalMulticast() bool": _is_link_local_multicast,
    "opaque.isGlobalUnicast() bool": _is_global_unicast,
    "cidr(string) opaque": _cidr,
    "isCIDR(string) bool": _accepts(_cidr),
    "opaque.ip() opaque": lambda value: str(_interface(value).ip).encode(),
    "opaque.masked() opaque": lambda value: str(_interface(value).network).encode(),
    "opaque.prefixLength() int": lambda value: _interface(value).network.prefixlen,
    "format.named(string) list": lambda name: [_wrap("format", name)] * (name in _FORMATS),
    "opaque.validate(string) list": _complaints,
    **{f"format.{name}() opaque": partial(_wrap, "format", name) for name in _FORMATS},
}
for _kind in ("opaque", "string"):
    FUNCTIONS[f"opaque.containsIP({_kind}) bool"] = lambda c, a: (
        _address(a) in _interface(c).network
    )
    FUNCTIONS[f"opaque.containsCIDR({_kind}) bool"] = _contains_cidr
for _kind in ("opaque", "int"):
    FUNCTIONS[f"opaque.add({_kind}) opaque"] = lambda a, b: _wrap("quantity", _nanos(a) + _nanos(b))
    FUNCTIONS[f"opaque.sub({_kind}) opaque"] = lambda a, b: _wrap("quantity", _nanos(a) - _nanos(b))
for _kind in ("bool", "int", "double", "string"):
    FUNCTIONS[f"list.indexOf({_kind}) int"] = _index
    FUNCTIONS[f"list.lastIndexOf({_kind}) int"] = lambda values, x: _index(values, x, last=True)
