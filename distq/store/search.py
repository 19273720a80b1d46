"""Look through a partition inside Redis, so that only what is found is sent and kept."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from distq.cache.snapshot import Snapshot
from distq.limits.accounts import has_account
from distq.model.resource import Resource
from distq.redis.keyspace import Keyspace
from distq.store.codec import Usage, decode_usage
from distq.store.requests import Find, MeasureWaitQueues

_GLOB = re.compile(r"[][*?\\]")


def search(space: Keyspace, request: Find) -> Iterator[tuple[str, bytes]]:
    """Names and their values. One may come twice."""
    while request.cursor != "0":
        reply, blobs = space.send(request)
        names = (name.decode(errors="backslashreplace") for name in blobs[::2])
        yield from zip(names, blobs[1::2], strict=True)
        request = replace(request, cursor=reply["cursor"])


def keys_of(
    space: Keyspace,
    kinds: Iterable[type[Resource]],
    namespace: str | None = None,
    name: str | None = None,
) -> list[str]:
    """Kinds with accounts have an index of their own. Any other takes a look at every key."""
    keys = set[str]()
    for kind in kinds:
        parts = [kind.key_kind(), *[namespace][: kind.namespaced], name]
        pattern = "/".join(_GLOB.sub(r"\\\g<0>", part) if part else "*" for part in parts)
        request = Find("limits" if has_account(kind) else "versions", pattern)
        keys.update(key for key, _ in search(space, request))
    return sorted(keys)


def keys_called(space: Keyspace, name: str) -> list[str]:
    """Of any kind and namespace, also of tasks that are not due. It looks at every key."""
    pattern = "*/" + _GLOB.sub(r"\\\g<0>", name)
    found = (search(space, Find(within, pattern)) for within in ("versions", "tasks"))
    return sorted({key for each in found for key, _ in each})


def read_totals(space: Keyspace, snapshot: Snapshot) -> None:
    """Give a snapshot that has only some of the allocations the usage of them all."""
    stored = {account: decode_usage(text) for account, text in search(space, Find("usage"))}
    ledger = snapshot.ledger
    for account in {*stored, *ledger.used, *ledger.reserved}:
        ledger.set_totals(account, *(stored.get(account) or Usage({}, {})))


def wait_queue_lengths(space: Keyspace) -> dict[str, int]:
    pages = space.pages(MeasureWaitQueues())
    return {name: length for page in pages for name, length in (page["lengths"] or {}).items()}
