"""What every manifest has. Only the fields that can alter a decision are kept."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import Annotated, Any, ClassVar

import msgspec

from distq.model.quantity import Amounts, parse_quantity
from distq.model.times import Time, parse_time, time_if_any

Int32 = Annotated[int, msgspec.Meta(ge=-(2**31), le=2**31 - 1)]
Count = Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)]


class Shape(msgspec.Struct, rename="camel", frozen=True, omit_defaults=True, gc=False):
    """A part of a manifest. Fields that it does not name are ignored.

    There may be millions, and they form no cycles, so the garbage collector need not visit them.
    """

    def digest(self) -> str:
        """The same for equal values, in any process. A new field with a default leaves it be."""
        text = msgspec.json.encode(self, enc_hook=repr, order="sorted")
        return hashlib.blake2b(text, digest_size=8).hexdigest()


def read_scalar(kind: type, value: Any) -> Any:
    """msgspec's hook for the two types that it does not know."""
    return parse_time(value) if kind is Time else parse_quantity(value)


class Metadata(Shape, frozen=True):
    name: str
    namespace: str = ""
    uid: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    deletion_timestamp: Time | None = None
    creation_timestamp: Any = None
    """Few decisions read it, so it is parsed only then."""


class Resource(Shape, frozen=True):
    """A whole manifest. A subclass says which API group and kind it reads."""

    group: ClassVar[str]
    kind: ClassVar[str]
    namespaced: ClassVar[bool] = False
    profile: ClassVar[str] = ""
    has_own_status: ClassVar[bool] = False
    """Whether distq writes its status, so that a user's apply leaves that as it is."""

    metadata: Metadata

    @classmethod
    def key_kind(cls) -> str:
        return cls.kind

    @property
    def problem(self) -> str | None:
        """A mistake for which it is refused, unless an API server has stored it already."""
        return None

    def rule(self) -> dict[str, Any] | None:
        """For a cluster that runs tasks: what a script needs to know of it."""
        return None

    def objection(self, stored: Resource | None) -> str | None:
        """Why a user may not apply it to a partition that has ``stored`` under its key."""
        return None

    @property
    def key(self) -> str:
        metadata = self.metadata
        if self.namespaced:
            return f"{self.key_kind()}/{metadata.namespace}/{metadata.name}"
        return f"{self.key_kind()}/{metadata.name}"

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace

    @property
    def labels(self) -> dict[str, str]:
        return self.metadata.labels

    @property
    def annotations(self) -> dict[str, str]:
        return self.metadata.annotations

    @property
    def created_at(self) -> int | None:
        return time_if_any(self.metadata.creation_timestamp)

    @property
    def deleting(self) -> bool:
        return self.metadata.deletion_timestamp is not None


class Policy(Resource, frozen=True):
    """Says who is admitted, and in which order, whatever the profile."""


class ObservedDecision(Resource, frozen=True):
    """Records what another scheduler decided. It is the starting state of its owner."""

    @property
    def owner(self) -> str:
        """The key of the workload that it belongs to, or its own if it names none."""
        return self.key


Facet = tuple[Hashable, Hashable]
LABEL, DELETING = "label", "deleting"


class Cluster(Resource, frozen=True, dict=True, gc=True):
    """Somewhere to place work."""

    def capacity(self) -> Amounts:
        """The room for what distq places. A resource that is left out has no limit."""
        return {}

    @cached_property
    def limits(self) -> Amounts:
        """``capacity``, worked out once. Do not change it."""
        return self.capacity()

    def size(self, resource: str) -> int | None:
        """How much it has when it is empty. None for no limit."""
        return self.limits.get(resource)

    @property
    def nodes(self) -> Hashable:
        """How its room is divided, if that matters. A change may let something fit."""
        return None

    @property
    def is_unserved(self) -> bool:
        """Whether the cluster is passed over for now, because nothing there would run the work."""
        return False

    def reported_usage(self) -> Amounts | None:
        """Set if ``capacity`` shrinks as work starts, so that a reservation must then end."""
        return None

    def facets(self) -> Iterator[Facet]:
        """The (facet, value) pairs under which the snapshot indexes this cluster."""
        for key, value in self.labels.items():
            yield (LABEL, key), value
        if self.deleting:
            yield DELETING, True
