"""Questions about a partition. None of them writes."""

from __future__ import annotations

import time
from typing import Any, NamedTuple

from distq.hub.explanation import Explanation, explain_in
from distq.hub.report import Report, make_report
from distq.hub.states import UNDELIVERED, Troubles
from distq.scripting.keyspace import Client, Keyspace
from distq.store.draft import OnProgress
from distq.store.mirror import Mirror
from distq.store.scripts import DEFAULT_PARTITION, PROGRESS, TROUBLES, open_partition, outbox_of

_LOOK_EVERY = 0.02


def status(client: Client, *, partition: str = DEFAULT_PARTITION) -> Report:
    """The state of every workload and throttle, as of one moment."""
    return report_on(Mirror(open_partition(client, partition)))


def report_on(mirror: Mirror) -> Report:
    _read(mirror)
    return make_report(mirror.snapshot, mirror.now, read_troubles(mirror.space))


def explain_stored(space: Keyspace, key: str) -> Explanation:
    _read(mirror := Mirror(space))
    return explain_in(mirror.snapshot, key, mirror.now)


def _read(mirror: Mirror) -> None:
    mirror.sync()
    if not mirror.counted:  # No worker has got to it yet.
        mirror.snapshot.recount()


def read_troubles(space: Keyspace) -> Troubles:
    troubles: Troubles = {}
    sources = (
        (outbox_of(space), "backoff", UNDELIVERED),
        (space, "backoff", "Error"),
        (space, "dead", "Dead"),
    )
    for queue, part, reason in sources:
        for page in queue.pages(TROUBLES, part=part):
            troubles |= {key: (reason, text) for key, text in (page["reasons"] or {}).items()}
    return troubles


class Progress(NamedTuple):
    ready: int
    leased: int
    backoff: int
    due: int
    undelivered: int
    unfollowed: bool
    leader: bool
    paused: bool
    objects: int

    @property
    def settled(self) -> bool:
        queued = self.ready or self.leased or self.backoff
        return not (queued or self.due or self.undelivered or self.unfollowed)


def read_progress(space: Keyspace) -> Progress:
    fields: dict[str, Any] = space.send(PROGRESS()).data
    return Progress(**fields)


def wait_until_settled(
    space: Keyspace, timeout: float | None, on_progress: OnProgress | None = None
) -> Progress:
    """Returns the last progress seen, which is not settled if the time ran out."""
    give_up = time.monotonic() + (float("inf") if timeout is None else timeout)
    most = 0
    while not (progress := read_progress(space)).settled and time.monotonic() < give_up:
        left = progress.ready + progress.leased + progress.backoff + progress.undelivered
        most = max(most, left)
        if on_progress is not None:
            on_progress("Waiting", most - left, most)
        time.sleep(_LOOK_EVERY)
    return progress
