"""The actors' processes. One that ends is started again, as a supervisor would."""

from __future__ import annotations

import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import count
from multiprocessing.process import BaseProcess

from local_redis import Host

from chaos_run.actors.base import Role, play
from chaos_run.history import Recorder, now
from chaos_run.stage import Stage
from chaos_run.tampering import DROP_REPLIES, SKEW_CLOCK

_LOOK_EVERY = 0.02
_RESTART_AFTER = 0.3


class Processes:
    """Each has a position, which is also that of its host and of its route through the proxy."""

    def __init__(
        self,
        seed: int,
        stage: Stage,
        roles: Sequence[Role],
        hosts: Sequence[Host],
        routes: Sequence[Mapping[int, int]],
    ) -> None:
        self.roles, self.hosts, self.stage, self._routes = list(roles), hosts, stage, routes
        self._record = Recorder(stage.folder)
        self._names = (f"s{seed}n{n}" for n in count())
        self._due: dict[object, tuple[float, Callable[[], None]]] = {}
        self._asked_to_stop: set[BaseProcess] = set()
        self._started_at: dict[int, float] = {}
        # Children inherit this, until their own handlers are in place.
        for number in (DROP_REPLIES, SKEW_CLOCK):
            signal.signal(number, signal.SIG_IGN)
        self._running = {position: self._start(position) for position in range(len(roles))}

    def pass_time(self, seconds: float) -> None:
        until = now() + seconds
        while now() < until:
            for name in [name for name, (at, _) in self._due.items() if at <= now()]:
                self._due.pop(name)[1]()
            for position, process in self._running.items():
                if not process.is_alive() and self._started_at[position] + _RESTART_AFTER < now():
                    self._record("exited", pid=process.pid, code=process.exitcode)
                    self._running[position] = self._start(position)
            time.sleep(_LOOK_EVERY)

    def later(self, seconds: float, action: Callable[[], None], name: object = None) -> None:
        """An action replaces any that is due under the same name."""
        self._due[name or action] = now() + seconds, action

    def stop(self, *roles: Role) -> None:
        for position in [n for n in self._running if self.roles[n] in roles]:
            process = self._running.pop(position)
            process.kill()
            process.join()

    def signal(self, position: int, number: int) -> None:
        _signal(self._running[position], number)

    def kill(self, position: int) -> None:
        self._strike(position, signal.SIGKILL)

    def ask_to_stop(self, position: int) -> None:
        """Only once, as an RQ worker that is asked again kills its job."""
        if self._running[position] not in self._asked_to_stop:
            self._asked_to_stop.add(self._running[position])
            self._strike(position, signal.SIGTERM)

    def freeze(self, position: int, seconds: float) -> None:
        process = self._running[position]
        self.later(seconds, partial(_signal, process, signal.SIGCONT), process)
        self._strike(position, signal.SIGSTOP)

    def _strike(self, position: int, number: int) -> None:
        began = now()
        self.signal(position, number)
        self._record("struck", pid=self._running[position].pid, began=began, signal=number)

    def _start(self, position: int) -> BaseProcess:
        role, route = self.roles[position], self._routes[position]
        # A fork starts at once, so the dead are replaced before the next fault.
        arguments = role, self.stage, next(self._names), route
        process = multiprocessing.get_context("fork").Process(target=play, args=arguments)
        with self.hosts[position].entered():
            process.start()
        self._started_at[position] = now()
        self._record("spawned", pid=process.pid, host=self.hosts[position].address)
        return process


def _signal(process: BaseProcess, number: int) -> None:
    if process.pid is not None and process.is_alive():
        os.kill(process.pid, number)
