"""What ``distq worker`` and ``distq leader`` are made of, and how they start and stop."""

from __future__ import annotations

import faulthandler
import logging
import math
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from distq.bridges.kubernetes.intake import Options
from distq.bridges.registry import BRIDGES
from distq.errors import DistqError
from distq.redis.executor import options_of
from distq.redis.keyspace import Keyspace
from distq.scheduler.leader import Leader
from distq.scheduler.presence import Presence
from distq.scheduler.watchdog import Watchdog
from distq.scheduler.worker import Worker
from distq.store.backlog import read_backlog
from distq.store.informer import Informer
from distq.store.memory import collect_seldom

if TYPE_CHECKING:
    from distq.bridges.kubernetes.controller import Controller

log = logging.getLogger("distq")

_SUPERVISE_EVERY = 0.25
_LONGEST_SILENCE = 5.0
"""Of Redis, while it stops. Each of its last calls could otherwise wait for its own time-out."""


@dataclass(frozen=True, kw_only=True)
class Config:
    works: bool
    leads: bool
    lease: float = 30
    stall_timeout: float
    metrics_address: str
    metrics_port: int | None
    kubernetes: Options | None = None


class Service(Protocol):
    def start(self) -> None: ...

    def stop(self) -> None: ...


class Process:
    def __init__(self, space: Keyspace, config: Config) -> None:
        read_backlog(space)  # A wrong address or password is an error now; an outage later is not.
        collect_seldom()
        informer = Informer(space.fail_fast(), warns=True)
        self._config, self._name = config, space.name
        self._stopping, self._signalled_at = threading.Event(), math.inf
        self._client_options = options_of(space.client)
        self._worker = Worker(informer, BRIDGES, lease=config.lease) if config.works else None
        leader = Leader(informer) if config.leads else None
        hub = config.kubernetes
        controller = None if hub is None else _controller(informer, hub, config.lease)
        parts = [part for part in (leader, self._worker, controller) if part is not None]
        self._watchdog = Watchdog(informer, parts, config.stall_timeout)

        # They stop in reverse order, so the watchdog covers the others' last steps.
        services: list[Service | None] = [
            self._watchdog,
            Presence(informer.space, self._describe),
            leader,
            self._probes(informer, leader),
            controller,
        ]
        self._services = [service for service in services if service is not None]

    def run(self) -> None:
        """Work until SIGTERM or SIGINT. This thread only supervises, so it can always exit."""
        errors: list[BaseException] = []
        client = self._client_options

        def work() -> None:
            try:
                self._work()
            except BaseException as error:
                errors.append(error)

        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)
        log.info("working on %r" if self._worker else "standing for leader of %r", self._name)
        (thread := threading.Thread(target=work, name="distq-main", daemon=True)).start()
        with _interpreter_deadline(2 * self._config.stall_timeout) as extend_deadline:
            while thread.is_alive():
                if self._stopping.is_set() and self._watchdog.has_passed_on:
                    raise DistqError(f"stopped while stalled on {self._watchdog.stall}")
                if (
                    time.monotonic() - max(self._signalled_at, client.answered_at)
                    > _LONGEST_SILENCE
                ):
                    log.warning("stopped without Redis, which does not answer: leases will lapse")
                    return
                extend_deadline()
                thread.join(_SUPERVISE_EVERY)
        if errors:
            raise errors[0]

    def _work(self) -> None:
        with ExitStack() as stack:
            for service in self._services:
                service.start()
                stack.callback(service.stop)
            if self._worker is None:
                self._stopping.wait()
            else:
                self._worker.run()
        if self._worker is not None:
            log.info("stopped after %d cycles", self._worker.cycles)

    def _on_signal(self, number: int, frame: object) -> None:
        for either in (signal.SIGTERM, signal.SIGINT):
            signal.signal(either, signal.SIG_DFL)  # A second signal ends the process at once.
        self._signalled_at = time.monotonic()
        self._stopping.set()
        if self._worker is not None:
            self._worker.stop()

    def _describe(self) -> dict[str, Any]:
        worker = self._worker
        fields: dict[str, Any] = {
            "role": "worker" if worker else "leader",
            "cycles": worker.cycles if worker else 0,
        }
        if worker and worker.turns:
            fields["turns"] = worker.turns
        return fields | {"stalled": True} if self._watchdog.stall else fields

    def _probes(self, informer: Informer, leader: Leader | None) -> Service | None:
        if (port := self._config.metrics_port) is None:
            return None
        from distq.scheduler.metrics import Metrics
        from distq.scheduler.probes import Probes

        metrics = Metrics(informer, self._worker, leader, self._watchdog)
        address, loads = self._config.metrics_address, self._worker is not None
        return Probes(address, port, informer, metrics, self._watchdog, loads=loads)


def _controller(informer: Informer, options: Options, lease: float) -> Controller:
    try:
        from distq.bridges.kubernetes.controller import Controller
    except ImportError:
        raise DistqError("this needs the extra `kubernetes`: install distq[kubernetes]") from None
    return Controller(informer, options, lease=lease)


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
