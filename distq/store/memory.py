"""Give memory back to the system."""

import ctypes
import gc
from contextlib import suppress


def release_memory() -> None:
    gc.collect()
    with suppress(OSError, AttributeError, TypeError):  # Only glibc has this, or needs it.
        ctypes.CDLL(None).malloc_trim(0)
