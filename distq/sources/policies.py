"""Which of Karmada's policies claims a template, and the binding that comes of it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from copy import deepcopy
from typing import Any

from distq.manifests.names import with_suffix
from distq.manifests.parsing import Manifest
from distq.model.priority import PRIORITY_ANNOTATION
from distq.model.quantity import Amounts, add_amounts, amounts_of, format_amounts
from distq.profiles.karmada.api import ClusterResourceBinding, ResourceBinding
from distq.sources.api import PropagationPolicy, ResourceSelector, Source, TemplateSpec, source_key

_NEVER_PROPAGATED = re.compile(r"(karmada-(system|cluster|es-.*)|kube-.*)")
_OWN_GROUPS = re.compile(r"\w+\.karmada\.io/.*")

Slot = tuple[str, str, str, str]
"""A policy's namespace, and the API version, kind and name that it selects, if it names one."""


class Policies:
    def __init__(self, manifests: Iterable[Manifest]) -> None:
        self._selectors: dict[Slot, list[tuple[ResourceSelector, Manifest]]] = {}
        for manifest in manifests:
            for each in policy_of(manifest).spec.resource_selectors:
                slot = policy_of(manifest).namespace, each.api_version, each.kind, each.name
                self._selectors.setdefault(slot, []).append((each, manifest))
        self.may_claim_pods = any(slot[1:3] == ("v1", "Pod") for slot in self._selectors)

    def matching(self, template: Source) -> list[Manifest]:
        """The one that claims it comes first."""
        if _NEVER_PROPAGATED.fullmatch(template.namespace) or _OWN_GROUPS.match(
            template.api_version
        ):
            return []
        found = [
            (selector, manifest)
            for scope in {template.namespace, ""}
            for name in (template.name, "")
            for selector, manifest in self._selectors.get(
                (scope, template.api_version, template.kind_name, name), ()
            )
            if _selects(selector, template)
        ]
        return [manifest for _, manifest in sorted(found, key=lambda pair: _precedence(*pair))]


def policy_of(manifest: Manifest) -> PropagationPolicy:
    assert isinstance(manifest.resource, PropagationPolicy)
    return manifest.resource


def selected_keys(policy: PropagationPolicy) -> Iterator[str]:
    """The keys of the templates that it may select. One that ends in a slash is a prefix."""
    for each in policy.spec.resource_selectors:
        namespace = policy.namespace or each.namespace
        if namespace and each.name:
            yield source_key(each.api_version, each.kind, namespace, each.name)
        else:
            yield f"{source_key(each.api_version, each.kind, namespace)}/"


def _selects(selector: ResourceSelector, template: Source) -> bool:
    labels = None if selector.name else selector.label_selector
    is_here = selector.namespace in ("", template.namespace)
    return is_here and (labels is None or labels.matches(template.selectable_labels))


def _precedence(selector: ResourceSelector, manifest: Manifest) -> tuple[bool, int, int, str]:
    policy = policy_of(manifest)
    looseness = 0 if selector.name else 1 if selector.label_selector else 2
    return not policy.namespace, -policy.spec.priority, looseness, policy.name


def binding(template: Source, claimant: Manifest | None) -> dict[str, Any]:
    """Without a policy, it has only what the template gives it."""
    kind = ResourceBinding if template.namespace else ClusterResourceBinding
    name = with_suffix(template.name.replace(":", "."), f"-{template.kind_name:.63}").lower()
    scope = {"namespace": template.namespace} if template.namespace else {}
    metadata: dict[str, Any] = {"name": name, **scope}
    resource = {
        "apiVersion": template.api_version,
        "kind": template.kind_name,
        "name": template.name,
    }
    spec: dict[str, Any] = {
        "resource": resource | scope | {"uid": template.metadata.uid},
        "replicas": template.replicas,
        "replicaRequirements": _requirements(template.replica()),
    }
    if claimant is not None:
        wanted = policy_of(claimant).spec
        affinity, labels = wanted.placement.workload_affinity, template.selectable_labels
        terms = {"affinityGroup": affinity.affinity, "antiAffinityGroup": affinity.anti_affinity}
        spec["workloadAffinityGroups"] = {
            group: f"{term.group_by_label_key}={labels[term.group_by_label_key]}"
            for group, term in terms.items()
            if term and term.group_by_label_key in labels
        } or None
        spec["schedulerName"] = wanted.scheduler_name
        spec["placement"] = _with_defaults(claimant.body["spec"].get("placement", {}))
        if priority := wanted.schedule_priority.priority_class_name:
            metadata["annotations"] = {PRIORITY_ANNOTATION: priority}
    return {
        "apiVersion": f"{kind.group}/v1alpha2",
        "kind": kind.kind,
        "metadata": metadata,
        "spec": spec,
    }


def _with_defaults(written: dict[str, Any]) -> dict[str, Any]:
    placement = deepcopy(written)
    scheduling = placement.get("replicaScheduling", {})
    if scheduling.setdefault("replicaSchedulingType", "Divided") == "Divided":
        preference = scheduling.get("replicaDivisionPreference")
        scheduling["replicaDivisionPreference"] = preference or "Weighted"
    for constraint in placement.get("spreadConstraints", ()):
        if not (constraint.get("spreadByField") or constraint.get("spreadByLabel")):
            constraint["spreadByField"] = "cluster"
        constraint["minGroups"] = constraint.get("minGroups") or 1
    return placement


def _requirements(pod: TemplateSpec | None) -> dict[str, Any] | None:
    """Unlike kube-scheduler, Karmada knows neither sidecars nor a Pod's own resources."""
    if pod is None:
        return None
    amounts: Amounts = {}
    for container in pod.containers:
        add_amounts(amounts, container.resources.amounts())
    for container in pod.init_containers:
        asked = container.resources.amounts().items()
        amounts |= {name: n for name, n in asked if n > amounts.get(name, 0)}
    add_amounts(amounts, amounts_of(pod.overhead))
    nodes = pod.affinity.get("nodeAffinity")
    required = isinstance(nodes, dict) and nodes.get(
        "requiredDuringSchedulingIgnoredDuringExecution"
    )
    claim = {
        "nodeSelector": pod.node_selector,
        "tolerations": pod.tolerations,
        "hardNodeAffinity": required,
    }
    requirements = {
        "resourceRequest": format_amounts({name: n for name, n in amounts.items() if n}),
        "nodeClaim": {name: value for name, value in claim.items() if value},
    }
    return {name: value for name, value in requirements.items() if value} or None
