"""A share's refusal, and a preemption, in words."""

from __future__ import annotations

from collections.abc import Iterable
from math import inf

from distq.admission.checks import check_share
from distq.admission.sharing.victims import FAIR_SHARING, OWN_QUEUE, RECLAMATION, WHILE_BORROWING
from distq.cache.gangs import queue_priority
from distq.cache.snapshot import Snapshot
from distq.limits.cohort import UNPREEMPTIBLE, resource_of
from distq.limits.flavors import flavor_of
from distq.limits.ledger import Eviction
from distq.limits.share import Share
from distq.model.quantity import Amounts, Charges, format_amount
from distq.waiting.index import share_lines
from distq.waiting.nominations import CohortNominations
from distq.waiting.ranks import order_of, rank

_NAMED = 3

WHY = {
    OWN_QUEUE: "which comes before it in the same queue",
    RECLAMATION: "which takes back quota that its own queue had lent",
    WHILE_BORROWING: "which has a higher priority, while both queues borrow",
    FAIR_SHARING: "whose queue has a lower share of the cohort",
}
_DRAINED = "whose stopPolicy is HoldAndDrain"


def being_evicted(mark: Eviction) -> str:
    return f"is being evicted for {by_whom(mark)}"


def by_whom(mark: Eviction) -> str:
    return f"{mark.by}, {WHY.get(mark.reason, _DRAINED)}"


def some_of(names: Iterable[str]) -> str:
    names = list(names)
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(names[:_NAMED]) + more


def share_refusal(
    snapshot: Snapshot, key: str, requested: Charges, now: int
) -> tuple[str, str] | None:
    """A reason and a message, if its share holds back a workload or gang that asks for this."""
    if (check := check_share(snapshot, requested)) is None:
        return None
    share, ledger = check.share, snapshot.ledger
    if (preemption := ledger.preemptions.get(key)) is not None:
        left = some_of(victim for victim in sorted(preemption.victims) if ledger.held(victim))
        return "Preempting", f"room is kept for it, and it waits for {left or 'others'} to end"
    marks = [
        mark for m in snapshot.members.get(key, [key]) if (mark := ledger.allocation(m).eviction)
    ]
    before = f"it was evicted for {by_whom(marks[0])}; " if marks and not ledger.held(key) else ""
    if marks and marks[0].by in ledger.preemptions:
        return "Preempted", f"{before}that starts first"
    if check.short:
        reason, message = _shortage(snapshot, share, check.requested, check.short)
        return reason, before + message + _obstacle(snapshot, share, now)
    lines = share_lines(snapshot)
    own, line = lines.pending.get(key), lines.lines.get(share.key)
    order = own.order if own else order_of(rank(snapshot, key, queue_priority(snapshot, key)), key)
    first = line.parts(snapshot.shares, share)[0] if line and share.is_strict else None
    if first and (head := first.head()).key != key and (first.gauge or head.order < order):
        return "StrictFIFO", f"{before}{share.key} is StrictFIFO, and {head.key} comes first"
    nominations = CohortNominations(snapshot, share.cohort, now, ledger.preemptions)
    if nominee := nominations.stopping(share, order, check.requested):
        return "insufficient", f"{before}room is kept for {nominee.key}, which has waited long"
    return None


def _shortage(
    snapshot: Snapshot, share: Share, request: Amounts, short: list[str]
) -> tuple[str, str]:
    too_large = share.too_large({name: request[name] for name in short})
    name = (too_large or short)[0]
    resource, flavored = resource_of(name), name.removesuffix(UNPREEMPTIBLE)

    if share.flavors.are_several and flavor_of(name):
        resource += f" of the flavor {flavor_of(name)}"

    def figure(amount: float) -> str:
        return format_amount(resource_of(name), int(max(amount, 0)))

    asked, guaranteed = figure(request[name]), figure(share.nominal.get(flavored, 0))
    reason = "ExceedsQuota" if too_large else "insufficient"
    if name != flavored:
        rule = (
            f"work that cannot be preempted stays within its guarantee of {guaranteed} {resource}"
        )
        held = f"it has {figure(share.usage.get(name, 0))} in use, and this asks for {asked}"
        return reason, f"in {share.key}, {rule}: {held}"
    if too_large:
        ceiling = figure(share.room_when_empty(name))
        return (
            reason,
            f"{share.key} can never have more than {ceiling} {resource}, and it asks for {asked}",
        )
    used = snapshot.ledger.used.get(share.key, {}).get(name, 0)
    text = f"{share.key} has {figure(used)} {resource} in use and {guaranteed} guaranteed"
    text += f"; it has room for {figure(share.room(name))} more, and this asks for {asked}"
    if share.usage.get(name, 0) + request[name] > share.most.get(name, inf):
        return reason, f"{text}; its limit is {figure(share.most[name])}"
    for cohort in share.ancestors():
        if cohort.parent and cohort.left(name) < min(request[name], cohort.parent.left(name)):
            return reason, f"{text}; {cohort.key} is at its borrowing limit"
    others = sorted((s.unused(name), k) for k, s in share.cohort.shares.items() if s is not share)
    borrowers = some_of(f"{key} borrows {figure(-left)}" for left, key in others if left < 0)
    return reason, f"{text}; {borrowers}" if borrowers else text


def _obstacle(snapshot: Snapshot, share: Share, now: int) -> str:
    """Why work that the share might preempt is left alone."""
    if not share.may_preempt:
        return ""
    for key in sorted(snapshot.ledger.refused):
        mark = snapshot.ledger.allocation(key).eviction
        if (
            mark
            and mark.until > now
            and snapshot.ledger.held(key).keys() & share.cohort.shares.keys()
        ):
            return f"; {key} cannot be evicted: {mark.refusal}"
    least_run = snapshot.settings.min_run_time
    return f"; nothing is preempted in its first {least_run:g} s" if least_run else ""
