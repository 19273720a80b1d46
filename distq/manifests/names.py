"""Names for objects that have only a ``generateName``, or that are made from others."""

from __future__ import annotations

import hashlib
from typing import Any

LONGEST_NAME = 253


def generate_name(body: dict[str, Any]) -> str | None:
    """The prefix, if it has that and no name."""
    metadata = body.get("metadata")
    if not isinstance(metadata, dict) or metadata.get("name"):
        return None
    return prefix if isinstance(prefix := metadata.get("generateName"), str) and prefix else None


def with_suffix(name: str, suffix: str) -> str:
    """Names that have to be cut stay distinct."""
    if len(name) + len(suffix) > LONGEST_NAME:
        digest = hashlib.blake2b(name.encode(), digest_size=5).hexdigest()
        name = name[: LONGEST_NAME - len(suffix) - len(digest)] + digest
    return name + suffix
