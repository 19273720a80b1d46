"""The kinds that distq reads, and their keys."""

from __future__ import annotations

from typing import Any, TypeVar

import msgspec

from distq.errors import InputError
from distq.model.gang import CoschedulingPodGroup, KueuePodGroup, PodGroup, VolcanoPodGroup
from distq.model.priority import PriorityClass
from distq.model.resource import Resource, read_scalar
from distq.model.settings import StoredSettings
from distq.model.share import KINDS as SHARE_KINDS
from distq.model.tenant import Tenant
from distq.model.throttle import ClusterThrottle, Namespace, Throttle
from distq.profiles import PROFILES

R = TypeVar("R", bound=Resource)

KINDS: tuple[type[Resource], ...] = (
    *(kind for profile in PROFILES for kind in profile.kinds),
    Throttle,
    ClusterThrottle,
    Tenant,
    Namespace,
    PriorityClass,
    PodGroup,
    CoschedulingPodGroup,
    KueuePodGroup,
    VolcanoPodGroup,
    StoredSettings,
    *SHARE_KINDS,
)
_BY_NAME = {(kind.group, kind.kind): kind for kind in KINDS}
_BY_KEY = {kind.key_kind().lower(): kind for kind in KINDS}
_SHORT_NAMES = {
    "po": "pod",
    "ns": "namespace",
    "crp": "clusterresourceplacement",
    "rp": "resourceplacement",
    "rb": "resourcebinding",
    "cq": "clusterqueue",
    "lq": "localqueue",
    "crb": "clusterresourcebinding",
}

# kubectl's copy of the whole manifest would make every edit look like one that matters.
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def kind_of(manifest: dict[str, Any]) -> type[Resource] | None:
    return _BY_NAME.get((manifest["apiVersion"].rpartition("/")[0], manifest["kind"]))


def kind_of_key(key: str) -> type[Resource]:
    kind = _BY_KEY.get(key.partition("/")[0].lower())
    if kind is None:
        known = ", ".join(sorted(kind.key_kind() for kind in KINDS))
        raise InputError(f"{key!r} is not a key: it must start with one of {known}")
    return kind


def kinds_called(name: str) -> list[type[Resource]]:
    """By a kind's name, its plural or its short name, in any case."""
    wanted = _SHORT_NAMES.get(name.lower(), name.lower())
    forms = {wanted, wanted.removesuffix("s"), wanted.removesuffix("es")}
    kinds = [kind for kind in KINDS if forms & {kind.kind.lower(), kind.key_kind().lower()}]
    if not kinds:
        raise InputError(
            f"{name!r} is not a kind: use one of {', '.join(sorted({k.kind for k in KINDS}))}"
        )
    return kinds


def checked_key(text: str) -> str:
    """The key as it is stored. The kind may be in any case, and "default" may be left out."""
    kind, names = kind_of_key(text), text.split("/")[1:]
    if kind.namespaced and len(names) == 1:
        names.insert(0, "default")
    if len(names) != 1 + kind.namespaced or not all(names) or not text.isprintable():
        form = "namespace/name" if kind.namespaced else "name"
        raise InputError(f"{text!r} is not a key: write {kind.key_kind()}/{form}")
    return "/".join([kind.key_kind(), *names])


def aliases(key: str) -> list[str]:
    """The keys of the other API groups' objects that a key with a bare kind may stand for."""
    bare, _, names = key.partition("/")
    others = (kind for kind in KINDS if kind.kind == bare != kind.key_kind())
    return [f"{kind.key_kind()}/{names}" for kind in others if kind is not KueuePodGroup]


def convert(kind: type[R], manifest: dict[str, Any]) -> R:
    """Type a normalized manifest. Raises msgspec.ValidationError."""
    resource = msgspec.convert(manifest, kind, dec_hook=read_scalar)
    resource.annotations.pop(LAST_APPLIED, None)
    return resource
