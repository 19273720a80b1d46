"""Store and delete objects: read what is there, work out what follows, and write that.

Nothing is locked. A key that somebody else changes in between is refused, and goes round again.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from distq.errors import DistqError
from distq.manifests.parsing import Manifest, parse_manifest
from distq.model.settings import SETTINGS_KEY, Settings, StoredSettings
from distq.notes import note
from distq.profiles import warnings_about
from distq.redis.keyspace import Keyspace
from distq.redis.request import chunks
from distq.store.codec import Parsed
from distq.store.diff import Change, Manifests, as_a_user_may, diff, read_affected
from distq.store.fetch import fetch_rows
from distq.store.operations import operations_for
from distq.store.partition import OBJECTS_PER_CALL, new_nonce
from distq.store.requests import Delete, Write, WriteOperation

log = logging.getLogger("distq")

OnProgress = Callable[[str, int, int], None]
"""Told what is being done, how much of it is done, and how much there is."""

_MOST_ROUNDS = 50


@dataclass
class Fence:
    """The right of a partition's one writer. Each write uses the token up, and leaves the next."""

    token: str = field(default_factory=new_nonce)


class Superseded(DistqError):
    def __init__(self) -> None:
        super().__init__("Redis has lost writes, or another replica has taken over the writing")


def write(
    space: Keyspace,
    manifests: Manifests,
    *,
    fence: Fence | None = None,
    on_progress: OnProgress | None = None,
    by_user: bool = False,
    is_implied: bool = False,
    before_storing: Callable[[], None] = lambda: None,
    parsed: Parsed | None = None,
    unreported: Container[str] = (),
) -> dict[str, str]:
    """Store each manifest, or delete the key if it has None.

    Returns "created", "configured", "unchanged", "deleted" or "absent" for each key.
    ``before_storing`` is called once all warnings are given, and may raise. What is stored is
    added to ``parsed``. The ``unreported`` workloads, if they are new, reserve all that they have.
    """
    results: dict[str, str] = {}
    for warning in warnings_about(m.resource for m in manifests.values() if m) if by_user else ():
        log.warning("%s", warning)
    for _ in range(_MOST_ROUNDS):
        stored = read_affected(space, manifests)
        changes = diff(stored, as_a_user_may(stored, manifests) if by_user else manifests)
        operations = operations_for(
            changes, stored, by_hub=fence is not None, unreported=unreported
        )
        before_storing()
        if parsed is not None:
            parsed.update((change.packed, change.new) for change in changes if change.new)
        stale = send_operations(space, operations, stored.epoch, fence, on_progress, is_implied)

        _warn_of_lost_allocations(change for change in changes if change.key not in stale)
        for change in changes:
            if change.key == SETTINGS_KEY and change.key not in stale:
                _note_reset_settings(change, manifests[change.key])
            # A key that an earlier round has written looks unchanged to a later one.
            if change.key in manifests and (change.is_needed or change.key not in results):
                results[change.key] = change.result
        if not (manifests := {key: manifests[key] for key in manifests if key in stale}):
            return results
    raise DistqError(f"{next(iter(manifests))} keeps being changed by others: try again")


def rehearse(space: Keyspace, manifests: Manifests) -> dict[str, str]:
    """Return what a user's ``write`` would, and store nothing."""
    stored = read_affected(space, manifests)
    changes = diff(stored, as_a_user_may(stored, manifests))
    return {change.key: change.result for change in changes if change.key in manifests}


def edit(
    space: Keyspace, keys: Sequence[str], change: Callable[[str, dict[str, Any]], dict[str, Any]]
) -> list[str]:
    """Replace each stored manifest by ``change(key, manifest)``. Returns the keys that exist."""
    edited: list[str] = []
    for _ in range(_MOST_ROUNDS):
        if not (rows := [row for row in fetch_rows(space, keys) if row.resource]):
            return edited
        manifests = {
            row.key: parse_manifest(change(row.key, row.manifest()), "the edit", row.key)
            for row in rows
        }
        stored = read_affected(space, manifests)
        stored.rows.update((row.key, row) for row in rows)  # So that any later change is noticed.
        changes = diff(stored, manifests)
        operations = operations_for(changes, stored)
        stale = send_operations(space, operations, stored.epoch)
        edited += (key for key in manifests if key not in stale)
        keys = [key for key in manifests if key in stale]
    raise DistqError(f"{keys[0]} keeps being changed by others: try again")


def send_operations(
    space: Keyspace,
    operations: Sequence[WriteOperation],
    epoch: str,
    fence: Fence | None = None,
    on_progress: OnProgress | None = None,
    is_implied: bool = False,
) -> set[str]:
    """Returns the keys that must go round again."""
    stale: set[str] = set()
    for number, chunk in enumerate(chunks(operations, OBJECTS_PER_CALL)):
        if on_progress is not None:
            on_progress("Storing", number * OBJECTS_PER_CALL, len(operations))
        kind = Write if any(getattr(operation, "manifest", None) for operation in chunk) else Delete
        request = kind(new_nonce(), epoch, chunk, fence.token if fence else None, is_implied)
        reply = space.send(request).data
        if reply.get("superseded"):
            raise Superseded
        if fence is not None:
            fence.token = request.nonce
        refused = [chunk[position] for position in reply["stale"]]
        if any(
            getattr(each, "recount", None) or getattr(each, "decision", None) for each in refused
        ):
            return {operation.key for operation in operations}  # The rest built on that.
        stale.update(operation.key for operation in refused)
        # Charges still hold under a new epoch only if this very call raised it.
        if reply["epoch"] == request.nonce:
            epoch = request.nonce
    return stale


def _warn_of_lost_allocations(changes: Iterable[Change]) -> None:
    for change in changes:
        if "claim" in (change.row.problems or ()):
            log.warning(
                "%s had a claim that does not decode: `distq check --repair` frees what it held",
                change.key,
            )


def _note_reset_settings(change: Change, manifest: Manifest | None) -> None:
    old, new = change.old, change.new
    if isinstance(old, StoredSettings) and isinstance(new, StoredSettings):
        before, after = vars(old.settings), vars(new.settings)
        reset = [
            f"{name} from {before[name]!r} to {default!r}"
            for name, default in vars(Settings()).items()
            if before[name] != default == after[name]
        ]
        if reset and not (manifest and manifest.only):
            note(f"Settings are replaced as a whole, which has reset {', '.join(reset)}")
