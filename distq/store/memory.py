"""The process's memory, of which a large snapshot is nearly all."""

import ctypes
import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_SELDOM = 50_000, 20, 20
_IN_ONE_CALL = 1_000_000, 20, 20  # Nobody waits on a pause here, and less is walked before it dies.


def trim_memory() -> None:
    gc.collect()
    with suppress(OSError, AttributeError, TypeError):  # Only glibc has this, or needs it.
        ctypes.CDLL(None).malloc_trim(0)


def collect_seldom() -> None:
    """For a process that is distq's own. A snapshot is many objects that live long and form no
    cycles, and by default the collector keeps walking through them.
    """
    gc.set_threshold(*_SELDOM)


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """The same for one large call, unless the process collects even less often already."""
    before = gc.get_threshold()
    if not 0 < before[0] < _IN_ONE_CALL[0]:
        yield
        return
    gc.set_threshold(*_IN_ONE_CALL)
    try:
        yield
    finally:
        gc.set_threshold(*before)
