"""Notes say what distq has skipped or assumed. Unlike warnings, they point to no mistake."""

from __future__ import annotations

import logging

from distq.text import printable

log = logging.getLogger("distq")


def note(text: str) -> None:
    log.warning("%s", printable(text), extra={"is_note": True})


def warn(text: str) -> None:
    log.warning("%s", printable(text))
