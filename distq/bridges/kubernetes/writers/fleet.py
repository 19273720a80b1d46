"""A placement's ClusterResourceBindings, and the status of its latest policy snapshot."""

from __future__ import annotations

import hashlib

from distq.admission.plans import make_plan
from distq.admission.states import States
from distq.bridges.kubernetes.protocol import Object
from distq.bridges.kubernetes.writers.context import (
    SyncContext,
    Write,
    condition,
    reason_and_message,
)
from distq.cache.snapshot import Snapshot
from distq.manifests.kinds import convert
from distq.model.decision import Decision
from distq.profiles.fleet.api import LATEST_LABEL, PARENT_LABEL, Binding, PolicySnapshot
from distq.profiles.fleet.picks import Pick, picks_of

_PREFIX = "kubernetes-fleet.io/"
_FINALIZER, _BINDING_FINALIZER = f"{_PREFIX}scheduler-cleanup", f"{_PREFIX}scheduler-crb-cleanup"
_PREVIOUS_STATE = f"{_PREFIX}previous-binding-state"
_REJECTED_SHOWN = 20


def prepare(context: SyncContext, snapshot: Snapshot, states: States) -> Write | None:
    if snapshot.workloads[context.key].deleting:
        return lambda: _clean_up(context)
    state, policy = states.of(context.key), _latest_snapshot(context)
    if state.state == "pending" or policy is None:
        return None
    rejected = _rejected(snapshot, context, state)
    return lambda: _write(context, state, policy, rejected)


def _latest_snapshot(context: SyncContext) -> Object | None:
    """None until KubeFleet's controller has made one for the placement's present policy."""

    def identity(body: Object) -> str:
        typed = convert(PolicySnapshot, body)
        assert isinstance(typed, PolicySnapshot)
        return typed.spec.policy.identity()

    snapshots = (record for record in context.observed if record["kind"] == PolicySnapshot.kind)
    latest = (
        record for record in snapshots if record["metadata"]["labels"].get(LATEST_LABEL) == "true"
    )
    return next((record for record in latest if identity(record) == identity(context.body)), None)


def _rejected(snapshot: Snapshot, context: SyncContext, state: Decision) -> dict[str, str]:
    ranking = make_plan(snapshot, context.key, context.now).outcome.ranking
    named = context.body["spec"].get("policy", {}).get("clusterNames", ())
    reasons = dict.fromkeys(named, "it is not a member")
    if ranking is not None:
        table, before = ranking.table, ranking.candidates
        for name, left in [*ranking.filtered, ("its score", 0)]:
            reasons |= dict.fromkeys(
                table.names_at(table.rows(before & ~left)), f"ruled out by {name}"
            )
            before = left
    names = sorted(reasons.keys() - set(state.clusters))
    return {name: reasons[name] for name in (names if named else names[:_REJECTED_SHOWN])}


def _write(context: SyncContext, state: Decision, policy: Object, rejected: dict[str, str]) -> None:
    _set_finalizer(context, context.body, _FINALIZER, True)
    picks = picks_of(state)
    if state.state in ("scheduled", "partial", "unschedulable"):
        _write_bindings(context, picks, policy["metadata"]["name"])
    generation = policy["metadata"].get("annotations", {}).get(f"{_PREFIX}CRP-generation", "")
    targets = [_chosen(name, pick) for name, pick in sorted(picks.items())]
    targets += ({"clusterName": n, "selected": False, "reason": why} for n, why in rejected.items())
    fulfilled = state.state == "scheduled"
    reason = "SchedulingPolicyFulfilled" if fulfilled else "SchedulingPolicyUnfulfilled"
    scheduled = condition("Scheduled", fulfilled, reason, reason_and_message(state)[1])
    scheduled["observedGeneration"] = policy["metadata"]["generation"]
    status = context.with_conditions(policy.get("status", {}), scheduled)
    status["observedCRPGeneration"] = int(generation or context.body["metadata"]["generation"])
    context.set_status(policy, status | {"targetClusters": targets[:1000]})  # The CRD's limit.


def _write_bindings(context: SyncContext, picks: dict[str, Pick], policy_name: str) -> None:
    live = {}
    for binding in _bindings(context):
        if "deletionTimestamp" in binding["metadata"]:
            _set_finalizer(context, binding, _BINDING_FINALIZER, False)
        else:
            live[binding["spec"]["targetCluster"]] = binding
    for name, pick in picks.items():
        spec: Object = {
            "schedulingPolicySnapshotName": policy_name,
            "clusterDecision": _chosen(name, pick),
        }
        if (body := live.get(name)) is None:
            context.create(_new_binding(context.body, name, spec))
        elif body["spec"]["state"] == "Unscheduled":
            spec["state"] = (
                body["metadata"].get("annotations", {}).get(_PREVIOUS_STATE, "Scheduled")
            )
            context.patch(
                body, {"metadata": {"annotations": {_PREVIOUS_STATE: None}}, "spec": spec}
            )
        elif body["spec"]["schedulingPolicySnapshotName"] != policy_name:
            context.patch(body, {"spec": spec})
    for name, body in live.items():
        if name not in picks and body["spec"]["state"] != "Unscheduled":
            annotations: Object = dict.fromkeys(body["metadata"].get("annotations", ()))
            annotations[_PREVIOUS_STATE] = body["spec"]["state"]
            context.patch(
                body, {"metadata": {"annotations": annotations}, "spec": {"state": "Unscheduled"}}
            )


def _clean_up(context: SyncContext) -> None:
    for binding in _bindings(context):
        released = _set_finalizer(context, binding, _BINDING_FINALIZER, False)
        if "deletionTimestamp" not in binding["metadata"]:
            context.delete(released)
    _set_finalizer(context, context.body, _FINALIZER, False)


def _bindings(context: SyncContext) -> list[Object]:
    return [record for record in context.observed if record["kind"] == Binding.kind]


def _set_finalizer(context: SyncContext, body: Object, finalizer: str, wanted: bool) -> Object:
    present = body["metadata"].get("finalizers", [])
    if (finalizer in present) == wanted:
        return body
    finalizers = [*present, finalizer] if wanted else [f for f in present if f != finalizer]
    return context.patch(body, {"metadata": {"finalizers": finalizers}})


def _chosen(name: str, pick: Pick) -> Object:
    decision: Object = {"clusterName": name, "selected": True, "reason": "picked by the policy"}
    if pick.score is not None:
        decision["clusterScore"] = {"priorityScore": pick.score[0], "affinityScore": pick.score[1]}
    return decision


def _new_binding(placement: Object, cluster: str, spec: Object) -> Object:
    # Upstream's suffix is random. A fixed one makes a repeated create fail, and not duplicate.
    owner = placement["metadata"]
    suffix = hashlib.sha256(f"{owner['uid']}/{cluster}".encode()).hexdigest()[:8]
    name = f"{owner['name'][:26].rstrip('.')}-{cluster[:27].rstrip('.')}-{suffix}"
    metadata = {
        "name": name,
        "labels": {PARENT_LABEL: owner["name"]},
        "finalizers": [_BINDING_FINALIZER],
    }
    spec = spec | {"state": "Scheduled", "targetCluster": cluster, "resourceSnapshotName": ""}
    return {
        "apiVersion": placement["apiVersion"],
        "kind": Binding.kind,
        "metadata": metadata,
        "spec": spec,
    }
