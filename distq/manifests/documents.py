"""The documents of a YAML or JSON file."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from typing import Any

from distq.manifests.kubectl_yaml import read_yaml

_NOT_SPACE = re.compile(r"\S")


def text_of(data: bytes, errors: str = "strict") -> str:
    return data.decode(json.detect_encoding(data), errors)


def documents(data: bytes) -> Iterable[Any]:
    """JSON is nearly always YAML too, but is read many times faster as JSON. Raises ValueError."""
    text, decoder, found = text_of(data), json.JSONDecoder(), []
    position = _skip_space(text, 0)
    try:
        while text.startswith(("{", "["), position):  # jq prints one value after another.
            document, end = decoder.raw_decode(text, position)
            found.append(document)
            position = _skip_space(text, end)
    except json.JSONDecodeError:
        pass
    return found if position == len(text) else read_yaml(text)


def _skip_space(text: str, position: int) -> int:
    match = _NOT_SPACE.search(text, position)
    return match.start() if match else len(text)
