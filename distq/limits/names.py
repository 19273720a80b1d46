"""The names that decide which limits apply. A near miss in one of them would lift a limit."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from distq.errors import InputError
from distq.model.quantity import PODS
from distq.model.rate import RATE
from distq.model.resource import Resource
from distq.model.settings import StoredSettings
from distq.model.share import QUEUE_LABEL, ClusterQueue, CohortPolicy
from distq.model.spelling import is_slip, is_slip_in_resource
from distq.model.tenant import Tenant
from distq.model.throttle import Throttle
from distq.model.workload import Workload

LABEL, REQUIRED, RESOURCE, QUEUE = "label", "required", "resource", "queue"
RATED, POOLED = "rated", "pooled"
"""The resources that a rate counts, and those that a pool lists."""
EVERYWHERE = "*"


class Name(NamedTuple):
    kind: str
    namespace: str
    """That of the work on which it bears."""
    text: str

    def __str__(self) -> str:
        return " ".join(self)

    @classmethod
    def parse(cls, stored: str) -> Name:
        return cls(*stored.split(" ", 2))


def names_in(policy: Resource | None) -> set[Name]:
    labels: list[str | None] = []
    resources: list[str] = []
    names, namespace = set[Name](), EVERYWHERE
    match policy:
        case Throttle(spec=spec, options=options):
            namespace = policy.namespace or EVERYWHERE
            labels += [key for term in policy.terms for key in term.pod_selector.label_keys()]
            labels += options.per, options.fair_by, options.share_by
            resources += options.rated_resources
            names = {Name(RATED, EVERYWHERE, name) for name in options.rated_resources}
            resources += spec.threshold.resource_requests
            for override in spec.temporary_threshold_overrides:
                resources += override.threshold.resource_requests
            resources += [name for window in options.windows for name in window.limits]
        case Tenant(step=step):
            rated = {rate.resource for rate in step.rates} - {RATE}
            labels, resources = [policy.label], [*step.limits, *rated]
            names = {Name(RATED, EVERYWHERE, name) for name in rated}
        case ClusterQueue():
            labels, resources = [QUEUE_LABEL], [quota.name for _, quota in policy.spec.quotas]
        case CohortPolicy():
            resources = [quota.name for _, quota in policy.spec.quotas]
        case StoredSettings(spec=settings):
            labels = [settings.fair_by, *settings.require_labels]
            resources = list(filter(None, {settings.fair_usage} - {"time"}))
            names = {Name(REQUIRED, EVERYWHERE, key) for key in settings.require_labels}
        case Resource() if rule := policy.rule():
            resources, names = [*rule.get("sizes", ())], {Name(QUEUE, EVERYWHERE, rule["queue"])}
            names.update(Name(POOLED, EVERYWHERE, name) for name in resources)
    names.update(Name(LABEL, namespace, key) for key in labels if key)
    return names | {Name(RESOURCE, namespace, name) for name in resources if name != PODS}


class Names:
    """Those of one partition, at one ``version``."""

    def __init__(self, names: Iterable[Name] = (), version: str = "") -> None:
        self.version = version
        self.other_queues = set[str]()
        """Those that are like a pool's, and have been found to be in use beside it."""
        self._known = defaultdict[tuple[str, str], set[str]](set)
        for name in names:
            self._known[name.kind, name.namespace].add(name.text)
        self.meant = lru_cache(maxsize=4096)(self._meant)

    def _meant(self, kind: str, namespace: str, typed: str) -> list[str]:
        """The names of which ``typed`` is a near miss. There are none if it is a name itself."""
        known = self._of(kind, namespace)
        is_near = is_slip_in_resource if kind == RESOURCE else is_slip
        return [] if typed in known else sorted(name for name in known if is_near(typed, name))

    def _of(self, kind: str, namespace: str) -> set[str]:
        return set[str]().union(*(self._known.get((kind, n), ()) for n in (namespace, EVERYWHERE)))

    def check(self, work: Workload, *, is_whole: bool = True) -> None:
        """Unless it ``is_whole``, its labels are added to some that have passed already."""
        if not self._known:
            return
        for kind, given in ((LABEL, work.labels), (RESOURCE, work.requests())):
            for typed, real in self._slips(kind, work.namespace, given):
                raise InputError(
                    f"no limit names the {kind} {typed!r}, so {work.key} would escape those on "
                    f"{real!r}. Did you mean {real}?"
                )
        required = self._known.get((REQUIRED, EVERYWHERE), ()) if is_whole else ()
        if lacking := sorted(key for key in required if not work.labels.get(key)):
            raise InputError(
                f"{work.key} lacks the label {' and '.join(lacking)}, which this partition requires"
            )

    def has_rate(self, resources: Iterable[str]) -> bool:
        return not self._known.get((RATED, EVERYWHERE), set()).isdisjoint(resources)

    def check_cost(self, key: str, resources: Collection[str]) -> None:
        for typed, real in self._slips(RESOURCE, key.split("/")[1], resources):
            raise InputError(f"no limit names the resource {typed!r}. Did you mean {real}?")

    def _slips(
        self, kind: str, namespace: str, given: Collection[str]
    ) -> Iterator[tuple[str, str]]:
        """Each name with the one that was likely meant. Whoever gives both means both."""
        for typed in given:
            meant = self.meant(kind, namespace, typed)
            if meant and not any(real in given for real in meant):
                yield typed, meant[0]
