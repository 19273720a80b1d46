"""A workload's state as it is reported. Reasons for waiting are worked out from the present."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec.structs import replace

from distq.hub.admission import Check, check_waiter, refusals
from distq.hub.gangs import Gang, is_placed, look_at_gang
from distq.hub.snapshot import Snapshot
from distq.model.decision import Decision

Troubles = dict[str, tuple[str, str]]
"""A reason and a message for each key whose last cycle or delivery failed."""

UNDELIVERED = "DeliveryFailed"

_QUEUED = Decision("pending", "Queued", "no worker has tried it yet")


class States:
    def __init__(self, snapshot: Snapshot, now: int, troubles: Troubles) -> None:
        self._snapshot, self._now, self._troubles = snapshot, now, troubles
        self._gangs: dict[str, Gang] = {}

    def of(self, key: str) -> Decision:
        snapshot = self._snapshot
        workload, standing = snapshot.workloads[key], snapshot.standing(key)
        if workload.running:
            return standing
        if standing.state == "scheduled" and self._troubles.get(key, ("", ""))[0] == UNDELIVERED:
            return replace(standing, reason=UNDELIVERED, message=self._troubles[key][1])
        if workload.paused:
            state = (
                "scheduled" if standing.clusters and standing.state == "pending" else standing.state
            )
            return replace(
                standing, state=state, reason=workload.paused, message="it is left as it is"
            )
        if gang := self.gang_holding(key):
            stored = _QUEUED if gang.decision.state != "waiting" else gang.decision
            return self.of_member(key, gang, self._in_queue(gang.key, stored))
        return self._in_queue(key, standing)

    def gang_holding(self, key: str) -> Gang | None:
        name = self._snapshot.workloads[key].gang
        if name is None or is_placed(self._snapshot, key):
            return None
        if name not in self._gangs:
            self._gangs[name] = look_at_gang(self._snapshot, name)
        return None if self._gangs[name].started else self._gangs[name]

    def of_member(self, key: str, gang: Gang, its_gang: Decision) -> Decision:
        """A member of a gang that has not started, whose own state is ``its_gang``."""
        if gang.min_member is None:
            return Decision("waiting", "PodGroupNotFound", f"{gang.key} does not exist")
        if gang.missing:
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
        wait, decision = self._snapshot.ledger.claim(key).wait, self._snapshot.decisions.get(key)
        starts = [wait and wait.since, decision and decision.since]
        return self._now - min((s for s in starts if isinstance(s, int)), default=self._now)

    def _in_queue(self, key: str, standing: Decision) -> Decision:
        wait = self._snapshot.ledger.claim(key).wait
        if key in self._troubles and self._troubles[key][0] != UNDELIVERED:
            reason, message = self._troubles[key]
            return replace(standing, state="pending", reason=reason, message=message)
        if wait and (refusing := refusals(check_waiter(self._snapshot, key, self._now))):
            return throttled(standing, refusing)
        if wait and not wait.rooms:
            message = "there is room now, and its line is about to be served"
            return replace(standing, state="throttled", reason="insufficient", message=message)
        if wait and not (standing.unsatisfied or (standing.memo and standing.state == "waiting")):
            return crowded_out(standing, wait.rooms)
        if standing.state == "pending":
            return replace(standing, reason=_QUEUED.reason, message=_QUEUED.message)
        return standing


def throttled(standing: Decision, refusing: list[Check]) -> Decision:
    """Its old decision stands."""
    message = "; ".join(map(Check.describe, refusing))
    return replace(standing, state="throttled", reason=refusing[0].verdict, message=message)


def crowded_out(standing: Decision, kinds: Iterable[str]) -> Decision:
    state = "partial" if standing.clusters else "unschedulable"
    return replace(
        standing, state=state, reason="NoRoom", message=f"no {' or '.join(kinds)} has room for it"
    )
