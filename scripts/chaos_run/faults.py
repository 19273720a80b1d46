"""Starting the actors, and doing harm to them and to Redis."""

from __future__ import annotations

import multiprocessing
import os
import random
import signal
import time
from collections import Counter
from itertools import count
from multiprocessing.process import BaseProcess

from local_redis import Watched

from chaos_run.actors import Stage, play
from chaos_run.history import LEASE, Recorder, now
from chaos_run.tampering import DROP_REPLIES, SKEW_CLOCK

ROLES = ["producer"] * 2 + ["worker"] * 4 + ["leader"] * 2 + ["kubelet"]

_TO_ACTORS = ["kill", "kill", "freeze", "freeze", "drop_replies", "drop_replies", "skew_clock"]
_TO_CLIENTS = ["cut_connections", "flush_scripts"]
_TO_REDIS = ["restart_redis", "fail_over", "lose_primary"]
_REDIS_EVERY = 16
_LEADERS_TERM = 3.0


class Havoc:
    """The seed fixes which faults come, to whom and in what order. Their timing is the OS's."""

    def __init__(self, seed: int, stage: Stage, servers: Watched) -> None:
        self.faults: Counter[str] = Counter()
        self._chance, self._stage, self._servers = random.Random(seed), stage, servers
        self._record = Recorder(stage.folder)
        self._names = (f"s{seed}n{n}" for n in count())
        self._frozen: dict[BaseProcess, float] = {}
        # Children inherit this, until their own handlers are in place.
        for number in (DROP_REPLIES, SKEW_CLOCK):
            signal.signal(number, signal.SIG_IGN)
        self._actors = [self._start(role) for role in ROLES]

    def wreak(self, total: int) -> None:
        to_redis = self._chance.sample(_TO_REDIS, len(_TO_REDIS))
        for n in range(1, total + 1):
            self.pass_time(self._chance.uniform(0.1, 0.4))
            if n % _REDIS_EVERY == _REDIS_EVERY // 2:
                fault = to_redis[n // _REDIS_EVERY % len(to_redis)]
            else:
                fault = self._chance.choice(_TO_ACTORS * 2 + _TO_CLIENTS)
            getattr(self, fault)()
            self.faults[fault] += 1

    def pass_time(self, seconds: float) -> None:
        until = now() + seconds
        while now() < until:
            for process in [p for p, thaw_at in self._frozen.items() if thaw_at <= now()]:
                del self._frozen[process]
                _signal(process, signal.SIGCONT)
            time.sleep(0.01)

    def stop(self, *roles: str) -> None:
        for role, process in zip(ROLES, self._actors, strict=True):
            if role in roles:
                process.kill()
                process.join()

    def kill(self) -> None:
        victim = self._victim("producer", "worker", "leader")
        self._strike(self._actors[victim], signal.SIGKILL)
        self._actors[victim].join()
        self._actors[victim] = self._start(ROLES[victim])

    def freeze(self) -> None:
        victim = self._victim("worker", "leader")
        past = _LEADERS_TERM if ROLES[victim] == "leader" else LEASE
        self._frozen[self._actors[victim]] = now() + past + self._chance.uniform(0.1, 0.6)
        self._strike(self._actors[victim], signal.SIGSTOP)

    def drop_replies(self) -> None:
        _signal(self._actors[self._victim(*ROLES)], DROP_REPLIES)

    def skew_clock(self) -> None:
        _signal(self._actors[self._victim("worker", "leader")], SKEW_CLOCK)

    def cut_connections(self) -> None:
        self._servers.primary.client.client_kill_filter(_type="normal", skipme=True)

    def flush_scripts(self) -> None:
        self._servers.primary.client.script_flush()

    def restart_redis(self) -> None:
        primary = self._servers.primary
        primary.kill()
        self.pass_time(self._chance.uniform(0, 0.5))
        primary.start()
        self._servers.wait_until_whole()

    def fail_over(self) -> None:
        self._servers.fail_over()
        self._servers.wait_until_whole()

    def lose_primary(self) -> None:
        """It comes back only once the Sentinel has replaced it."""
        primary = self._servers.primary
        primary.kill()
        self._servers.wait_until_replaced(primary)
        primary.start()
        self._servers.wait_until_whole()

    def _strike(self, process: BaseProcess, number: int) -> None:
        began = now()
        _signal(process, number)
        self._record("struck", pid=process.pid, began=began)

    def _victim(self, *roles: str) -> int:
        return self._chance.choice([n for n, role in enumerate(ROLES) if role in roles])

    def _start(self, role: str) -> BaseProcess:
        # A fork starts at once, so the dead are replaced before the next fault.
        arguments = self._stage, role, next(self._names)
        process = multiprocessing.get_context("fork").Process(target=play, args=arguments)
        process.start()
        return process


def _signal(process: BaseProcess, number: int) -> None:
    if process.pid is not None and process.is_alive():
        os.kill(process.pid, number)
