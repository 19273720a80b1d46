"""Harm to the actors' processes, and to their links."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from chaos_run.actors import batch, celery, jobs, permits, pods, queues, shifts, workers, workloads
from chaos_run.actors.base import Role
from chaos_run.faults import Faults
from chaos_run.history import now
from chaos_run.network import Link, Network
from chaos_run.tampering import DROP_REPLIES, SKEW_CLOCK

_PAST_A_LEADERS_TERM = 3.2
_OBSERVERS = workloads.kubelet, pods.node, batch.node
_WITHOUT_REDIS = pods.node, pods.pod_creator, batch.node, batch.job_creator
_HOLDERS = (
    *(workers.worker, queues.consumer, queues.asyncio_consumer, queues.timekeeper),
    *(permits.caller, permits.asyncio_caller),
)


class _ToActors(Faults):
    def _positions(self, is_wanted: Callable[[Role], bool]) -> list[int]:
        return [n for n, role in enumerate(self.processes.roles) if is_wanted(role)]

    def _victim(self, is_wanted: Callable[[Role], bool]) -> int:
        return self.chance.choice(self._positions(is_wanted))


class ToProcesses(_ToActors):
    def weights(self) -> dict[str, int]:
        return {"kill": 16, "freeze": 14, "drop_replies": 14, "skew_clock": 6}

    def kill(self) -> None:
        spared = *_OBSERVERS, jobs.rq_worker, celery.worker
        self.processes.kill(self._victim(lambda role: role not in spared))

    def freeze(self) -> None:
        victim = self._victim(lambda role: role in _HOLDERS)
        lease = self.processes.stage.stall_seconds(self.chance)
        past = self.chance.choice([lease, lease, lease, _PAST_A_LEADERS_TERM])
        self.processes.freeze(victim, past + self.chance.uniform(0.1, 0.6))

    def drop_replies(self) -> None:
        unaffected = *_WITHOUT_REDIS, jobs.rq_worker, celery.worker
        self.processes.signal(self._victim(lambda role: role not in unaffected), DROP_REPLIES)

    def skew_clock(self) -> None:
        self.processes.signal(self._victim(lambda role: role in _HOLDERS), SKEW_CLOCK)


@dataclass
class ToLinks(_ToActors):
    network: Network

    def weights(self) -> dict[str, int]:
        return {"partition": 8, "one_way_loss": 10, "slow_link": 10}

    def partition(self) -> None:
        until = self._a_while()
        for link in self.chance.sample(self._links(), self.chance.randint(1, 3)):
            link.cut_until = until

    def one_way_loss(self) -> None:
        way = self.chance.choice(["loses_requests_until", "loses_replies_until"])
        setattr(self.chance.choice(self._links()), way, self._a_while())

    def slow_link(self) -> None:
        link = self.chance.choice(self._links())
        link.slow_until, link.lag = self._a_while(), self.chance.uniform(0.02, 0.3)

    def _links(self) -> list[Link]:
        return [self.network.links[n] for n in self._positions(lambda r: r not in _WITHOUT_REDIS)]

    def _a_while(self) -> float:
        """It may outlast a lease, and a socket's time-out."""
        return now() + self.chance.uniform(0.2, 1.5)


@dataclass
class ToRq(_ToActors):
    folder: Path

    def weights(self) -> dict[str, int]:
        return {"kill_rq_worker": 5, "kill_work_horse": 4, "kill_rq_worker_and_horse": 2}

    def kill_rq_worker(self) -> None:
        self.processes.kill(
            self._victim(lambda role: role in (jobs.rq_worker, shifts.shift_worker))
        )

    def kill_work_horse(self) -> None:
        (self.folder / "kill_work_horse").touch()

    def kill_rq_worker_and_horse(self) -> None:
        (self.folder / "kill_rq_worker_and_horse").touch()


class ToShifts(ToRq):
    def weights(self) -> dict[str, int]:
        return super().weights() | {"stop_rq_worker": 8, "deploy": 1, jobs.KILL_AT_TAKING: 2}

    def stop_rq_worker(self) -> None:
        self.processes.ask_to_stop(self._victim(lambda role: role is shifts.shift_worker))

    def deploy(self) -> None:
        for position in self._positions(lambda role: role is shifts.shift_worker):
            self.processes.ask_to_stop(position)

    def kill_rq_worker_as_it_takes_a_job(self) -> None:
        (self.folder / jobs.KILL_AT_TAKING).touch()


@dataclass
class ToCelery(_ToActors):
    folder: Path

    def weights(self) -> dict[str, int]:
        harsh = {"kill_celery_worker": 4, jobs.KILL_CHILD: 8}
        return harsh | {"stop_celery_worker": 4, "freeze_celery_worker": 6}

    def kill_celery_worker(self) -> None:
        self.processes.kill(self._worker())

    def stop_celery_worker(self) -> None:
        self.processes.ask_to_stop(self._worker())

    def freeze_celery_worker(self) -> None:
        self.processes.freeze(self._worker(), self.chance.uniform(0.3, 3))

    def kill_celery_child(self) -> None:
        (self.folder / jobs.KILL_CHILD).touch()

    def _worker(self) -> int:
        return self._victim(lambda role: role is celery.worker)
