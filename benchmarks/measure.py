"""What the benchmarks share."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from distq.redis.executor import options_of


def require(condition: object, what: str) -> None:
    """A fast wrong answer is no result."""
    if not condition:
        raise SystemExit(f"There is no result, as this does not hold: {what}.")


def empty(client: Any) -> None:
    """Flush the server. The client forgets its limits too, or else it would hold all new work."""
    client.flushall()
    for known in options_of(client).known.values():
        known.has_limits = False


def spread(values: Sequence[float], digits: int = 0) -> str:
    """The median, and the range."""
    low, middle, high = (f"{pick(values):,.{digits}f}" for pick in (min, statistics.median, max))
    return f"{middle} ({low} to {high})"


def percentile(values: Sequence[float], rank: int) -> float:
    return statistics.quantiles(values, n=100, method="inclusive")[rank - 1]


@contextmanager
def running(*command: str, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """A Python module's process."""
    options |= {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-m", *command], **options) as process:
        try:
            yield process
        finally:
            process.kill()


def resident_mb(pid: int | str = "self", *, peak: bool = False) -> float:
    """Needs Linux."""
    fields = Path(f"/proc/{pid}/status").read_text().split()
    return int(fields[fields.index("VmHWM:" if peak else "VmRSS:") + 1]) * 1024 / 1e6


def process_cpu(pid: int) -> float:
    """Seconds, in all its threads. Needs Linux."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def redis_mb(client: Any) -> float:
    return float(client.info("memory")["used_memory"] / 1e6)


def redis_cpu(client: Any) -> float:
    cpu = client.info("cpu")
    return float(cpu["used_cpu_user"] + cpu["used_cpu_sys"])


def longest_script_ms(client: Any) -> float:
    """By the slow log, which starts at 10 ms, so 0 means less than that. Reading it empties it."""
    entries = client.execute_command("SLOWLOG", "GET", -1)
    client.slowlog_reset()
    return float(
        max((e[2] for e in entries if e[3][0].startswith((b"EVAL", b"FCALL"))), default=0) / 1000
    )


def yardstick() -> float:
    """CPU seconds for the fixed piece of work by which rates are carried between machines."""
    times = []
    for _ in range(7):
        start = time.process_time()
        table: dict[str, int] = {}
        for i in range(400_000):
            key = f"cluster-{i % 5000}"
            table[key] = table.get(key, 0) + i
        times.append(time.process_time() - start)
    return min(times)
