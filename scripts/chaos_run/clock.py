"""A wall clock for Redis servers that the run can move."""

from __future__ import annotations

import ctypes
import mmap
import shutil
import subprocess
import sys
from pathlib import Path

from chaos_run.history import Recorder, now

IS_MOVABLE = sys.platform == "linux" and shutil.which("cc") is not None


class RedisClock:
    def __init__(self, folder: Path) -> None:
        library, file = folder / "clock.so", folder / "clock-offset"
        source = Path(__file__).with_suffix(".c")
        subprocess.run(["cc", "-O", "-shared", "-fPIC", "-o", library, source], check=True)
        file.write_bytes(bytes(8))
        with file.open("r+b") as opened:
            self._offset = ctypes.c_int64.from_buffer(mmap.mmap(opened.fileno(), 8))
        self.environment = {"LD_PRELOAD": str(library), "CLOCK_OFFSET": str(file)}
        self._record = Recorder(folder)

    def jump(self, seconds: float) -> None:
        began = now()
        self._offset.value += int(seconds * 1e6)
        self._record("clock_jumped", began=began, seconds=seconds)
