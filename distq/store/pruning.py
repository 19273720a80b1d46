"""The objects that were applied under one name. Their annotation is what counts, and the set
``applied:<name>`` only says where to look.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from redis.utils import str_if_bytes

from distq.errors import InputError
from distq.manifests.parsing import Manifest, is_name, parse_manifest
from distq.redis.keyspace import Keyspace
from distq.redis.request import chunks
from distq.store.diff import Manifests
from distq.store.fetch import fetch_rows

APPLIED_AS = "distq/applied-as"


class AppliedSet:
    def __init__(self, space: Keyspace, name: str) -> None:
        if not is_name(name) or name.startswith("-"):  # As in --prune --dry-run.
            raise InputError(f'prune must be a name such as "shop", not {name!r:.60}')
        self._space, self._name, self._key = space, name, space.key(f"applied:{name}")
        self._lacking: list[str] = []

    def changes_to(self, manifests: Manifests) -> Manifests:
        """Return the manifests with this name on them, and None for each member that they lack."""
        members = {
            str_if_bytes(key) for key in self._space.client.sscan_iter(self._key, count=1000)
        }
        self._lacking = sorted(members - manifests.keys())
        rows = fetch_rows(self._space, self._lacking)
        own = [r.key for r in rows if r.resource and self._is_named_in(r.resource.annotations)]
        marked = {key: each and self._marked(key, each) for key, each in manifests.items()}
        return marked | dict.fromkeys(own)

    def add(self, keys: Iterable[str]) -> None:
        """Call this before they are stored, so that a later apply finds them after a kill."""
        for some in chunks(list(keys)):
            self._space.client.sadd(self._key, *some)

    def forget_lacking(self) -> None:
        for some in chunks(self._lacking):
            self._space.client.srem(self._key, *some)

    def _is_named_in(self, annotations: dict[str, str]) -> bool:
        return annotations.get(APPLIED_AS) == self._name

    def _marked(self, key: str, manifest: Manifest) -> Manifest:
        if manifest.only:  # These settings amend the stored ones, whoever applied those.
            return manifest
        metadata = manifest.body["metadata"]
        annotations = metadata.get("annotations", {}) | {APPLIED_AS: self._name}
        body = manifest.body | {"metadata": metadata | {"annotations": annotations}}
        return replace(parse_manifest(body, manifest.read_from, key), warnings=())
