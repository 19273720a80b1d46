"""One workload's explanation, cut down to what a person reads."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from itertools import islice
from typing import Any

from distq.cache.snapshot import Snapshot
from distq.framework.capacity import CAPACITY
from distq.model.resource import Cluster
from distq.text import in_a_row, shown_state, some
from distq.visibility.answers import Answer
from distq.visibility.deferred import NotDue
from distq.visibility.usage import ClusterRow, cluster_row
from distq.visibility.workloads import WorkloadList, WorkloadRow, deferred_row

Fields = dict[str, Any]

_SCORES_SHOWN, _REMOVED_NAMED, _MEMBERS_SHOWN, _CLUSTERS_SHOWN, _HOLDERS_SHOWN = 10, 5, 50, 5, 3
_OPENINGS = {
    "partial": "It has only a part of what it asked for:",
    "unschedulable": "It has no place:",
    "misconfigured": "It cannot be scheduled as it is written:",
}


class Step(Answer, kw_only=True):
    """The first is the candidates, and each other a filter."""

    name: str
    left: int
    removed: list[str]
    """The first few."""


class Score(Answer, kw_only=True):
    cluster: str
    chosen: bool
    total: int
    parts: dict[str, int]
    """By prioritizer, times its weight."""


class FullCluster(Answer, kw_only=True):
    cluster: ClusterRow
    holders: list[str]


class Gang(Answer, kw_only=True):
    key: str
    min_member: int | None
    size: int
    members: list[WorkloadRow]


class Event(Answer, kw_only=True):
    at: float
    """In seconds since 1970."""
    text: str


class Details(Answer, kw_only=True):
    workload: WorkloadRow
    sentence: str
    now: float
    waiting: Fields | None = None
    sharing: Fields | None = None
    throttles: Fields = {}
    """``waiting``, ``sharing`` and ``throttles`` are the explanation's, less members and peers."""
    not_due: Fields | None = None
    """The explanation's."""
    warnings: list[str] = []
    full_clusters: list[FullCluster] = []
    full_cluster_count: int = 0
    funnel: list[Step] = []
    scores: list[Score] = []
    score_count: int = 0
    """Each count is of all, where its list has only the first few."""
    gang: Gang | None = None
    history: list[Event] = []


def details_of(workloads: WorkloadList, row: WorkloadRow, explained: Fields, now: int) -> Details:
    """``explained`` is empty if its cycle could not be run."""
    details = Details(
        workload=row,
        sentence=_by_filters(row, explained) or _sentence(row),
        now=now / 1000,
        gang=_gang(workloads, row.key),
        history=sorted(_events(workloads, row.key), key=lambda event: event.at)[::-1],
    )
    if explained:
        if row.cause == "room" and explained["state"] == "pending":  # Only a cycle sees new room.
            details.sentence = f"The pool {explained['message']}."
        waiting, sharing = explained["waiting"], explained["sharing"]
        details.waiting = waiting and waiting | {"gang": None}
        details.sharing = sharing and sharing | {"shares": {}}
        details.throttles, details.warnings = explained["throttles"], explained.get("warnings", [])
        details.funnel, details.scores = list(_funnel(explained)), _scores(explained, row)
        full = _full_clusters(workloads.snapshot, row, explained)
        details.full_clusters = [_held(workloads.snapshot, c) for c in full[:_CLUSTERS_SHOWN]]
        details.full_cluster_count, details.score_count = len(full), len(explained["scores"])
    return details


def deferred_details(each: NotDue, now: int) -> Details:
    row = deferred_row(each, now)
    sentence = f"{row.message[0].upper()}{row.message[1:]}."
    return Details(
        workload=row, sentence=sentence, now=now / 1000, not_due=each.explained(now)["notDue"]
    )


def _sentence(row: WorkloadRow) -> str:
    why = (row.message or row.reason).rstrip(".")
    if why.startswith("has "):  # Such as "has 1 of 2: ...".
        return f"It {why}."
    if why.startswith("it ") and row.state == "unschedulable":
        return f"I{why[1:]}."
    if why.startswith("with "):  # Such as "with Gang/default/g: ...".
        return f"It waits {why}."
    if row.state != "scheduled":
        return f"{_OPENINGS.get(row.shown_as, 'It waits because')} {why}."
    where = f"It is scheduled on {some(row.clusters)}" if row.clusters else "It is admitted"
    return f"{where}: {why}." if row.message else f"{where}."


def _by_filters(row: WorkloadRow, explained: Fields) -> str | None:
    """For a workload that has every cluster that its filters leave, and needs more."""
    objections, has = explained.get("objections"), len(row.clusters)
    if row.cause != "unmatched" or not objections or len(explained["feasible"]) != has:
        return None
    noun = "pool" if row.kind in ("Job", "Permit") else "cluster"
    opening, count = f"No {noun} can take it.", len(explained["candidates"])
    if has:
        wanted = has + explained["unscheduled"]
        opening = f"It has {has:,} of the {wanted:,} {noun}s that it asks for."
    return f"{opening} Of {count:,} candidate{'s' * (count != 1)}, {in_a_row(objections)}."


def _funnel(explained: Fields) -> Iterator[Step]:
    if not explained["filters"]:
        return
    before = explained["candidates"]
    yield Step(name="Candidates", left=len(before), removed=[])
    for chain, left in explained["filters"].items():
        removed = heapq.nsmallest(_REMOVED_NAMED, set(before).difference(left))
        yield Step(name=chain.rpartition(",")[2], left=len(left), removed=removed)
        before = left


def _scores(explained: Fields, row: WorkloadRow) -> list[Score]:
    totals, plugins, chosen = explained["scores"], explained["prioritizers"], {*row.clusters}
    best = heapq.nsmallest(_SCORES_SHOWN, totals, key=lambda n: (n not in chosen, -totals[n], n))
    return [
        Score(
            cluster=name,
            chosen=name in chosen,
            total=totals[name],
            parts={n: p["weight"] * p["scores"].get(name, 0) for n, p in plugins.items()},
        )
        for name in (best if plugins else ())
    ]


def _full_clusters(snapshot: Snapshot, row: WorkloadRow, explained: Fields) -> list[Cluster]:
    """The clusters that a workload could use if they had room."""
    workload = snapshot.workloads[row.key]
    capacity = snapshot.profiles[workload.profile].capacity
    waits = filter(None, map(snapshot.ledger.waiters.waits.get, (row.key, workload.gang or "")))
    lacks_room = row.cause in ("room", "gang") and any(wait.cluster_kinds for wait in waits)
    if capacity is None or not lacks_room or explained["state"] == "pending":
        return []
    names, before = explained["feasible"], explained["candidates"]
    for chain, left in explained["filters"].items():
        if chain.rpartition(",")[2] == CAPACITY:
            names = sorted(set(before).difference(left))
        before = left
    found = map(snapshot.resources.get, map(capacity.account, names))
    return [cluster for cluster in found if isinstance(cluster, Cluster)]


def _held(snapshot: Snapshot, cluster: Cluster) -> FullCluster:
    holders = snapshot.ledger.holders.get(cluster.key, {})
    return FullCluster(
        cluster=cluster_row(snapshot, cluster, len(holders)),
        holders=list(islice(holders, _HOLDERS_SHOWN)),
    )


def _gang(workloads: WorkloadList, key: str) -> Gang | None:
    snapshot = workloads.snapshot
    if key not in snapshot.workloads or (name := snapshot.workloads[key].gang) is None:
        return None
    members, group = snapshot.members[name], snapshot.gangs.get(name)
    least = group.spec.min_member if group else None
    return Gang(
        key=name,
        min_member=members[key].gang_size if group and group.is_implied else least,
        size=len(members),
        members=list(filter(None, map(workloads.row, heapq.nsmallest(_MEMBERS_SHOWN, members)))),
    )


def _events(workloads: WorkloadList, key: str) -> Iterator[Event]:
    """What its row records, and then what this process has seen."""
    snapshot = workloads.snapshot
    workload, decision = snapshot.workloads.get(key), snapshot.decisions.get(key)
    wait = snapshot.ledger.allocation(key).wait
    recorded = {
        "It was created.": workload and workload.created_at,
        "It joined the line.": wait and wait.since,
        "It was first left wanting.": decision and decision.since,
        "Its share admitted it.": decision and decision.admitted_at,
    }
    yield from (
        Event(at=at / 1000, text=text) for text, at in recorded.items() if isinstance(at, int)
    )
    for at, state in workloads.history(key):
        where = f" on {some(state.shown_clusters)}" if state.shown_clusters else ""
        why = f": {state.message}" if state.message else ""
        shown = shown_state(key, state.state, state.reason)
        yield Event(at=at / 1000, text=f"It was {shown}{where}{why}.")
