"""What each share is guaranteed, uses and borrows; and how it stands with one workload."""

from __future__ import annotations

from math import ceil
from typing import Any

from distq.admission.proposals import Proposal
from distq.admission.sharing.messages import by_whom
from distq.admission.sharing.preemption import Preemptions
from distq.cache.candidates import eviction_under_way
from distq.cache.gangs import share_of
from distq.cache.snapshot import Snapshot
from distq.limits.cohort import by_resource, resource_of
from distq.limits.flavors import flavor_of
from distq.limits.share import Share
from distq.model.quantity import Amounts, excess, format_amounts

Fields = dict[str, Any]


def figures(snapshot: Snapshot, share: Share, flavor: str | None = None) -> dict[str, Amounts]:
    """By resource, in one flavor or in all. Room that is kept for preemptors is not used."""
    held = snapshot.ledger.used.get(share.key, {})
    used = {name: n for name, n in held.items() if share.is_limited(name)}
    unlimited = {resource_of(name) for name in share.nominal.keys() - share.most.keys()}
    columns = {
        "guaranteed": share.nominal,
        "used": used,
        "borrowed": excess(used, share.nominal),
        "limit": {r: n for r, n in share.most.items() if flavor or resource_of(r) not in unlimited},
    }
    return {
        column: by_resource({r: n for r, n in amounts.items() if flavor in (None, flavor_of(r))})
        for column, amounts in columns.items()
    }


def _columns(snapshot: Snapshot, share: Share, flavor: str | None = None) -> Fields:
    return {name: format_amounts(each) for name, each in figures(snapshot, share, flavor).items()}


def dominant_share(snapshot: Snapshot, share: Share) -> float:
    """In thousandths of what its cohort lends, divided by its weight."""
    is_infinite, figure = share.dominant_share(snapshot.ledger.nominated.get(share.key), -1)
    return float("inf") if is_infinite else figure


def _rounded(figure: float) -> int | str:
    return "inf" if figure == float("inf") else ceil(figure)


def share_summaries(snapshot: Snapshot) -> dict[str, Fields]:
    summaries = {}
    for key, share in sorted(snapshot.shares.by_key.items()):
        problem = snapshot.shares.problem(share)
        summaries[key] = {
            "cohort": share.queue.cohort or None,
            "weight": share.queue.spec.fair_sharing.weight.nanos / 10**9,
            **_columns(snapshot, share),
            "share": _rounded(dominant_share(snapshot, share)),
            "waiting": snapshot.ledger.waiters.lengths[key],
            "problem": problem and str(problem),
        }
        if share.flavors.are_several:
            flavors = share.queue.spec.flavors
            summaries[key]["flavors"] = {each: _columns(snapshot, share, each) for each in flavors}
    return summaries


def sharing(snapshot: Snapshot, key: str, proposal: Proposal, now: int) -> Fields | None:
    """``proposal`` is the workload's own or, if a gang holds it, the gang's."""
    if (share := share_of(snapshot, key)) is None:
        return None
    allocation, check = snapshot.ledger.allocation(key), proposal.share
    verdict, victims = "admitted" if share.key in allocation.held else "no", {}
    if (preemption := snapshot.ledger.preemptions.get(proposal.key)) is not None:
        verdict, victims = "preempt", preemption.victims
    elif check is not None:
        preemptions = Preemptions(snapshot, share.cohort, now)
        evictions = preemptions.plan(proposal.key) if proposal.blocked else None
        verdict = "preempt" if evictions else "no" if check.short else "fits"
        victims = evictions.victims if evictions else {}
    borrowed = {
        s.queue.name: figures(snapshot, s)["borrowed"] for s in share.cohort.shares.values()
    }
    fields: Fields = {
        "queue": share.key,
        "cohort": share.queue.cohort or None,
        "verdict": verdict,
        "borrowing": _borrows(snapshot, share, proposal),
        "flavors": _flavors(allocation.held.get(share.key) or (check.requested if check else {})),
        "shares": {
            each.queue.name: _rounded(dominant_share(snapshot, each))
            for _, each in sorted(snapshot.shares.by_key.items())
        },
        "borrowers": {
            name: format_amounts(more) for name, more in sorted(borrowed.items()) if more
        },
        "victims": dict(sorted(victims.items())),
        "preemptedBy": None,
    }
    mark = eviction_under_way(snapshot, key) if allocation.held else allocation.eviction
    if mark is not None:
        fields["preemptedBy"] = {"key": mark.by, "reason": mark.reason, "message": by_whom(mark)}
    return fields


def _flavors(charge: Amounts) -> dict[str, str]:
    """Of pod sets that differ, the last counts."""
    return {resource_of(name): flavor_of(name) for name in charge if flavor_of(name)}


def _borrows(snapshot: Snapshot, share: Share, proposal: Proposal) -> bool:
    if proposal.share is None:
        return bool(figures(snapshot, share)["borrowed"])
    own = snapshot.ledger.preemptions.get(proposal.key)
    with snapshot.ledger.supposing_freed(own.kept if own else {}):
        return share.would_borrow(proposal.share.requested)
