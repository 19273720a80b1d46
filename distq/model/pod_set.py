"""A *pod set* is a workload's replicas that are alike. Each set gets flavors of its own."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from distq.model.quantity import Amounts
from distq.model.resource import Shape
from distq.model.selector import Requirement, Selector
from distq.model.taint import Toleration

MAIN = "main"


class NodeSelectorTerm(Shape, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Any, ...] = ()


class NodeSelector(Shape, frozen=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()


class NodeAffinity(Shape, frozen=True):
    required_during_scheduling_ignored_during_execution: NodeSelector = NodeSelector()


class Affinity(Shape, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()


class NodeNeeds(Shape, frozen=True):
    """The part of a Pod's spec that says which nodes it may run on."""

    node_selector: dict[str, str] = {}
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()

    @staticmethod
    def of(selector: Selector, tolerations: tuple[Toleration, ...]) -> NodeNeeds:
        required = NodeSelector((NodeSelectorTerm(selector.match_expressions),))
        return NodeNeeds(selector.match_labels, Affinity(NodeAffinity(required)), tolerations)

    def allows(self, labels: Mapping[str, str]) -> bool:
        """Whether a node with these labels could do, whatever other labels it has."""
        if any(labels.get(key, value) != value for key, value in self.node_selector.items()):
            return False
        required = self.affinity.node_affinity.required_during_scheduling_ignored_during_execution
        return not required.node_selector_terms or any(
            all(_holds(each, labels) for each in term.match_expressions if each.key in labels)
            for term in required.node_selector_terms
        )


ANY_NODE = NodeNeeds()


def _holds(requirement: Requirement, labels: Mapping[str, str]) -> bool:
    if requirement.operator not in ("Gt", "Lt"):
        return requirement.matches(labels)
    try:
        (bound,), value = map(int, requirement.values), int(labels[requirement.key])
    except ValueError:
        return False
    return value > bound if requirement.operator == "Gt" else value < bound


class PodSet(NamedTuple):
    name: str
    demand: Amounts
    """Of all its replicas together."""
    needs: NodeNeeds = ANY_NODE
