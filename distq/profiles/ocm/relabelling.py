"""Which placements a change of one cluster's labels cannot concern, told without a cycle."""

from __future__ import annotations

from collections.abc import Mapping

from distq.framework.profile import MOST_TESTS
from distq.model.selector import Selector
from distq.profiles.ocm.api import ClusterSelector, ManagedCluster, Placement
from distq.profiles.ocm.sets import ClusterSets


class Relabelling:
    """A change of labels, which holds only while the sets and their bindings stay as they are."""

    def __init__(self, old: ManagedCluster, new: ManagedCluster, sets: ClusterSets) -> None:
        self._labels, self._sets = (old.labels, new.labels), sets
        self._changed = {key for key, _ in old.labels.items() ^ new.labels.items()}
        self._claims = {claim.name: claim.value for claim in new.status.cluster_claims}
        self._is_candidate: dict[tuple[str, tuple[str, ...]], tuple[bool, bool]] = {}

    def leaves_alone(self, placement: Placement) -> bool:
        spec, (before, after) = placement.spec, self._labels
        scope = placement.metadata.namespace, spec.cluster_sets
        if (known := self._is_candidate.get(scope)) is None:
            known = self._is_candidate[scope] = (
                self._sets.include(placement, before),
                self._sets.include(placement, after),
            )
        if known == (False, False):
            return True
        if spec.decision_strategy.group_strategy.decision_groups:
            return False
        if known == (True, True) and not self._reads_a_change(placement):
            return True
        matched = matches = not spec.predicates
        for term in spec.predicates:
            selector = term.required_cluster_selector
            if selector.cel_selector.cel_expressions:
                return False
            matched, matches = (
                matched or self._passes(selector, before),
                matches or self._passes(selector, after),
            )
        if known[0] != known[1] and self._sets.candidates(placement)[0].bit_count() <= MOST_TESTS:
            return False  # The reason for having none may change.
        return (known[0] and matched) == (known[1] and matches)

    def _reads_a_change(self, placement: Placement) -> bool:
        for term in placement.spec.predicates:
            selector = term.required_cluster_selector
            labels = selector.label_selector
            if selector.cel_selector.cel_expressions or (
                labels is not None and not self._changed.isdisjoint(labels.label_keys())
            ):
                return True
        return False

    def _passes(self, selector: ClusterSelector, labels: Mapping[str, str]) -> bool:
        return _matches(selector.label_selector, labels) and _matches(
            selector.claim_selector, self._claims
        )


def _matches(selector: Selector | None, labels: Mapping[str, str]) -> bool:
    return selector is None or selector.matches(labels)
