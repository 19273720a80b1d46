"""The names in a partition's limits, as ``limits/lua/lib/names.lua`` stores them."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import lru_cache

from redis.utils import str_if_bytes

from distq.errors import InputError
from distq.limits.names import EVERYWHERE, POOLED, QUEUE, RATED, Name, Names, names_in
from distq.model.settings import StoredSettings
from distq.model.spelling import is_slip
from distq.model.tenant import Tenant
from distq.model.throttle import Throttle
from distq.model.workload import Workload
from distq.notes import warn
from distq.redis.keyspace import Keyspace
from distq.store.diff import Manifests


@dataclass
class Remembered:
    """What this process last read. A script that is given its version says if it is stale."""

    names: Names = field(default_factory=Names)
    has_missed_worker: bool = False
    """It has warned that no distq worker runs."""

    def learn(self, version: str, counts: str | bytes | None) -> Names:
        names = self.names = Names(map(Name.parse, json.loads(counts or "{}")), version)
        return names

    def refresh(self, space: Keyspace, version: str | None = None) -> Names:
        """``version`` is the field ``names`` of ``meta``, if that was just read."""
        if version is None:
            version = str_if_bytes(space.client.hget(space.key("meta"), "names") or "")
        if (names := self.names).version == version:
            return names
        return self.learn(version, space.client.hget(space.key("rules"), "names"))


def remembered(space: Keyspace) -> Remembered:
    """It goes by the address, since some frameworks make a client for each call."""
    options = space.client.get_connection_kwargs()
    service = getattr(space.client.connection_pool, "service_name", None)
    return _remembered(space.name, service, *map(options.get, ("host", "port", "path", "db")))


@lru_cache(maxsize=1024)
def _remembered(*address: object) -> Remembered:
    return Remembered()


def check_names(
    space: Keyspace, manifests: Manifests, queues_in_use: Callable[[], Collection[str]]
) -> None:
    """Refuse a name that is new to the partition and a near miss of another, and work with one."""
    objects = {key: each.resource for key, each in manifests.items() if each and not each.only}
    coming = {key: names for key, each in objects.items() if (names := names_in(each))}
    tasks = [w for w in objects.values() if isinstance(w, Workload) and w.may_need_throttle]
    if not (coming or tasks):
        return
    counts = Counter[str](json.loads(space.client.hget(space.key("rules"), "names") or "{}"))
    before = set(map(Name.parse, counts))
    fields = [f"names of {key}" for key in manifests if key in coming or not manifests[key]]
    for replaced in space.client.hmget(space.key("rules"), fields) if fields else ():
        counts.subtract(json.loads(replaced or "[]"))
    after = set(map(Name.parse, +counts)).union(*coming.values())
    known: dict[tuple[str, str], set[str]] = {}

    def learn(names: Iterable[Name]) -> None:
        for name in names:
            known.setdefault((name.kind, name.text), set()).add(name.namespace)

    learn(after & before)
    # One that has both of two like names makes both known, so those with the most go first.
    for key, names in sorted(coming.items(), key=lambda item: -len(item[1])):
        _check_limit(key, names, known)
        learn(names)
    if new := {name.text for name in after - before if name.kind == QUEUE}:
        _check_queues(new, {name.text for name in after if name.kind == QUEUE}, queues_in_use())
    all_names = Names(after)
    for task in tasks:
        all_names.check(task, is_whole=not task.metadata.uid)


def check_tenants(space: Keyspace, manifests: Manifests) -> None:
    """Refuse a Tenant whose limits no throttle would take, and warn of a weight with no turns."""
    objects = [each.resource for each in manifests.values() if each]
    tenants = [each for each in objects if isinstance(each, Tenant)]
    throttles = [each for each in objects if isinstance(each, Throttle)]
    for label in {tenant.label for tenant in tenants}:
        own = [tenant for tenant in tenants if tenant.label == label]
        rules = json.loads(space.client.hget(space.key("rules"), f"per {label}") or "{}")
        keys = [key for key in rules if key not in manifests]
        keys += [each.key for each in throttles if each.options.per == label]
        for tenant in own:
            if tenant.has_limits and not any(map(tenant.applies_to, keys)):
                named = f" called {tenant.spec.throttle!r}" if tenant.spec.throttle else ""
                raise InputError(
                    f"{tenant.key} would limit nothing, as no throttle{named} has per={label!r}: "
                    "apply one first, or in the same call"
                )
        if any(tenant.spec.weight > 1 for tenant in own):
            fair_by = [each.spec.fair_by for each in objects if isinstance(each, StoredSettings)]
            fair_by += [each.options.fair_by for each in throttles]
            fair_by += [rule.get("fair_by") for rule in rules.values()]
            if label not in (
                *fair_by,
                str_if_bytes(space.client.hget(space.key("meta"), "fair_by")),
            ):
                warn(f"a weight counts only where tenants take turns: set fair_by to {label!r}")


def _check_limit(key: str, names: set[Name], known: dict[tuple[str, str], set[str]]) -> None:
    """``known`` has the namespaces of each kind and text."""
    for kind, namespace, typed in sorted(names):
        if kind in (QUEUE, RATED, POOLED) or (kind, typed) in known:
            continue
        others = Names(
            Name(kind, namespace, text)
            for (its_kind, text), where in known.items()
            if its_kind == kind and (namespace == EVERYWHERE or where & {namespace, EVERYWHERE})
        )
        meant = others.meant(kind, namespace, typed)
        if meant and not any(Name(kind, namespace, real) in names for real in meant):
            raise InputError(
                f"{key} names the {kind} {typed!r}, and another limit names {meant[0]!r}. Spell "
                "them alike or, if both are meant, name both in one limit"
            )


def _check_queues(new: set[str], pooled: set[str], in_use: Collection[str]) -> None:
    for real in sorted(set(in_use) - pooled):
        for typed in sorted(new.difference(in_use)):
            if is_slip(typed, real):
                raise InputError(
                    f"a pool names the queue {typed!r}, which is not in use. Did you mean {real}? "
                    "If both are meant, declare a pool for each"
                )
