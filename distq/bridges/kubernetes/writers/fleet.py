"""A placement's ClusterResourceBindings, and the status of its latest policy snapshot."""

from __future__ import annotations

import hashlib

from distq.bridges.kubernetes.protocol import Object
from distq.bridges.kubernetes.writers.parcel import Parcel, Write, condition, reason_and_message
from distq.dialects.fleet.api import LATEST_LABEL, PARENT_LABEL, Binding, PolicySnapshot
from distq.dialects.fleet.picks import Pick, picks_of
from distq.hub.planning import make_plan
from distq.hub.snapshot import Snapshot
from distq.hub.states import States
from distq.manifests.kinds import convert
from distq.model.decision import Decision

_PREFIX = "kubernetes-fleet.io/"
_FINALIZER, _BINDING_FINALIZER = f"{_PREFIX}scheduler-cleanup", f"{_PREFIX}scheduler-crb-cleanup"
_PREVIOUS_STATE = f"{_PREFIX}previous-binding-state"
_REJECTED_SHOWN = 20


def prepare(parcel: Parcel, snapshot: Snapshot, states: States) -> Write | None:
    if snapshot.workloads[parcel.key].deleting:
        return lambda: _clean_up(parcel)
    state, policy = states.of(parcel.key), _latest_snapshot(parcel)
    if state.state == "pending" or policy is None:
        return None
    rejected = _rejected(snapshot, parcel, state)
    return lambda: _write(parcel, state, policy, rejected)


def _latest_snapshot(parcel: Parcel) -> Object | None:
    """None until KubeFleet's controller has made one for the placement's present policy."""

    def identity(body: Object) -> str:
        typed = convert(PolicySnapshot, body)
        assert isinstance(typed, PolicySnapshot)
        return typed.spec.policy.identity()

    snapshots = (seed for seed in parcel.seeds if seed["kind"] == PolicySnapshot.kind)
    latest = (seed for seed in snapshots if seed["metadata"]["labels"].get(LATEST_LABEL) == "true")
    return next((seed for seed in latest if identity(seed) == identity(parcel.body)), None)


def _rejected(snapshot: Snapshot, parcel: Parcel, state: Decision) -> dict[str, str]:
    ranking = make_plan(snapshot, parcel.key, parcel.now).outcome.ranking
    named = parcel.body["spec"].get("policy", {}).get("clusterNames", ())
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


def _write(parcel: Parcel, state: Decision, policy: Object, rejected: dict[str, str]) -> None:
    _set_finalizer(parcel, parcel.body, _FINALIZER, True)
    picks = picks_of(state)
    if state.state in ("scheduled", "partial", "unschedulable"):
        _write_bindings(parcel, picks, policy["metadata"]["name"])
    generation = policy["metadata"].get("annotations", {}).get(f"{_PREFIX}CRP-generation", "")
    targets = [_chosen(name, pick) for name, pick in sorted(picks.items())]
    targets += ({"clusterName": n, "selected": False, "reason": why} for n, why in rejected.items())
    fulfilled = state.state == "scheduled"
    reason = "SchedulingPolicyFulfilled" if fulfilled else "SchedulingPolicyUnfulfilled"
    scheduled = condition("Scheduled", fulfilled, reason, reason_and_message(state)[1])
    scheduled["observedGeneration"] = policy["metadata"]["generation"]
    status = parcel.with_conditions(policy.get("status", {}), scheduled)
    status["observedCRPGeneration"] = int(generation or parcel.body["metadata"]["generation"])
    parcel.set_status(policy, status | {"targetClusters": targets[:1000]})  # The CRD's limit.


def _write_bindings(parcel: Parcel, picks: dict[str, Pick], policy_name: str) -> None:
    live = {}
    for binding in _bindings(parcel):
        if "deletionTimestamp" in binding["metadata"]:
            _set_finalizer(parcel, binding, _BINDING_FINALIZER, False)
        else:
            live[binding["spec"]["targetCluster"]] = binding
    for name, pick in picks.items():
        spec: Object = {
            "schedulingPolicySnapshotName": policy_name,
            "clusterDecision": _chosen(name, pick),
        }
        if (body := live.get(name)) is None:
            parcel.create(_new_binding(parcel.body, name, spec))
        elif body["spec"]["state"] == "Unscheduled":
            spec["state"] = (
                body["metadata"].get("annotations", {}).get(_PREVIOUS_STATE, "Scheduled")
            )
            parcel.patch(body, {"metadata": {"annotations": {_PREVIOUS_STATE: None}}, "spec": spec})
        elif body["spec"]["schedulingPolicySnapshotName"] != policy_name:
            parcel.patch(body, {"spec": spec})
    for name, body in live.items():
        if name not in picks and body["spec"]["state"] != "Unscheduled":
            annotations: Object = dict.fromkeys(body["metadata"].get("annotations", ()))
            annotations[_PREVIOUS_STATE] = body["spec"]["state"]
            parcel.patch(
                body, {"metadata": {"annotations": annotations}, "spec": {"state": "Unscheduled"}}
            )


def _clean_up(parcel: Parcel) -> None:
    for binding in _bindings(parcel):
        released = _set_finalizer(parcel, binding, _BINDING_FINALIZER, False)
        if "deletionTimestamp" not in binding["metadata"]:
            parcel.delete(released)
    _set_finalizer(parcel, parcel.body, _FINALIZER, False)


def _bindings(parcel: Parcel) -> list[Object]:
    return [seed for seed in parcel.seeds if seed["kind"] == Binding.kind]


def _set_finalizer(parcel: Parcel, body: Object, finalizer: str, wanted: bool) -> Object:
    present = body["metadata"].get("finalizers", [])
    if (finalizer in present) == wanted:
        return body
    finalizers = [*present, finalizer] if wanted else [f for f in present if f != finalizer]
    return parcel.patch(body, {"metadata": {"finalizers": finalizers}})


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
