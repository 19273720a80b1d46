"""Which RQ job really started next, and whether a worker was left with none.

A worker says when it looks for a job and when it has taken one, and a job says that it runs.
"""

from __future__ import annotations

from bisect import bisect
from collections.abc import Iterator
from typing import NamedTuple

from chaos_run.checks.facts import NEVER, runs, workloads
from chaos_run.history import Event, History
from chaos_run.limits import PULSE

_SETTLES_WITHIN = 1.5
"""A job may be on RQ's queue for a worker that has gone, or has taken another, or because the queue
had no worker. The leader counts the workers every half second, and may need two counts to take it
back. The third half second is for the leader's own delays, and for the worker to get to its next.
"""


class _Job(NamedTuple):
    key: str
    queue: str
    tenant: str
    priority: int
    rate: str | None


class _Span(NamedTuple):
    """Of a worker's life, of the part of that since its first look for a job, or of one look."""

    queues: list[str]
    start: float
    end: float


class _Start(NamedTuple):
    job: _Job
    at: float


class _Wait(NamedTuple):
    job: _Job
    start: float
    end: float
    certain_until: float
    """When the worker that took it began to look. It may have had it for a while before it said."""
    may_be_lost: bool


class _Timeline:
    """The history while the pulse lasted, in seconds that pass only as fast as the pulse did."""

    def __init__(self, history: History) -> None:
        self._history, self._pulses = history, [each["at"] for each in history["pulse"]]
        self._asked = {key: job for key, job in workloads(history).items() if "tenant" in job}
        self._jobs = {
            key: _Job(key, job["queue"], job["tenant"], job["priority"], job["rate"])
            for key, job in self._asked.items()
        }
        self._note_workers()
        self._all_waits = self._waits()
        self.waits = [wait for wait in self._all_waits if not wait.may_be_lost]
        self.starts = [
            _Start(self._jobs[run.key], self._time(run.taken_at))
            for run in sorted(runs(history), key=lambda run: run.taken_at)
            if run.key in self._jobs and self._time(run.taken_at) < self._time(NEVER)
        ]

    def passed_by(self, start: _Start) -> Iterator[tuple[_Wait, list[list[str]]]]:
        """The jobs that could have started in its place, each with the lists of queues that the
        workers had for whom it may have been released. Nobody knows which of them it was.
        """
        job, since = start.job, start.at - _SETTLES_WITHIN
        lives = [w for w in self._lives if job.queue in w.queues and w.start <= start.at]
        lives = [w for w in lives if w.end >= since]
        shifts = [shift for shift in self._shifts if job.queue in shift.queues]
        if not _covers(shifts, since, start.at):
            return
        for wait in self.waits:
            # Two jobs that are released together on two queues may be taken in either order.
            is_beside = wait.job.queue == job.queue
            until = wait.certain_until if is_beside else wait.end - _SETTLES_WITHIN
            if (
                wait.start < since
                and start.at < until
                and wait.job.rate in (None, job.rate)
                and all(wait.job.queue in worker.queues for worker in lives)
            ):
                yield wait, [worker.queues for worker in lives]

    def may_have_had_a_turn(self, job: _Job, since: float, until: float) -> bool:
        """Whether a worker may have taken any job of its tenant and priority in that time."""
        spans = [(start.job, start.at, start.at) for start in self.starts]
        for wait in self._all_waits:
            spans.append(
                (wait.job, wait.start if wait.may_be_lost else wait.certain_until, wait.end)
            )
        return any(
            (other.tenant, other.priority) == (job.tenant, job.priority)
            and first <= until
            and since <= last
            for other, first, last in spans
        )

    def real(self, time: float) -> str:
        return f"{self._pulses[max(round(time / PULSE) - 1, 0)]:.2f}"

    def _time(self, at: float) -> float:
        return PULSE * bisect(self._pulses, at)

    def _note_workers(self) -> None:
        """RQ registers a worker before it first looks, and jobs may be released for it then."""
        history = self._history
        # An RQ worker can miss a stop that comes as it looks, so only a later one ends its life.
        last_look = {each["pid"]: each["at"] for each in history["looking"]}
        ends = [(each["at"], each["pid"]) for each in history["exited"]]
        ends += [(each["began"], each["pid"]) for each in history["struck"]]
        gone = {pid: at for at, pid in sorted(ends, reverse=True) if at >= last_look.get(pid, 0)}
        took = {(each["pid"], each["began"]): each["at"] for each in history["took"]}

        def span(event: Event, until: float = NEVER) -> _Span:
            end = min(gone.get(event["pid"], NEVER), until)
            return _Span(event["queues"], self._time(event["at"]), self._time(end))

        looks = history["looking"]
        self._lives = [span(each) for each in history["arriving"]]
        self._shifts = [span(each) for each in {e["pid"]: e for e in reversed(looks)}.values()]
        self.idle_spells = [span(e, took.get((e["pid"], e["began"]), NEVER)) for e in looks]

    def _waits(self) -> list[_Wait]:
        """Each job's wait for its first run.

        A worker that is stopped or killed as it takes a job may not get to say so. RQ shows that
        job as failed in the end, and the run requeues it. Its wait has no certain length.
        """
        took = {each["key"]: each for each in reversed(self._history["took"])}
        accepted = {each["key"]: each["at"] for each in reversed(self._history["must_run"])}
        last_cause = {each["key"]: each["at"] for each in self._history["may_run"]}
        waits = []
        for key in sorted(accepted.keys() & self._jobs.keys()):
            taking = took.get(key, {"at": NEVER, "began": NEVER})
            start, end, looked_at = map(self._time, (accepted[key], taking["at"], taking["began"]))
            # One with a retry left would come back without a requeue.
            may_be_lost = (
                accepted[key] < last_cause[key] < taking["at"] or self._asked[key]["retries"]
            )
            waits.append(_Wait(self._jobs[key], start, end, looked_at, bool(may_be_lost)))
        return waits


def passed_priorities(history: History) -> Iterator[str]:
    """Among one priority, a queue that all the workers in question list earlier is the higher."""
    timeline = _Timeline(history)
    for start in timeline.starts:
        job = start.job
        for wait, lists in timeline.passed_by(start):
            other = wait.job
            is_earlier = all(each.index(other.queue) < each.index(job.queue) for each in lists)
            if (other.priority, is_earlier) > (job.priority, False):
                yield f"{job.key} started at {timeline.real(start.at)}, ahead of {other.key}"
                break


def skipped_turns(history: History) -> Iterator[str]:
    """No tenant starts two jobs on a queue while another, which could have, starts none."""
    timeline, last = _Timeline(history), dict[tuple[str, int], _Start]()
    for start in timeline.starts:
        job = start.job
        earlier, last[job.tenant, job.priority] = last.get((job.tenant, job.priority)), start
        if not earlier:
            continue
        passed_before = {wait for wait, _ in timeline.passed_by(earlier)}
        for wait, _ in timeline.passed_by(start):
            other = wait.job
            is_rival = (other.queue, other.priority) == (job.queue, job.priority)
            if not (is_rival and other.tenant != job.tenant and wait in passed_before):
                continue
            if not timeline.may_have_had_a_turn(other, earlier.at - _SETTLES_WITHIN, start.at):
                yield (
                    f"{job.tenant} started {earlier.job.key} and, at {timeline.real(start.at)}, "
                    f"{job.key}, while {other.tenant} waited with {other.key}"
                )
                break


def idle_workers(history: History) -> Iterator[str]:
    """Only a job under no limit is known to have been able to start."""
    timeline = _Timeline(history)
    for spell in timeline.idle_spells:
        for wait in timeline.waits:
            since, until = max(spell.start, wait.start), min(spell.end, wait.end)
            could_start = wait.job.queue in spell.queues and not wait.job.rate
            if could_start and until - since > _SETTLES_WITHIN:
                yield (
                    f"a worker of {spell.queues} was idle from {timeline.real(since)} "
                    f"to {timeline.real(until)}, beside {wait.job.key}"
                )
                break


def _covers(spans: list[_Span], since: float, until: float) -> bool:
    for span in sorted(spans, key=lambda span: span.start):
        if span.start <= since:
            since = max(since, span.end)
    return since >= until
