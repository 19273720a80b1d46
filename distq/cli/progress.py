"""A progress bar on a terminal, and nothing when piped."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

_QUIET_FOR = 0.5
_EVERY = 0.1
_WIDTH = 30


@contextmanager
def progress() -> Iterator[Callable[[str, int, int], None]]:
    """Yields ``report(label, done, total)``. Quick work shows nothing, and the bar is erased."""
    next_draw, drawn = time.monotonic() + _QUIET_FOR, False

    def report(label: str, done: int, total: int) -> None:
        nonlocal next_draw, drawn
        if total and time.monotonic() >= next_draw and sys.stderr.isatty():
            bar = ("#" * (_WIDTH * min(done, total) // total)).ljust(_WIDTH, ".")
            click.echo(
                f"\r{label} [{bar}] {min(done, total):,}/{total:,}\x1b[K", nl=False, err=True
            )
            next_draw, drawn = time.monotonic() + _EVERY, True

    try:
        yield report
    finally:
        if drawn:
            click.echo("\r\x1b[K", nl=False, err=True)
