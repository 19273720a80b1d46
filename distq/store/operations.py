"""The third step of a write: what each change means for the ledger and the queue."""

from __future__ import annotations

import logging
from collections.abc import Container, Sequence
from operator import attrgetter

import msgspec

from distq.cache.gangs import class_priority, is_left_to_gang
from distq.cache.snapshot import Snapshot
from distq.clock import millis
from distq.limits.accounts import account_of, has_account
from distq.limits.ledger import NO_ALLOCATION
from distq.limits.names import names_in
from distq.limits.rules import rule_of
from distq.model.gang import PodGroup, implied_manifest
from distq.model.quantity import excess
from distq.model.resource import Cluster, ObservedDecision, Policy, Resource
from distq.model.settings import Settings, StoredSettings
from distq.model.share import (
    ClusterQueue,
    CohortPolicy,
    KueuePolicy,
    LocalQueue,
    ResourceFlavor,
)
from distq.model.tenant import Tenant
from distq.model.throttle import ClusterThrottle, Namespace, Throttle
from distq.model.workload import Workload
from distq.redis.request import Blob
from distq.store.codec import (
    encode_account,
    encode_amounts,
    encode_charges,
    encode_cohort,
    known_kind,
    pack_decision,
    pack_manifest,
)
from distq.store.diff import Change
from distq.store.fetch import Stored
from distq.store.requests import (
    AccountChange,
    EnqueueDeferred,
    WriteConfiguration,
    WriteOperation,
    WriteQuietly,
    WriteWorkload,
)
from distq.store.revisions import revise
from distq.waiting.ranks import tenant_of

log = logging.getLogger("distq")


def operations_for(
    changes: Sequence[Change],
    stored: Stored,
    *,
    by_hub: bool = False,
    unreported: Container[str] = (),
) -> list[WriteOperation]:
    """Configuration comes first, then what runs or ends, and then new work by priority.

    A large write is several scripts, and workers go on in between. In this order they admit
    nothing before its limits, its gang and all that runs already have been stored.
    """
    snapshot = _snapshot_after(changes, stored)
    changes = revise(snapshot, changes, stored, by_hub=by_hub)
    _warn_of_ignored_throttles(changes, snapshot)
    revised: list[WriteOperation] = []
    configuration: list[WriteOperation] = []
    running: list[WriteOperation] = []
    new_work: list[tuple[int, WriteOperation]] = []
    for change in _by_creation(changes):
        key, kind = change.key, known_kind(change.key)
        if not change.is_needed:
            continue
        if change.is_quiet:
            configuration.append(WriteQuietly(key, change.row.version, Blob(change.packed)))
        elif kind is not None and not issubclass(kind, Workload | PodGroup):
            configuration.append(_configuration(change, kind, snapshot, stored))
        else:
            is_gang = kind is not None and issubclass(kind, PodGroup)
            write = _gang(change, snapshot) if is_gang else _workload(change, snapshot)
            if key in unreported and not change.row.version and key in snapshot.workloads:
                profile = snapshot.profiles[(workload := snapshot.workloads[key]).profile]
                footprint = profile.footprint(workload, snapshot.current_decision(key))
                write.reserve = encode_charges(footprint) or None
                write.queue = "defer" if write.reserve and write.queue == "add" else write.queue
            if write.decision is not None:
                revised.append(write)
                continue
            if write.priority is None or write.queue == "defer":
                (configuration if is_gang else running).append(write)
            if write.priority is not None:
                new_work.append(
                    (write.priority, EnqueueDeferred(key) if write.queue == "defer" else write)
                )
    new_work.sort(key=lambda ranked: -ranked[0])
    return [*revised, *configuration, *running, *(operation for _, operation in new_work)]


def _by_creation(changes: Sequence[Change]) -> Sequence[Change]:
    """A share's work arrives in the order of its creation, where that is known."""
    dated = {
        position: created_at
        for position, change in enumerate(changes)
        if isinstance(new := change.new, Workload) and new.has_share
        if (created_at := new.created_at) is not None
    }
    moves = dict(zip(dated, sorted(dated, key=dated.__getitem__), strict=True))
    return [changes[moves.get(position, position)] for position in range(len(changes))]


def _snapshot_after(changes: Sequence[Change], stored: Stored) -> Snapshot:
    """The policies, and the workloads in question, as they will be. It has no clusters."""
    snapshot, changed = Snapshot(), {change.key: change for change in changes}
    for key, row in stored.rows.items():
        change = changed.get(key)
        resource = change.new if change else row.undecodable() or row.resource
        if isinstance(resource, Resource) and not isinstance(resource, _AFFECTS_CHARGES):
            continue
        snapshot.put(key, resource, stored.now)
        if not (change and change.ends_old):
            snapshot.set_decision(key, row.decision)
            snapshot.ledger.set(key, row.allocation)
    return snapshot


_AFFECTS_CHARGES = (Policy, ObservedDecision, Workload, PodGroup)


def _write(change: Change) -> WriteWorkload:
    write = WriteWorkload(change.key, change.row.version, "remove", _manifest(change))
    write.spec = change.new.task_spec() or None if isinstance(change.new, Workload) else None
    write.reset = change.ends_old or "decision" in (change.row.problems or ())
    return write


def _gang(change: Change, snapshot: Snapshot) -> WriteWorkload:
    write = _write(change)
    if change.new is not None:
        write.queue, write.priority = "defer", class_priority(snapshot, change.key) or 0
    return write


def _workload(change: Change, snapshot: Snapshot) -> WriteWorkload:
    key, write = change.key, _write(change)
    workload = snapshot.workloads.get(key)
    if workload is None or not workload.counts(snapshot.settings):
        write.reset = True
        snapshot.ledger.set(key, NO_ALLOCATION)
    elif change.revises and key in snapshot.decisions:
        write.decision = Blob(pack_decision(snapshot.decisions[key]))
    elif change.revises:
        write.reset = True
    if charges := snapshot.charges(key):
        write.charges = encode_charges(charges)
    if snapshot.is_schedulable(key):
        if "decision" in (change.row.problems or ()) and not change.ends_old:
            # The workload may be running, so it keeps what it holds until it is decided again.
            write.charges = encode_charges(change.row.allocation.held)
        write.priority = snapshot.priority(key)
        if key in snapshot.decisions:
            write.queue = "recheck"
        elif not is_left_to_gang(snapshot, key):
            # Work that another scheduler has placed is charged early, and queued in its turn.
            write.queue = "defer" if write.charges else "add"
            write.tenant = tenant_of(snapshot, key)
    if workload is not None and workload.has_share and workload.counts(snapshot.settings):
        write.has_share = True
        if (gang := workload.gang) and (manifest := implied_manifest(gang)):
            write.implied_gang = gang, Blob(pack_manifest(manifest))
    gangs = [w.gang for w in (change.old, workload) if isinstance(w, Workload)]
    for gang in sorted(set(filter(None, gangs))) if any(gangs) else ():
        own = class_priority(snapshot, gang)
        write.gangs.append((gang, (write.priority or 0) if own is None else own))
    return write


def _configuration(
    change: Change, kind: type[Resource], snapshot: Snapshot, stored: Stored
) -> WriteConfiguration:
    old, new = change.old, change.new
    write = WriteConfiguration(change.key, change.row.version, _manifest(change))
    write.mends = bool(change.row.problems)
    if issubclass(kind, Policy):
        write.old_group, write.group = "policy", "policy" if new else None
        write.recount = write.mends or _changes_selection(old, new)
    if issubclass(kind, ObservedDecision):
        write.old_group, write.group = (
            r.owner if isinstance(r, ObservedDecision) else None for r in (old, new)
        )
        write.recount = write.mends or any(
            _is_charged_as_observed(owner, snapshot, stored)
            for owner in (write.old_group, write.group)
            if owner
        )
    if issubclass(kind, StoredSettings):
        write.settings = _encode_settings(
            new.settings if isinstance(new, StoredSettings) else Settings()
        )
    write.serves_shares = issubclass(kind, KueuePolicy | StoredSettings)
    write.is_flavor = kind is ResourceFlavor
    if kind is CohortPolicy:
        write.cohort = encode_cohort(new if isinstance(new, CohortPolicy) else None)
    if rule := rule_of(new) or (new and new.rule()):
        write.rule = msgspec.json.encode(rule, order="sorted").decode()
    if isinstance(new, Tenant):
        write.override = msgspec.json.encode(new.override(), order="sorted").decode()
    if names := names_in(new):
        write.names = msgspec.json.encode(sorted(map(str, names))).decode()
    write.had_names = write.mends or bool(names_in(old))
    if write.recount:
        write.uncounted, write.reroutes = _bearing_on_tasks(change, kind)
    if has_account(kind):
        write.account = _account_change(kind, old, new, stored.now)
    return write


def _changes_selection(old: Resource | None, new: Resource | None) -> bool:
    """Whether a change to a policy may alter which accounts a workload is charged to or may use."""
    match new or old:
        case Throttle() as throttle:
            return not (new and isinstance(old, Throttle) and old.selects_like(throttle))
        case Namespace():
            return (old.labels if old else {}) != (new.labels if new else {})
        case ClusterQueue() as queue:
            return not (new and isinstance(old, ClusterQueue) and old.selects_like(queue))
        case StoredSettings() | LocalQueue() | CohortPolicy() | ResourceFlavor():
            return True
    return False


def _bearing_on_tasks(change: Change, kind: type[Resource]) -> tuple[list[str] | None, bool]:
    """Return a write's ``uncounted`` and ``reroutes``."""
    if issubclass(kind, Throttle | Namespace):
        return [ClusterThrottle.kind if kind is Namespace else change.key], True
    if not issubclass(kind, StoredSettings):
        return None, False
    old, new = (
        each.settings if isinstance(each, StoredSettings) else Settings()
        for each in (change.old, change.new)
    )
    if (old.throttler_name, old.scheduler_names) != (new.throttler_name, new.scheduler_names):
        return [Throttle.kind, ClusterThrottle.kind], True
    routing = attrgetter("fair_by", "fair_usage", "require_throttle")
    return None, routing(old) != routing(new)


def _is_charged_as_observed(owner: str, snapshot: Snapshot, stored: Stored) -> bool:
    """Whether the owner is a workload that was stored before, with no decision of distq's yet."""
    undecided = owner in snapshot.workloads and owner not in snapshot.decisions
    return undecided and bool(stored.rows[owner].version)


def throttle_account(throttle: Resource | None, now: int) -> AccountChange:
    account = account_of(throttle, now)
    change = AccountChange(encode_account(account) if account else None, may_have_increased=True)
    if account and (span := account.schedule.span):
        change.renew_at = sum(span) // 2
    return change


def _account_change(
    kind: type[Resource], old: Resource | None, new: Resource | None, now: int
) -> AccountChange | None:
    if not issubclass(kind, Cluster):
        return throttle_account(new, now)
    account = account_of(new, now)
    change = AccountChange(encode_account(account) if account else None)
    if isinstance(new, Cluster) and isinstance(old, Cluster):
        before, after = old.capacity(), new.capacity()
        usage_before, usage = old.reported_usage(), new.reported_usage()
        is_rearranged = (old.is_unserved, old.nodes) != (new.is_unserved, new.nodes)
        if (before, usage_before) == (after, usage) and not is_rearranged:
            return None
        has_grown = bool(excess(after, before) or before.keys() - after.keys())
        change.may_have_increased = has_grown or is_rearranged
        if usage is not None and usage_before is not None:
            change.usage_growth = encode_amounts(excess(usage, usage_before))
    else:
        change.may_have_increased = new is not None
    return change


def _encode_settings(settings: Settings) -> dict[str, str]:
    """The settings that Lua reads."""
    return {
        "on_equal": "1" if settings.throttled_on_equal else "0",
        "require_throttle": "1" if settings.require_throttle else "0",
        "keep_room_after": str(millis(settings.keep_room_after)),
        "throttler_name": settings.throttler_name,
        "fair_by": settings.fair_by or "",
        "fair_usage": settings.fair_usage or "",
        "skips_replicas": "0" if settings.wait_for_replicas else "1",
        "history_size": str(settings.history_size),
        "usage_megabytes": str(settings.usage_megabytes),
        "status_lag": str(millis(settings.status_lag)),
    }


def _manifest(change: Change) -> Blob | None:
    return Blob(change.packed) if change.new else None


def _warn_of_ignored_throttles(changes: Sequence[Change], snapshot: Snapshot) -> None:
    name = snapshot.settings.throttler_name
    for change in changes:
        if isinstance(change.new, Throttle) and change.new.spec.throttler_name != name:
            log.warning("%s is ignored, as its spec.throttlerName is not %r", change.key, name)
