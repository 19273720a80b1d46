"""The process's memory, of which a large snapshot is nearly all."""

import ctypes
import gc
from contextlib import suppress


def trim_memory() -> None:
    gc.collect()
    with suppress(OSError, AttributeError, TypeError):  # Only glibc has this, or needs it.
        ctypes.CDLL(None).malloc_trim(0)


def collect_seldom() -> None:
    """For a process that is distq's own. A snapshot is many objects that live long and form no
    cycles, and by default the collector keeps walking through them.
    """
    gc.set_threshold(50_000, 20, 20)
