"""The options of a partition."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, get_args

from msgspec import Meta, field

from distq.clock import Duration, millis, seconds
from distq.errors import InputError
from distq.model.resource import Policy, Shape
from distq.model.selector import parse_label_key

SETTINGS_KEY = "Settings/distq"

_MOST = 10**9

Count = Annotated[int, Meta(ge=0, le=_MOST)]
Seconds = Annotated[float, Meta(ge=0)]
KarmadaFeature = Literal[
    "WorkloadAffinity", "MultiplePodTemplatesScheduling", "EmptyWorkloadPropagation"
]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A partition's options, stored with its objects so that its replicas cannot disagree."""

    throttler_name: str = "kube-throttler"
    """Throttles with another ``spec.throttlerName`` are ignored."""
    scheduler_names: Collection[str] | None = None
    """Only Pods that name one of these schedulers count. None counts them all."""
    throttled_on_equal: bool = False
    """Whether an exact fit is refused."""
    keep_room_after: Duration = 300
    """How long a workload waits for a throttle before freed room is kept for it."""
    status_lag: Duration = 60
    """How long a cluster's status may take to show what was placed on it."""
    require_throttle: bool = False
    """Whether a job that no throttle selects is refused."""
    require_labels: Collection[str] = ()
    """A job that lacks one of these labels, or has it with an empty value, is refused."""
    fair_by: str | None = None
    """A label whose values take turns for freed room. The namespace stands in if it is missing."""
    fair_usage: str | None = None
    """With "time" or a resource, the tenant that has lately used least of that goes first."""
    fair_sharing: bool = False
    """Whether a cohort's spare quota goes to the queue with the lowest dominant share."""
    min_run_time: Duration = 0
    """How long a workload is safe from preemption once it is admitted."""
    karmada_features: Collection[str] = ()
    """What Karmada's own scheduler does only if it is asked to, by upstream's names."""
    wait_for_replicas: bool = True
    """Whether a write returns only once Redis's replicas have it, so that no failover loses it."""
    history_size: int = 20_000
    """How many of the tasks that have ended last have a record."""
    usage_megabytes: int = 32
    """How much the totals of earlier days may take. The oldest days go first."""

    def __post_init__(self) -> None:
        if self.fair_by is not None:
            object.__setattr__(self, "fair_by", _fair_by(self.fair_by))
        if isinstance(self.scheduler_names, str):
            raise TypeError(f"scheduler_names must be a list, such as [{self.scheduler_names!r}]")
        if self.scheduler_names is not None:
            object.__setattr__(self, "scheduler_names", tuple(self.scheduler_names))
        object.__setattr__(self, "require_labels", _require_labels(self.require_labels))
        object.__setattr__(self, "karmada_features", _karmada_features(self.karmada_features))
        for name in ("history_size", "usage_megabytes"):
            if type(count := getattr(self, name)) is not int or not 0 <= count <= _MOST:
                raise InputError(f"{name} must be a whole number from 0 to {_MOST:,}")
        for name in ("keep_room_after", "status_lag", "min_run_time"):
            if seconds(getattr(self, name), name) < 0:
                raise ValueError(f"{name} cannot be negative")
            object.__setattr__(self, name, millis(getattr(self, name)) / 1000)


class SettingsSpec(Shape, frozen=True, forbid_unknown_fields=True):
    throttler_name: str = "kube-throttler"
    scheduler_names: tuple[str, ...] | None = None
    throttled_on_equal: bool = False
    keep_room_after: Seconds = field(default=300, name="keepRoomAfterSeconds")
    status_lag: Seconds = field(default=60, name="statusLagSeconds")
    require_throttle: bool = False
    require_labels: tuple[Annotated[str, Meta(min_length=1)], ...] = ()
    fair_by: str | None = None
    fair_usage: Annotated[str, Meta(pattern=r"^[\w./-]{1,253}\Z")] | None = None
    fair_sharing: bool = False
    min_run_time: Seconds = field(default=0, name="minRunTimeSeconds")
    karmada_features: tuple[KarmadaFeature, ...] = ()
    wait_for_replicas: bool = True
    history_size: Count = 20_000
    usage_megabytes: Count = 32

    def __post_init__(self) -> None:
        if self.fair_by is not None:
            _fair_by(self.fair_by)


def _fair_by(label: str) -> str:
    try:
        return parse_label_key(label)
    except ValueError as error:
        raise InputError(f"fair_by: {error}") from None


def _require_labels(names: Collection[str]) -> tuple[str, ...]:
    is_list = isinstance(names, Collection) and not isinstance(names, str)
    if not (is_list and all(isinstance(name, str) and name for name in names)):
        raise InputError('require_labels must be a list of labels\' keys, such as ["customer"]')
    return tuple(sorted(set(names)))


def _karmada_features(names: Collection[str]) -> tuple[str, ...]:
    known = get_args(KarmadaFeature)
    if isinstance(names, str) or not set(names) <= set(known):
        raise InputError(f"karmada_features must be a list of some of {', '.join(known)}")
    return tuple(sorted(set(names)))


class StoredSettings(Policy, frozen=True):
    group: ClassVar[str] = "distq"
    kind: ClassVar[str] = "Settings"

    spec: SettingsSpec = SettingsSpec()

    def __post_init__(self) -> None:
        if self.key != SETTINGS_KEY:
            raise ValueError("metadata.name must be 'distq': a partition has one Settings")

    @property
    def settings(self) -> Settings:
        return Settings(**{name: getattr(self.spec, name) for name in self.spec.__struct_fields__})


def settings_manifest(settings: Settings) -> dict[str, Any]:
    fields = zip(SettingsSpec.__struct_fields__, SettingsSpec.__struct_encode_fields__, strict=True)
    spec = {camel: getattr(settings, name) for name, camel in fields}
    return {
        "apiVersion": "distq/v1",
        "kind": "Settings",
        "metadata": {"name": "distq"},
        "spec": spec,
    }
