"""What ``lua/lib/selection.lua`` needs to know of a policy in order to select tasks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from distq.limits.selectors import namespace_part, needed_values
from distq.limits.throttles import terms_of
from distq.model.resource import Resource
from distq.model.selector import Selector
from distq.model.throttle import NAME_LABEL, Namespace, Throttle


def rule_of(policy: Resource | None) -> dict[str, Any] | None:
    if isinstance(policy, Namespace):
        return policy.labels | {NAME_LABEL: policy.name}
    if not isinstance(policy, Throttle):
        return None
    terms = [
        _without_empty(
            pods=None if term.malformed else term.pods,
            namespaces=term.namespaces,
            malformed=bool(term.malformed),
            needs=[
                [f"{key}={value}" for value in values]
                for key, values in _needed(term.pods, term.namespaces).items()
            ],
        )
        for term in terms_of(policy)
    ]
    options = policy.options
    own = _without_empty(per=options.per, fair_by=options.fair_by, malformed=bool(options.problem))
    own |= _without_empty(share_by=options.share_by, shares=dict.fromkeys(options.shares, True))
    return {"throttler": policy.spec.throttler_name, "terms": terms, **own}


def fields_for(namespace: str, labels: Mapping[str, str]) -> list[str]:
    """The fields that have the rules which may select a workload with these ``lookup_labels``."""
    pairs = ["", *(f"{key}={value}" for key, value in labels.items())]
    return [f"{scope} {pair}" for scope in (namespace, "*") for pair in pairs]


def _needed(pods: Selector, namespaces: Selector | None) -> dict[str, Sequence[str]]:
    return needed_values(pods) | namespace_part(needed_values(namespaces or Selector()))


def _without_empty(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}
