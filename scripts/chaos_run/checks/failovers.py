"""The one known gap in the promises: a stock RQ worker starts a job, and waits for no replica."""

from __future__ import annotations

from chaos_run.history import Event, History

_AROUND_A_FAILOVER = 0.5


def mark_lost_starts(history: History) -> History:
    """Mark each run that was taken from a primary that was being replaced.

    The job's next run is marked too, since the end of either run frees the room of both.
    """

    def is_lost(run: Event) -> bool:
        return any(
            run.get("taken_from") == failover["replaced"]
            and run["taken_at"] > failover["began"] - _AROUND_A_FAILOVER
            and run["taken_at"] < failover["at"] + _AROUND_A_FAILOVER
            for failover in history["failed_over"]
        )

    marked, was_lost = [], dict[str, bool]()
    for run in history["started"]:
        follows_one, was_lost[run["key"]] = was_lost.get(run["key"], False), is_lost(run)
        marked.append(run | {"may_be_undone": follows_one or was_lost[run["key"]]})
    return history | {"started": marked}
