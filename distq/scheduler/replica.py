"""All that one process does for one partition."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Protocol

from distq.bridges.interface import ServiceFactory
from distq.bridges.registry import BRIDGES
from distq.heartbeat import working_for
from distq.redis.keyspace import Keyspace
from distq.scheduler.guard import Guard, Restore
from distq.scheduler.leader import Leader
from distq.scheduler.presence import Presence
from distq.scheduler.watchdog import Watchdog
from distq.scheduler.worker import Worker
from distq.store.informer import Informer

log = logging.getLogger("distq")


@dataclass(frozen=True, kw_only=True)
class Config:
    works: bool
    leads: bool
    lease: float = 30
    stall_timeout: float = 20
    metrics_address: str
    metrics_port: int | None
    services: Sequence[ServiceFactory] = ()
    """What bridges run beside the worker: see ``Bridge.services``."""
    restore: Restore | None = None
    """Applies the limits, at the start and whenever Redis has lost them."""


class Service(Protocol):
    def start(self) -> None: ...

    def stop(self) -> None: ...


class Replica:
    def __init__(self, space: Keyspace, config: Config, leads: Callable[[], int | None]) -> None:
        """``leads`` says how many partitions the process leads, if it serves several."""
        lease = config.lease
        self.informer = informer = Informer(
            space.fail_fast(), warns=True, needs_all=bool(config.services)
        )
        self.name, self._leads = space.name, leads
        self.worker = Worker(informer, BRIDGES, lease=lease) if config.works else None
        self.workers, self.leader = [self.worker] if self.worker else [], None
        if config.leads:
            self.workers.append(Worker(informer, BRIDGES, lease=lease, only_control_keys=True))
            self.leader = Leader(informer, self.workers[-1])
        of_bridges = [make(informer, lease) for make in config.services]
        parts = [part for part in (self.leader, self.worker, *of_bridges) if part is not None]
        self.watchdog = Watchdog(informer, parts, config.stall_timeout)
        # Services stop in reverse order, so the watchdog covers the others' last steps.
        services: list[Service | None] = [
            self.watchdog,
            Guard(informer.space, config.restore),
            Presence(informer.space, self._describe),
            self.leader,
            *of_bridges,
        ]
        self._services = [service for service in services if service is not None]
        self._stopping = threading.Event()
        self.error: BaseException | None = None
        self.thread = threading.Thread(target=self._run, name="distq-main", daemon=True)

    @property
    def leading(self) -> bool:
        return self.leader is not None and self.leader.leading

    def stop(self) -> None:
        """Safe in a signal handler. Its thread ends soon after."""
        self._stopping.set()
        if self.worker is not None:
            self.worker.stop()

    def _run(self) -> None:
        log.info("working on %r" if self.worker else "standing for leader of %r", self.name)
        try:
            with working_for(self.name), ExitStack() as stack:
                for service in self._services:
                    service.start()
                    stack.callback(service.stop)
                if self.worker is None:
                    self._stopping.wait()
                else:
                    self.worker.run()
        except BaseException as error:
            self.error = error
        else:
            if self.worker is not None:
                log.info("stopped after %d cycles", self.worker.cycles)

    def _describe(self) -> dict[str, Any]:
        worker, leads = self.worker, self._leads()
        fields: dict[str, Any] = {
            "role": "worker" if worker else "leader",
            "cycles": sum(each.cycles for each in self.workers),
        }
        if turns := next((each.turns for each in self.workers if each.turns), None):
            fields["turns"] = turns
        if self.leader and self.leader.elector.candidate and leads is not None:
            fields |= {"candidate": self.leader.elector.candidate, "leads": leads}
        return fields | {"stalled": True} if self.watchdog.stall else fields
