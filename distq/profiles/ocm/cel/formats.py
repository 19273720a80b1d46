"""The named formats of Kubernetes' CEL library."""

from __future__ import annotations

import re
from collections.abc import Callable
from datetime import date

from distq.model.selector import DNS_LABEL, is_label_key, is_label_value

_HEX = "-?".join(f"[0-9a-fA-F]{{{digits}}}" for digits in (8, 4, 4, 4, 12))
_BASE64 = r"(?=.)([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?"
_TIME = r"[Tt]([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d+)?([Zz]|[+-]\d\d:\d\d)"

Format = Callable[[str], bool]


def _like(pattern: str, longest: float = float("inf")) -> Format:
    return lambda text: len(text) <= longest and bool(re.fullmatch(pattern, text, re.ASCII))


def _is_date(text: str) -> bool:
    try:
        return date.fromisoformat(text).isoformat() == text
    except ValueError:
        return False


def _as_prefix(whole: Format) -> Format:
    """More will follow it, so it may end in a dash."""
    return lambda text: whole(re.sub(".-$", "a", text))


_NAMES = {
    "dns1123Label": _like(DNS_LABEL, 63),
    "dns1123Subdomain": _like(rf"{DNS_LABEL}(\.{DNS_LABEL})*", 253),
    "dns1035Label": _like(f"(?=[a-z]){DNS_LABEL}", 63),
}
FORMATS: dict[str, Format] = {
    **_NAMES,
    **{f"{name}Prefix": _as_prefix(whole) for name, whole in _NAMES.items()},
    "qualifiedName": is_label_key,
    "labelValue": is_label_value,
    "uuid": _like(_HEX),
    "byte": _like(_BASE64),
    "date": _is_date,
    "datetime": lambda text: _is_date(text[:10]) and _like(_TIME)(text[10:]),
}
