"""Whether work ran as often as it should, and was stopped only for a reason."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from chaos_run.checks.facts import (
    NEVER,
    CeleryWorker,
    Run,
    deletions,
    first_seen,
    losses_between,
    runs,
    workloads,
)
from chaos_run.history import History

_TO_REPORT = 15
"""Seconds. A short fault, or Celery's pause before it reconnects, may delay a report so long."""


def lost_jobs(history: History) -> Iterator[str]:
    """A job that RQ shows as failed has been requeued by the end, so it too must have run."""
    last_whole = {run.key: run.began for run in runs(history) if run.has_returned}
    deleted = deletions(history)
    emptied_at = max((loss["at"] for loss in history["emptied"]), default=0)
    for job in (job for job in history["must_run"] if job["began"] > emptied_at):
        if job["key"] not in deleted and last_whole.get(job["key"], 0) < job["began"]:
            yield f"{job['key']} was accepted at {job['at']:.2f}, and never ran to its end"
    for key, outcome in {job["key"]: job["outcome"] for job in history["job_changed"]}.items():
        if outcome != "Complete":
            yield f"the Job {key} did not complete"


def spent_retries(history: History) -> Iterator[str]:
    """No Pod fails by itself here, so any that counts against a ``backoffLimit`` was preempted."""
    for key in sorted({job["key"] for job in history["job_changed"] if job["failed"]}):
        yield f"a Pod of the Job {key} counted against its backoffLimit"


def repeated_runs(history: History) -> Iterator[str]:
    """Each run needs its own submission, retry, requeue or preemption.

    A Celery task also runs again if its worker could not report the end. A call whose reply is lost
    is sent again, and a Redis that was emptied meanwhile takes it for a new submission.
    """
    causes = Counter(victim for each in history["evicting"] for victim in each["victims"])
    latest: dict[str, Run] = {}
    for run in runs(history):
        before, latest[run.key] = latest.get(run.key), run
        is_known = before and not losses_between(history, before.taken_at, run.taken_at)
        if before and is_known and run.began < before.lasted_until and not run.may_be_undone:
            yield f"{run.key} ran twice at once at {run.began:.2f}"
        if before and before.worker:
            causes[run.key] += _may_be_unreported(
                history, before.worker, before.lasted_until, run.began
            )
    for each in history["may_run"]:
        causes[each["key"]] += each["times"]
    for call in history["sent"]:
        losses = losses_between(history, call["began"], call["at"])
        causes.update(dict.fromkeys(call["keys"], call["times"] * losses))
    for key, count in Counter(run.key for run in runs(history) if not run.may_be_undone).items():
        if count > causes[key]:
            yield f"{key} ran {count} times, with cause for {causes[key]}"


def _may_be_unreported(history: History, worker: CeleryWorker, end: float, until: float) -> bool:
    """Whether the worker died first, or was cut off from a run's end on for longer than its lease.

    While its broker is down, a Celery worker does not look at its children's results.
    """
    cuts = [cut for cut in history["cut"] if any(worker.host in way for way in cut["ways"])]
    restarts = [each for each in history["fault"] if each.get("name") == "restart_broker"]
    cuts, restarts = (
        [each for each in events if each["began"] - 1 < end < each["at"]]
        for events in (cuts, restarts)
    )
    is_able_at = max((each["at"] for each in (*cuts, *restarts)), default=end)
    is_silent = any(cut["at"] - end > worker.lease for cut in cuts)
    return is_silent or worker.died_at < min(until, is_able_at + _TO_REPORT)


def needless_preemptions(history: History) -> Iterator[str]:
    """Whatever was stopped must have had a preemptor that then ran, or that its user gave up.

    A gang is also stopped if one of its members fails.
    """
    asked, deleted, all_runs = workloads(history), deletions(history), runs(history)
    last_start = first_seen(history) | {run.key: run.began for run in all_runs}
    stopped = {each["key"] for each in history["preempted"]}
    stopped |= {
        run.key
        for run in all_runs
        if not (run.has_returned or run.was_killed or run.key in deleted)
        and not (run.worker and run.worker.died_at <= run.lasted_until + 1)
    }

    def has_gained(preemptor: str, since: float) -> bool:
        could_have = preemptor in deleted and not asked[preemptor]["is_blocked"]
        is_lost = losses_between(history, since, NEVER) > 0
        return last_start.get(preemptor, 0) > since or could_have or is_lost

    failures = [(asked[each["key"]]["gang"], each["key"]) for each in history["failed"]]
    for key in sorted(stopped):
        if any(gang and gang == asked[key]["gang"] and other != key for gang, other in failures):
            continue
        evictions = [each for each in history["evicting"] if key in each["victims"]]
        if not any(has_gained(each["by"], each["at"]) for each in evictions):
            preemptors = sorted({each["by"] for each in evictions})
            yield f"{key} was stopped in vain, for {preemptors or 'nobody'}"
