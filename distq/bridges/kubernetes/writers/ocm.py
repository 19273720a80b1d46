"""A Placement's PlacementDecisions and its status."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Set
from itertools import count

from distq.admission.states import States
from distq.bridges.kubernetes.protocol import Object
from distq.bridges.kubernetes.writers.context import (
    SyncContext,
    Write,
    condition,
    reason_and_message,
)
from distq.bridges.kubernetes.writers.events import LONGEST_MESSAGE, record, reference
from distq.cache.snapshot import Snapshot
from distq.model.decision import Decision
from distq.profiles.ocm.api import GROUP, PLACEMENT_LABEL
from distq.redis.request import chunks

PAGE_SIZE = 100

_CONFIGURED = "Succeedconfigured", "Placement configurations check pass"
_MESSAGES = {
    "NoManagedClusterSetBindings": (
        "No valid ManagedClusterSetBindings found in placement namespace"
    ),
    "NoIntersection": "None of ManagedClusterSets [{sets}] is bound to placement namespace",
    "NoManagedClusterMatched": "No ManagedCluster matches any of the cluster predicate",
    "AllDecisionsScheduled": "All cluster decisions scheduled",
    "NotAllDecisionsScheduled": "{missing} cluster decisions unscheduled",
}

Pages = Mapping[str, list[str]]
"""Clusters by the name of their PlacementDecision."""


def prepare(context: SyncContext, snapshot: Snapshot, states: States) -> Write | None:
    state, stored = states.of(context.key), snapshot.decisions.get(context.key)
    if state.state == "pending" or snapshot.workloads[context.key].paused:
        return None
    # Without groups there was no new choice, and what the hub has stands.
    groups = stored.memo.get("groups") if stored else None
    scores = _scores(context, snapshot, state)
    return lambda: _write(context, state, groups, scores)


def _scores(context: SyncContext, snapshot: Snapshot, state: Decision) -> str:
    """For an Event, if the hub has other clusters. They are worked out again, not stored."""
    placement = snapshot.workloads[context.key]
    theirs = tuple(sorted({name for page in context.observed for name in _clusters(page)}))
    if theirs == state.clusters or state.state in ("misconfigured", "throttled"):
        return ""
    profile, text = snapshot.profiles[placement.profile], ""
    ranking = profile.decide(placement, Decision(clusters=theirs), context.now).ranking
    if ranking is not None:
        names = ranking.table.names_at(ranking.rows)
        for name, score in sorted(zip(names, ranking.totals.tolist(), strict=True)):
            if len(more := f"{text}{name}:{score} ") > LONGEST_MESSAGE - 6:
                return f"{text}......"
            text = more
    return text


def _write(context: SyncContext, state: Decision, groups: list[Object] | None, scores: str) -> None:
    # OCM's own controller leaves out a count of zero, which is not worth a write.
    status = dict(old := {"numberOfSelectedClusters": 0} | context.body.get("status", {}))
    if groups is not None:
        summaries = _write_pages(context, groups or [{"name": "", "clusters": []}], scores)
        status["decisionGroups"] = summaries
        status["numberOfSelectedClusters"] = sum(group["clusterCount"] for group in summaries)
    wrong = state.state == "misconfigured"
    configured = ("Misconfigured", state.message) if wrong else _CONFIGURED
    sets = ",".join(context.body.get("spec", {}).get("clusterSets", ()))
    upstream = _MESSAGES.get(state.reason, "").format(sets=sets, missing=state.unscheduled)
    satisfied = state.reason == "AllDecisionsScheduled" and state.state != "throttled"
    conditions = (
        condition("PlacementMisconfigured", wrong, *configured),
        condition("PlacementSatisfied", satisfied, *reason_and_message(state, upstream)),
    )
    if (status := context.with_conditions(status, *conditions)) != old:
        context.set_status(context.body, status)


def _write_pages(context: SyncContext, groups: list[Object], scores: str) -> list[Object]:
    """Returns the groups as the Placement's status lists them."""
    owner = context.body["metadata"]["name"]
    names = (f"{owner}-decision-{number}" for number in count(1))
    wanted: dict[str, list[str]] = {}
    labels: dict[str, Object] = {}
    summaries = []
    for index, group in enumerate(groups):
        pages = {
            next(names): list(page) for page in [*chunks(group["clusters"], PAGE_SIZE)] or [[]]
        }
        identity = {
            f"{GROUP}/decision-group-name": group["name"],
            f"{GROUP}/decision-group-index": str(index),
        }
        wanted |= pages
        labels |= dict.fromkeys(pages, identity)
        summary = {"decisionGroupIndex": index, "decisionGroupName": group["name"]}
        summaries.append(
            summary | {"decisions": list(pages), "clusterCount": len(group["clusters"])}
        )

    bodies = {page["metadata"]["name"]: page for page in context.observed}
    present = {name: _clusters(body) for name, body in bodies.items()}
    for name, clusters in safe_order(present, wanted, (n for n in names if n not in present)):
        if clusters is None:
            context.delete(bodies[name])
            _record(context, bodies[name], "Delete")
            continue
        # A spare page is in a group too, or those who read the pages by group would fail.
        home = name if name in wanted else next(n for n in wanted if clusters[0] in wanted[n])
        its_labels = {PLACEMENT_LABEL: owner} | labels[home]
        if name not in bodies:
            bodies[name] = context.create(_new_page(context.body, name, its_labels))
            _record(context, bodies[name], "Create")
        elif not its_labels.items() <= bodies[name]["metadata"].get("labels", {}).items():
            bodies[name] = context.patch(bodies[name], {"metadata": {"labels": its_labels}})
        if _clusters(bodies[name]) != clusters:
            decisions = [{"clusterName": cluster, "reason": ""} for cluster in clusters]
            bodies[name] = context.set_status(bodies[name], {"decisions": decisions})
            _record(context, bodies[name], "Update", scores)
    return summaries


def _record(context: SyncContext, page: Object, verb: str, scores: str = "") -> None:
    about, related = reference(context.body), reference(page)
    message = f"Decision {related['name']} is {verb.lower()}d with placement {about['name']}"
    message += f" in namespace {about['namespace']}"
    for reason, text in ((f"Decision{verb}", message), ("ScoreUpdate", scores)):
        if text:
            record(context, about, reason, text, action=f"{reason}d", related=related)


def safe_order(
    present: Pages, wanted: Pages, spare_names: Iterator[str]
) -> Iterator[tuple[str, list[str] | None]]:
    """Pages to write, or with None to delete, so that no cluster which stays is ever on none."""
    pages = {name: set(clusters) for name, clusters in present.items()}
    staying = {cluster for clusters in wanted.values() for cluster in clusters}
    left: dict[str, list[str] | None] = {**wanted, **dict.fromkeys(present.keys() - wanted.keys())}

    def at_risk(name: str) -> Set[str]:
        dropped = pages.get(name, set()).difference(left[name] or ()) & staying
        return dropped.difference(*(clusters for other, clusters in pages.items() if other != name))

    while left:
        name = next((name for name in left if not at_risk(name)), None)
        if name is None:  # Pages trade clusters in a ring, which takes a spare one to break.
            name, clusters = next(spare_names), sorted(at_risk(next(iter(left))))
            pages[name], left[name] = set(clusters), None
            yield name, clusters
        else:
            content = left.pop(name)
            pages[name] = set(content or ())
            yield name, content


def _clusters(page: Object) -> list[str]:
    return [decision["clusterName"] for decision in page.get("status", {}).get("decisions", ())]


def _new_page(placement: Object, name: str, labels: Object) -> Object:
    metadata = placement["metadata"]
    owner = {"apiVersion": placement["apiVersion"], "kind": "Placement", "controller": True}
    owner |= {"name": metadata["name"], "uid": metadata["uid"], "blockOwnerDeletion": True}
    page = {"name": name, "namespace": metadata["namespace"], "labels": labels}
    typed = {"apiVersion": placement["apiVersion"], "kind": "PlacementDecision"}
    return typed | {"metadata": page | {"ownerReferences": [owner]}}
