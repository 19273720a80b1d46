"""What ``distq worker`` and ``distq leader`` are made of, and how they start and stop."""

from __future__ import annotations

import faulthandler
import logging
import math
import re
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from fnmatch import fnmatchcase

from distq.bridges.registry import open_partition
from distq.errors import DistqError, InputError
from distq.redis.executor import options_of
from distq.redis.keyspace import Client
from distq.redis.outage import FAILURES
from distq.scheduler.replica import Config, Replica, Service
from distq.scheduler.spreading import hand_over_some
from distq.store.backlog import read_backlog
from distq.store.memory import collect_seldom

log = logging.getLogger("distq")

_SUPERVISE_EVERY = 0.05
_LOOK_AROUND_EVERY = 3.0  # Long enough for the others to have said what they lead.
_LONGEST_SILENCE = 5.0
"""Of Redis, while it stops. Each of its last calls could otherwise wait for its own time-out."""
_PATTERN = re.compile(r"[*?]")


class Process:
    def __init__(self, client: Client, partitions: Sequence[str], config: Config) -> None:
        """A partition's name with * or ? is also a pattern, for those that exist or come later."""
        self._client, self._config = client, config
        self._patterns = list(filter(_PATTERN.search, partitions))
        names = [name for name in dict.fromkeys(partitions) if name not in self._patterns]
        self._has_several = bool(self._patterns) or len(names) > 1
        if self._has_several and config.services:
            raise InputError("a process that follows an API server takes one partition")
        # A wrong address or password is an error now; an outage later is not.
        for name in names or partitions[:1]:
            read_backlog(open_partition(client, name))
        collect_seldom()
        self._stopping, self._signalled_at = threading.Event(), math.inf
        self.replicas: list[Replica] = []
        self._on_replica: Callable[[Replica], None] = lambda replica: None
        self._probes = self._make_probes()
        for name in names:
            self._add(name)

    def run(self) -> None:
        """Work until SIGTERM or SIGINT. This thread only supervises, so it can always exit."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)
        with ExitStack() as stack:
            if self._probes is not None:
                self._probes.start()
                stack.callback(self._probes.stop)
            if self._has_several:
                threading.Thread(target=self._look_around, name="distq-spread", daemon=True).start()
            extend = stack.enter_context(_interpreter_deadline(2 * self._config.stall_timeout))
            while self._supervise():
                extend()
                time.sleep(_SUPERVISE_EVERY)
        for replica in self.replicas:
            if replica.error is not None:
                raise replica.error

    def _supervise(self) -> bool:
        """Returns whether it goes on."""
        if any(replica.error for replica in self.replicas) and not self._stopping.is_set():
            self._stop()
        if not self._stopping.is_set():
            for replica in self.replicas:
                if replica.thread.ident is None:
                    replica.thread.start()
            return True
        running = [replica for replica in self.replicas if replica.thread.is_alive()]
        if running and all(replica.watchdog.has_passed_on for replica in running):
            raise DistqError(f"stopped while stalled on {running[0].watchdog.stall}")
        heard_at = max(self._signalled_at, options_of(self._client).answered_at)
        if running and time.monotonic() - heard_at > _LONGEST_SILENCE:
            log.warning("stopped without Redis, which does not answer: leases will lapse")
            return False
        for replica in running:
            replica.stop()  # The replica may have started just as the signal came.
        return bool(running)

    def _add(self, name: str) -> None:
        replica = Replica(open_partition(self._client, name), self._config, self._leads)
        self._on_replica(replica)
        self.replicas = [*self.replicas, replica]

    def _leads(self) -> int | None:
        return sum(replica.leading for replica in self.replicas) if self._has_several else None

    def _look_around(self) -> None:
        from distq.visibility.answers import Reused
        from distq.visibility.catalog import read_catalog

        catalog, pause = Reused(lambda: read_catalog(self._client)), 0.0
        while not self._stopping.wait(pause):
            pause = _LOOK_AROUND_EVERY
            with suppress(*FAILURES, DistqError):  # The workers report an outage.
                if self._patterns:
                    found = {*catalog().partitions} - {*catalog().shadows}
                    for name in sorted(found - {replica.name for replica in self.replicas}):
                        if any(fnmatchcase(name, p.replace("[", "[[]")) for p in self._patterns):
                            self._add(name)
                hand_over_some(self.replicas)

    def _on_signal(self, number: int, frame: object) -> None:
        for either in (signal.SIGTERM, signal.SIGINT):
            signal.signal(either, signal.SIG_DFL)  # A second signal ends the process at once.
        self._stop()

    def _stop(self) -> None:
        self._signalled_at = time.monotonic()
        self._stopping.set()
        for replica in self.replicas:
            replica.stop()

    def _make_probes(self) -> Service | None:
        if (port := self._config.metrics_port) is None:
            return None
        from distq.scheduler.metrics import Metrics
        from distq.scheduler.probes import Probes

        metrics = Metrics(names_partitions=self._has_several)
        self._on_replica = metrics.add
        return Probes(self._config.metrics_address, port, self._client, metrics)


@contextmanager
def _interpreter_deadline(cpu_seconds: float) -> Iterator[Callable[[], object]]:
    """Yields a function that must be called before the process has used that much more CPU.

    A call such as a runaway regular expression lets no other thread run, not even the watchdog. The
    kernel then ends the process, after a dump of its stacks. A frozen process uses no CPU.
    """
    if sys.platform == "win32":
        yield lambda: None
        return
    faulthandler.register(signal.SIGVTALRM, file=2, chain=True)
    try:
        yield lambda: signal.setitimer(signal.ITIMER_VIRTUAL, cpu_seconds)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        faulthandler.unregister(signal.SIGVTALRM)
