"""The workloads by namespace, label and priority class, to find those that a policy bears on."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import chain

from distq.limits.selectors import needed_values
from distq.model.priority import priority_source
from distq.model.selector import Selector
from distq.model.workload import Workload

# Namespaces and classes are indexed like labels, under keys that no selector can name.
NAMESPACE, PRIORITY_CLASS = " namespace", " class"


class WorkloadIndex:
    def __init__(self) -> None:
        # Many values belong to one workload alone, and a set for each would take too much memory.
        self._labels: dict[str, dict[str, str | set[str]]] = {}

    def add(self, key: str, workload: Workload) -> None:
        for label, value in _entries(workload):
            values = self._labels.get(label) or self._labels.setdefault(label, {})
            keys = values.setdefault(value, key)
            if isinstance(keys, set):
                keys.add(key)
            elif keys != key:
                values[value] = {keys, key}

    def remove(self, key: str, workload: Workload) -> None:
        for label, value in dict(_entries(workload)).items():
            values = self._labels[label]
            if isinstance(keys := values[value], set) and len(keys) > 1:
                keys.discard(key)
            elif len(values) > 1:
                del values[value]
            else:
                del self._labels[label]

    def having(self, label: str, value: str) -> Collection[str]:
        keys = self._labels.get(label, {}).get(value, ())
        return (keys,) if isinstance(keys, str) else keys

    def values(self, label: str) -> Collection[str]:
        return self._labels.get(label, {}).keys()

    def having_any(self, label: str) -> set[str]:
        found = self._labels.get(label, {}).values()
        alone = {keys for keys in found if isinstance(keys, str)}
        alone.update(*[keys for keys in found if not isinstance(keys, str)])
        return alone

    def containing(self, text: str) -> set[str]:
        """The workloads with a label whose value, without regard to case, contains ``text``."""
        found = [
            (keys,) if isinstance(keys, str) else keys
            for label, values in self._labels.items()
            if label not in (NAMESPACE, PRIORITY_CLASS)
            for value, keys in values.items()
            if text in value.casefold()
        ]
        return set(chain.from_iterable(found))

    def narrow(self, selector: Selector, per: str | None, namespaces: list[str]) -> Iterator[str]:
        """At least the workloads in these namespaces that match, and have the label ``per``."""
        choices: list[tuple[str, Collection[str]]] = [(NAMESPACE, namespaces)]
        if not selector.problem():
            present = [r.key for r in selector.match_expressions if r.operator == "Exists"]
            choices += needed_values(selector).items()
            choices += [(label, self.values(label)) for label in (*present, per) if label]
        fewest: list[Collection[str]] = []
        size = float("inf")
        for label, values in sorted(choices, key=lambda choice: len(choice[1])):
            if len(values) < size:
                sets = [self.having(label, value) for value in values]
                if (total := sum(map(len, sets))) < size:
                    fewest, size = sets, total
        return chain.from_iterable(fewest)


def _entries(workload: Workload) -> list[tuple[str, str]]:
    metadata = workload.metadata
    entries = [
        entry for entry in metadata.labels.items() if entry[0] not in (NAMESPACE, PRIORITY_CLASS)
    ]
    entries.append((NAMESPACE, metadata.namespace))
    if isinstance(source := priority_source(workload), str):
        entries.append((PRIORITY_CLASS, source))
    return entries
