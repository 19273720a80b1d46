"""A placement's bindings, and the status of its latest policy snapshot."""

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
from distq.profiles.fleet.api import (
    LATEST_LABEL,
    PARENT_LABEL,
    Binding,
    NamespacedBinding,
    NamespacedPolicySnapshot,
    PolicySnapshot,
)
from distq.profiles.fleet.picks import Pick, picks_of

_PREFIX = "kubernetes-fleet.io/"
_FINALIZER, _BINDING_FINALIZER = f"{_PREFIX}scheduler-cleanup", f"{_PREFIX}scheduler-crb-cleanup"
_PREVIOUS_STATE = f"{_PREFIX}previous-binding-state"
_REJECTED_SHOWN = 20
_MOST_TARGETS = 1000  # The CRD's limit.

_NEEDED = "needed as specified by the scheduling policy, found {} cluster(s)"
_FULFILLED = f"found all cluster {_NEEDED}"
_UNFULFILLED = f"could not find all clusters {_NEEDED} instead"
_RULED_OUT = {
    "ClusterEligibility": "cluster is not connected to the fleet",
    "ClusterAffinity": "cluster does not match with any of the required cluster affinity terms",
    "TaintToleration": "taint cannot be tolerated",
    "NamespaceAffinity": "target namespace does not exist on cluster",
}


def prepare(context: SyncContext, snapshot: Snapshot, states: States) -> Write | None:
    placement = snapshot.workloads[context.key]
    if placement.deleting:
        return lambda: _clean_up(context)
    state, policy = states.of(context.key), _latest_snapshot(context)
    if state.state == "pending" or policy is None or placement.paused:
        return lambda: _release_deleted(context)
    rejected = _rejected(snapshot, context, state)
    return lambda: _write(context, state, policy, rejected)


def snapshots(observed: list[Object]) -> list[Object]:
    return [each for each in observed if each["kind"].endswith(NamespacedPolicySnapshot.kind)]


def _latest_snapshot(context: SyncContext) -> Object | None:
    """None until KubeFleet's controller has made one for the placement's present policy."""

    def identity(body: Object) -> str:
        typed = convert(PolicySnapshot, body)
        assert isinstance(typed, PolicySnapshot)
        return typed.spec.policy.identity()

    for each in snapshots(context.observed):
        is_latest = each["metadata"]["labels"].get(LATEST_LABEL) == "true"
        if is_latest and identity(each) == identity(context.body):
            return each
    return None


def _rejected(snapshot: Snapshot, context: SyncContext, state: Decision) -> dict[str, str]:
    ranking = make_plan(snapshot, context.key, context.now).outcome.ranking
    named = context.body["spec"].get("policy", {}).get("clusterNames", ())
    reasons = {name: f'Specified cluster "{name}" is not found' for name in named}
    if ranking is not None:
        table, before = ranking.table, ranking.candidates
        for plugin, left in [*ranking.filtered, ("", 0)]:
            for name in table.names_at(table.rows(before & ~left)):
                reasons[name] = _why_not(name, plugin, is_named=bool(named))
            before = left
    names = sorted(reasons.keys() - set(state.clusters))
    return {name: reasons[name] for name in (names if named else names[:_REJECTED_SHOWN])}


def _why_not(cluster: str, plugin: str, *, is_named: bool) -> str:
    if not plugin:
        return f'Cluster "{cluster}" does not score high enough'
    why = _RULED_OUT.get(plugin, f"cluster is ruled out by {plugin}")
    if is_named:
        return f'Cluster "{cluster}" is not eligible for resource placement yet: {why}'
    return f"ClusterUnschedulable, {why}"


def _write(context: SyncContext, state: Decision, policy: Object, rejected: dict[str, str]) -> None:
    _release_deleted(context)
    _set_finalizer(context, context.body, _FINALIZER, True)
    picks, upstream = picks_of(state), ""
    fulfilled, is_decided = (
        state.state == "scheduled",
        state.state == "scheduled" or state.unsatisfied,
    )
    if is_decided:
        _write_bindings(context, picks, policy["metadata"]["name"])
        upstream = (_FULFILLED if fulfilled else _UNFULFILLED).format(len(picks))
    reason = "SchedulingPolicyFulfilled" if fulfilled else "SchedulingPolicyUnfulfilled"
    scheduled = condition("Scheduled", fulfilled, reason, reason_and_message(state, upstream)[1])
    scheduled["observedGeneration"] = policy["metadata"]["generation"]
    status = context.with_conditions(old := policy.get("status", {}), scheduled)
    generation = policy["metadata"].get("annotations", {}).get(f"{_PREFIX}CRP-generation", "")
    status["observedCRPGeneration"] = int(generation or context.body["metadata"]["generation"])
    selected = {each["clusterName"] for each in old.get("targetClusters", ()) if each["selected"]}
    # Other words for why a cluster was left out are not worth a write.
    if status != old or selected != set(sorted(picks)[:_MOST_TARGETS]):
        targets = [_chosen(name, pick) for name, pick in sorted(picks.items())]
        targets += ({"clusterName": n, "selected": False, "reason": r} for n, r in rejected.items())
        context.set_status(policy, status | {"targetClusters": targets[:_MOST_TARGETS]})


def _release_deleted(context: SyncContext) -> None:
    """Release deleted bindings at once: their picks ended when the deletion was stored."""
    for binding in _bindings(context):
        if "deletionTimestamp" in binding["metadata"]:
            _set_finalizer(context, binding, _BINDING_FINALIZER, False)


def _write_bindings(context: SyncContext, picks: dict[str, Pick], policy_name: str) -> None:
    bindings = {binding["metadata"]["name"]: binding for binding in _bindings(context)}
    kept = (each for each in bindings.values() if "deletionTimestamp" not in each["metadata"])
    live = {binding["spec"]["targetCluster"]: binding for binding in kept}
    for name, pick in picks.items():
        spec: Object = {
            "schedulingPolicySnapshotName": policy_name,
            "clusterDecision": _chosen(name, pick),
        }
        if (body := live.get(name)) is None:
            new = _new_binding(context.body, name, spec)
            if new["metadata"]["name"] not in bindings:  # Otherwise its end brings another sync.
                context.create(new)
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
    return [
        record for record in context.observed if record["kind"].endswith(NamespacedBinding.kind)
    ]


def _set_finalizer(context: SyncContext, body: Object, finalizer: str, wanted: bool) -> Object:
    present = body["metadata"].get("finalizers", [])
    if (finalizer in present) == wanted:
        return body
    finalizers = [*present, finalizer] if wanted else [f for f in present if f != finalizer]
    return context.patch(body, {"metadata": {"finalizers": finalizers}})


def _chosen(name: str, pick: Pick) -> Object:
    decision: Object = {"clusterName": name, "selected": True}
    text = f'Successfully scheduled resources for placement in "{name}"'
    if pick.score is not None:
        topology, affinity = pick.score
        decision["clusterScore"] = {"priorityScore": topology, "affinityScore": affinity}
        text += f" (affinity score: {affinity}, topology spread score: {topology})"
    return decision | {"reason": f"{text}: picked by scheduling policy"}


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
    scope = {"namespace": owner["namespace"]} if "namespace" in owner else {}
    spec = spec | {"state": "Scheduled", "targetCluster": cluster, "resourceSnapshotName": ""}
    return {
        "apiVersion": placement["apiVersion"],
        "kind": (NamespacedBinding if scope else Binding).kind,
        "metadata": metadata | scope,
        "spec": spec,
    }
