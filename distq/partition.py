"""The public calls that change a partition."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

import redis

from distq.bridges.registry import BRIDGES, open_partition
from distq.errors import InputError
from distq.manifests.kinds import aliases, checked_key
from distq.manifests.parsing import Objects, parse_objects
from distq.manifests.shorthand import Selecting
from distq.model.resource import Cluster, Policy
from distq.model.settings import SETTINGS_KEY, Settings
from distq.model.tenant import Tenant
from distq.model.workload import Workload
from distq.profiles.jobs.api import Job
from distq.queue.admin import Admin
from distq.redis.keyspace import Client, Keyspace
from distq.sources.api import CLUSTER_POLICY, KNOWN_KINDS, Source
from distq.sources.derivation import Changes
from distq.sources.reading import read_input, source_keys
from distq.store.apply import edit, rehearse, write
from distq.store.fetch import fetch_rows
from distq.store.names import check_names, check_tenants
from distq.store.partition import DEFAULT_PARTITION
from distq.store.pruning import AppliedSet
from distq.store.sources import StoredSources, write_derived
from distq.tasks import changing
from distq.visibility.selection import selected_keys


def apply(
    client: Client,
    objects: Objects,
    *,
    partition: str = DEFAULT_PARTITION,
    settings: Settings | None = None,
    derive: bool = False,
    prune: str | None = None,
    allow_empty: bool = False,
    dry_run: bool = False,
) -> dict[str, str]:
    """Store manifests, each replacing the object of its key, and queue the work among them.

    If any is malformed, raises InputError and stores none. Returns "created", "configured" or
    "unchanged" for each key. Without ``settings``, the partition keeps the ones that it has.
    With ``derive``, Deployments, Jobs, PropagationPolicies and the like are stored too, along with
    the Pods and bindings that a hub would make of them. Otherwise they are skipped.

    With ``prune``, which is a name for these objects, what an earlier apply with that name stored
    and this one lacks is "deleted". That refuses an empty list, unless it has ``allow_empty``.
    With ``dry_run`` it returns the same, and changes nothing.
    """
    manifests = parse_for_apply(objects, settings, derive=derive)
    space = open_partition(client, partition)
    return apply_parsed(
        space, manifests, derive=derive, prune=prune, allow_empty=allow_empty, dry_run=dry_run
    )


def parse_for_apply(objects: Objects, settings: Settings | None, *, derive: bool) -> Changes:
    return (
        read_input(objects, settings, new_names=True)
        if derive
        else parse_objects(objects, settings)
    )


def apply_parsed(
    space: Keyspace,
    manifests: Changes,
    *,
    derive: bool,
    prune: str | None = None,
    allow_empty: bool = False,
    dry_run: bool = False,
    **options: Any,
) -> dict[str, str]:
    """The options are those of ``write``."""

    def store(objects: Changes) -> dict[str, str]:
        return write(space, objects, by_user=True, **options)

    if derive and (dry_run or prune is not None):
        raise InputError("derive does not go with prune or with a dry run")
    if applied := None if prune is None else AppliedSet(space, prune):
        if not (allow_empty or manifests.keys() - {SETTINGS_KEY}):
            raise InputError(
                f"there are no objects, so this would delete all of {prune!r}: if that is meant, "
                "give allow_empty=True or --allow-empty"
            )
        manifests = applied.changes_to(manifests)
    try:
        check_names(space, manifests, lambda: [q for b in BRIDGES for q in b.queues_in_use(space)])
    except InputError:
        if not space.check().has_lost_limits:  # What showed that both were meant is lost too.
            raise
    check_tenants(space, manifests)
    if dry_run:
        options.get("before_storing", list)()
        return rehearse(space, manifests)
    if applied:
        applied.add(manifests)
    results = write_derived(space, manifests, store) if derive else store(manifests)
    if applied:
        applied.forget_lacking()
    changing.catch_up(space)
    objects = (each.resource for each in manifests.values() if each)
    has_limits = any(isinstance(r, Policy | Cluster) and not isinstance(r, Tenant) for r in objects)
    if has_limits and space.check().has_lost_limits:
        Admin(space).set_paused(False)
    return results


def delete(
    client: Client,
    keys: str | Iterable[str] | None = None,
    *,
    selector: Selecting = None,
    namespace: str | None = "default",
    partition: str = DEFAULT_PARTITION,
) -> list[str]:
    """Remove objects and free what they held. Returns the keys of those that existed.

    A ``selector`` adds the workloads with those labels in ``namespace``, or with None in all.
    What was derived from an object goes with it.
    """
    space = open_partition(client, partition)
    named = [stored_key(space, key) for key in _listed(keys, selector)]
    doomed = dict.fromkeys(named + selected_keys(space, selector, namespace, among=Workload))
    found = changing.cancel(space, list(filter(changing.is_task_key, doomed)))
    others = [key for key in doomed if key not in found]
    results = write(space, dict.fromkeys(others)) if others else {}
    for key in others:
        for other in aliases(key):
            if results[key] == "absent":
                results[key] = write(space, {other: None})[other]
    found.update(key for key in others if results[key] == "deleted")
    found |= _delete_sources(space, [key for key in others if key not in found])
    if others:
        changing.catch_up(space)
    return [key for key in doomed if key in found]


def requeue(
    client: Client,
    keys: str | Iterable[str] | None = None,
    *,
    selector: Selecting = None,
    namespace: str | None = "default",
    partition: str = DEFAULT_PARTITION,
) -> list[str]:
    """Have jobs that have ended run again, under their quotas. Returns the keys of those that will.

    A job that has not ended is left as it is, and so is one whose record is no longer kept.
    A ``selector`` is as in ``delete``, but selects among the jobs that have failed.
    """
    space, named = open_partition(client, partition), changing.task_keys(_listed(keys, selector))
    selected = selected_keys(space, selector, namespace, among=None)
    return changing.requeue(space, list(dict.fromkeys(named + selected)))


def set_priority(
    client: Client,
    keys: str | Iterable[str] | None = None,
    priority: int | None = None,
    *,
    selector: Selecting = None,
    namespace: str | None = "default",
    partition: str = DEFAULT_PARTITION,
) -> list[str]:
    """Change jobs' priority. A held one keeps its age. Returns the keys of those that exist.

    A ``selector`` is as in ``delete``. With one, name the argument ``priority``.
    """
    if priority is None:
        raise InputError("set_priority needs a priority, such as priority=10")
    space, named = open_partition(client, partition), changing.task_keys(_listed(keys, selector))
    wanted = list(dict.fromkeys(named + selected_keys(space, selector, namespace, among=Job)))

    def with_priority(key: str, manifest: dict[str, Any]) -> dict[str, Any]:
        return manifest | {"spec": manifest.get("spec", {}) | {"priority": priority}}

    changed = set(changing.set_priority(space, wanted, priority))
    changed.update(edit(space, [key for key in wanted if key not in changed], with_priority))
    return [key for key in wanted if key in changed]


def _listed(keys: str | Iterable[str] | None, selector: Selecting) -> list[str]:
    if keys is None and selector is None:
        raise InputError('give keys, or a selector such as selector={"customer": "acme"}')
    return [keys] if isinstance(keys, str) else list(keys or ())


def keys_in(space: Keyspace, objects: Objects) -> list[str]:
    """The keys of the manifests that distq reads, and of the stored sources among them."""
    if not (stored := StoredSources(space)).has_sources:
        return list(parse_objects(objects))
    manifests = read_input(objects, new_names=True)
    sources = {key for key, each in manifests.items() if isinstance(each.resource, Source)}
    unstored = sources - stored.records(sources).keys()
    return [key for key in manifests if key not in unstored]


def _delete_sources(space: Keyspace, keys: list[str]) -> set[str]:
    meant = {key: source for key in keys for source in source_keys(key)[:1]}
    if not (meant and (stored := StoredSources(space)).has_sources):
        return set()
    found = stored.records(meant.values())
    write_derived(space, dict.fromkeys(found), partial(write, space))
    return {key for key, source in meant.items() if source in found}


def stored_key(space: Keyspace, text: str) -> str:
    """As ``checked_key``, but it may be a source's, or that of a row which distq does not know."""
    try:
        return checked_key(text)
    except InputError as error:
        try:
            if text.isprintable() and next(fetch_rows(space, [text])).version:
                return text
            keys = source_keys(text)
            for key in StoredSources(space).records(keys):
                return key
            if keys and keys[0].partition("/")[0].removesuffix(".batch") in KNOWN_KINDS:
                return keys[0 if keys[0].startswith(CLUSTER_POLICY) else -1]
        except redis.RedisError:
            pass  # The mistyped key is the likelier cause, and the clearer message.
        raise error from None
