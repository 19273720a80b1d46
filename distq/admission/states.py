"""A workload's state as it is reported. Reasons for waiting are worked out from the present."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from distq.admission.checks import (
    ThrottleCheck,
    check_waiter,
    insufficient,
    nominations_on_clusters,
    refusals,
)
from distq.admission.messages import describe, pause_text
from distq.admission.sharing.messages import being_evicted, share_refusal
from distq.cache.candidates import eviction_under_way
from distq.cache.gangs import GangState, is_placed, look_at_gang
from distq.cache.snapshot import Snapshot
from distq.model.decision import Decision
from distq.model.workload import Workload
from distq.waiting.availability import Nomination

Failures = dict[str, tuple[str, str]]
"""A reason and a message for each key whose last cycle or delivery failed."""

UNDELIVERED = "DeliveryFailed"

PAUSED = "the partition is paused"

BEHIND = "Ordered"
_BEHIND = "an ordered throttle has earlier work, which must end first"

_QUEUED = Decision("pending", "Queued", "no worker has tried it yet")


class States:
    def __init__(self, snapshot: Snapshot, now: int, failures: Failures) -> None:
        self._snapshot, self._now, self._failures = snapshot, now, failures
        self._gangs: dict[str, GangState] = {}

    def of(self, key: str) -> Decision:
        snapshot = self._snapshot
        workload, current = snapshot.workloads[key], snapshot.current_decision(key)
        if mark := eviction_under_way(snapshot, key):
            return replace(current, reason="Preempted", message=f"it {being_evicted(mark)}")
        if workload.running:
            return current
        if current.state == "scheduled" and self._failures.get(key, ("", ""))[0] == UNDELIVERED:
            return replace(current, reason=UNDELIVERED, message=self._failures[key][1])
        if workload.paused:
            state = (
                "scheduled" if current.clusters and current.state == "pending" else current.state
            )
            message = "it is left as it is"
            if workload.held_for:
                message += f", as the hub's {' and '.join(workload.held_for)} cannot be listed"
            return replace(current, state=state, reason=workload.paused, message=message)
        if gang := self.gang_holding(key):
            stored = _QUEUED if gang.decision.state != "waiting" else gang.decision
            return self.of_member(key, gang, self._in_queue(gang.key, stored))
        return self._in_queue(key, current)

    def gang_holding(self, key: str) -> GangState | None:
        name = self._snapshot.workloads[key].gang
        if name is None or is_placed(self._snapshot, key):
            return None
        if name not in self._gangs:
            self._gangs[name] = look_at_gang(self._snapshot, name)
        return None if self._gangs[name].started else self._gangs[name]

    def of_member(self, key: str, gang: GangState, its_gang: Decision) -> Decision:
        """A member of a gang that has not started, whose own state is ``its_gang``."""
        if gang.min_member is None:
            return Decision("waiting", "PodGroupNotFound", f"{gang.key} does not exist")
        if gang.missing and key not in its_gang.memo:
            present = f"{gang.min_member - gang.missing} of its {gang.min_member} members"
            state = Decision("waiting", "MissingMembers", f"{gang.key} has {present}")
        elif its_gang.state != "waiting":
            state = replace(its_gang, message=f"with {gang.key}: {its_gang.message}")
        elif key in its_gang.memo:
            own_state, reason, message = its_gang.memo[key]
            state = Decision(
                "unschedulable" if own_state == "partial" else own_state, reason, message
            )
        elif its_gang.memo:
            first = min(its_gang.memo)
            message = f"{gang.key} cannot place {first}: {its_gang.memo[first][2]}"
            state = Decision("waiting", its_gang.reason, message)
        else:
            state = _QUEUED
        timeout = self._snapshot.gangs[gang.key].spec.schedule_timeout_seconds
        if timeout and self.waited(gang.key) >= 1000 * timeout:
            message = f"its gang timed out after {timeout} s: {state.message}"
            return replace(state, reason="Timeout", message=message)
        return state

    def waited(self, key: str) -> int:
        """For how long a workload or gang has been left wanting, in milliseconds."""
        wait, decision = (
            self._snapshot.ledger.allocation(key).wait,
            self._snapshot.decisions.get(key),
        )
        starts = [wait and wait.since, decision and decision.since]
        return self._now - min((s for s in starts if isinstance(s, int)), default=self._now)

    def _in_queue(self, key: str, current: Decision) -> Decision:
        wait = self._snapshot.ledger.allocation(key).wait
        if key in self._failures and self._failures[key][0] != UNDELIVERED:
            reason, message = self._failures[key]
            return replace(current, state="pending", reason=reason, message=message)
        refusing = refusals(check_waiter(self._snapshot, key, self._now)) if wait else []
        if wait and wait.is_behind and not pauses_among(self._snapshot, refusing):
            return replace(current, state="throttled", reason=BEHIND, message=_BEHIND)
        if wait and refusing and not wait.preemption:
            return throttled(self._snapshot, key, current, refusing, self._now)
        if wait and (refusal := share_refusal(self._snapshot, key, wait.requested, self._now)):
            return replace(current, state="throttled", reason=refusal[0], message=refusal[1])
        if self._snapshot.paused and (wait or current.state == "pending"):
            return replace(current, state="pending", reason=_QUEUED.reason, message=PAUSED)
        if wait and wait.queue and not insufficient(self._snapshot, wait.on_pool):
            message = f"no worker of the queue {wait.queue} is free for it"
            return replace(current, state="waiting", reason="NoFreeWorker", message=message)
        if wait and not wait.cluster_kinds:
            message = "there is room now, and its line is about to be served"
            return replace(current, state="throttled", reason="insufficient", message=message)
        if wait and not (current.unsatisfied or (current.memo and current.state == "waiting")):
            kinds = wait.cluster_kinds
            nominations = nominations_on_clusters(self._snapshot, key, wait.rank, kinds, self._now)
            return lacking_capacity(current, kinds, nominations)
        if current.state == "pending":
            return replace(current, reason=_QUEUED.reason, message=_QUEUED.message)
        return current


def throttled(
    snapshot: Snapshot, key: str, current: Decision, refusing: list[ThrottleCheck], now: int
) -> Decision:
    """The state of a workload that throttles refuse, whose old decision stands."""
    if pauses := pauses_among(snapshot, refusing):
        message = "; ".join(pause_text(snapshot, account) for account in pauses)
        return replace(current, state="throttled", reason="Paused", message=message)
    members = snapshot.members.get(key, {}).values()
    counted_as = next(iter(members), snapshot.workloads.get(key, Workload)).counted_as
    message = "; ".join(describe(snapshot, check, now, counted_as) for check in refusing)
    return replace(current, state="throttled", reason=refusing[0].verdict, message=message)


def pauses_among(snapshot: Snapshot, refusing: list[ThrottleCheck]) -> list[str]:
    return [check.account for check in refusing if snapshot.throttles.is_pause(check.account)]


def lacking_capacity(
    current: Decision, kinds: Iterable[str], nominations: Sequence[Nomination]
) -> Decision:
    state = "partial" if current.clusters else "unschedulable"
    message = f"no {' or '.join(kinds)} has room for it"
    if nominations:
        message += f", and room is kept for {nominations[0].key}"
    return replace(current, state=state, reason="NoRoom", message=message, upstream_message="")
