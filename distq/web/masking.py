"""Leaving out the passwords of URLs that an error or a job's arguments quote."""

from __future__ import annotations

import re

import msgspec

_PASSWORD = re.compile(r'(://[^\s/:"\\]{0,256}:)[^\s/"\\]{1,1024}(?=@)')
_PASSWORD_OPTION = re.compile(r'([?&]\w{0,32}password=)[^\s&"\'\\]+', re.IGNORECASE)
_PROSE = frozenset(
    (
        *("error", "errorLine", "description", "reason", "noForecast"),
        *("message", "sentence", "text", "advice", "problem", "wakesOn", "warning", "warnings"),
    )
)
"""The fields that are only read. Keys, labels and names are also sent back, and must stay exact."""


def masked(text: str) -> str:
    return _PASSWORD_OPTION.sub(r"\1***", _PASSWORD.sub(r"\1***", text))


def masked_json(answer: object) -> bytes:
    """Encode an answer, with no password in its prose."""
    body = msgspec.json.encode(answer)
    if masked(text := body.decode()) == text:
        return body
    return msgspec.json.encode(_with_masked_prose(msgspec.json.decode(body), is_prose=False))


def _with_masked_prose(value: object, *, is_prose: bool) -> object:
    match value:
        case str() if is_prose:
            return masked(value)
        case list():
            return [_with_masked_prose(item, is_prose=is_prose) for item in value]
        case dict():
            return {
                name: own if name == "labels" else _with_masked_prose(own, is_prose=name in _PROSE)
                for name, own in value.items()
            }
    return value
