"""Workload affinity: bindings that are to share their clusters, or to keep apart."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from distq.framework.cycle import Filter
from distq.framework.table import Bits
from distq.model.decision import Decision
from distq.profiles.karmada.api import ResourceBinding
from distq.profiles.karmada.plugins import KarmadaCycle

AFFINITY, ANTI_AFFINITY = "WorkloadAffinity", "WorkloadAntiAffinity"

Group = tuple[str, str, str]
"""A filter's name, a namespace, and the group's name."""


def groups_of(binding: ResourceBinding) -> list[Group]:
    own = binding.spec.workload_affinity_groups
    named = (ANTI_AFFINITY, own.anti_affinity_group), (AFFINITY, own.affinity_group)
    return [(kind, binding.namespace, name) for kind, name in named if name and binding.namespaced]


class Groups:
    def __init__(self, where: Callable[[ResourceBinding, Decision | None], Decision]) -> None:
        """``where`` gives the decision in force, from the stored one."""
        self._where = where
        self._members: dict[Group, dict[str, None]] = {}
        self._bindings: dict[str, ResourceBinding] = {}
        self._stored: dict[str, Decision] = {}

    def put(self, key: str, binding: ResourceBinding | None) -> None:
        for group in groups_of(old) if (old := self._bindings.pop(key, None)) else ():
            del self._members[group][key]
            if not self._members[group]:
                del self._members[group]
        for group in groups_of(binding) if binding else ():
            assert binding is not None
            self._members.setdefault(group, {})[key], self._bindings[key] = None, binding

    def track(self, key: str, stored: Decision | None) -> None:
        if stored is None:
            self._stored.pop(key, None)
        else:
            self._stored[key] = stored

    def peers(self, binding: ResourceBinding) -> list[str]:
        return sorted({key for group in groups_of(binding) for key in self._others(binding, group)})

    def filters(self, binding: ResourceBinding) -> Iterator[Filter]:
        for group in groups_of(binding):

            def allows(cycle: KarmadaCycle, candidates: Bits, group: Group = group) -> Bits:
                for key in self._others(binding, group):
                    if names := self._where(self._bindings[key], self._stored.get(key)).clusters:
                        theirs = cycle.table.named(names)
                        candidates &= theirs if group[0] == AFFINITY else ~theirs
                return candidates | cycle.already_chosen

            yield Filter(group[0], allows)

    def _others(self, binding: ResourceBinding, group: Group) -> list[str]:
        own = binding.key
        return [key for key in self._members.get(group, ()) if key != own]
