"""What a bridge gives the store and the worker, neither of which knows any bridge by name."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

from distq.redis.keyspace import Keyspace

if TYPE_CHECKING:
    from distq.admission.states import States
    from distq.histories.records import Record
    from distq.model.workload import Workload
    from distq.store.excerpt import Excerpt
    from distq.store.informer import Informer
    from distq.tasks.reading import DeferredTask

Object = dict[str, Any]


class Stale(NamedTuple):
    since: int | None
    error: str


class Health(NamedTuple):
    stale: dict[str, Stale]
    """By kind, what the partition has only an old copy of, or none."""
    warnings: list[str]

    @property
    def problem(self) -> str | None:
        return "; ".join(f"{kind} is stale: {s.error}" for kind, s in self.stale.items()) or None


class Remains(NamedTuple):
    """What a runner still has of a task that has ended."""

    status: str = ""
    description: str = ""
    error: str = ""


class Dependency(NamedTuple):
    id: str
    key: str | None
    """None unless it was submitted to this partition, and its runner still has it."""
    status: str


class Wait(NamedTuple):
    """What a runner knows of a task that is not due."""

    jobs: tuple[Dependency, ...] = ()
    """Those that it still waits for."""
    never: str = ""
    """Why it can never become due, if so."""
    has_run: bool = False
    moved_to: str = ""
    """Its runner's status, if by that it no longer waits."""


class Running(NamedTuple):
    """The task that some code runs in."""

    partition: str
    key: str
    labels: Mapping[str, str]
    """Those that what it submits inherits."""


class WorkerCount(NamedTuple):
    registered: int
    alive: int
    busy: int


class Service(Protocol):
    """Threads that a bridge adds to a replica. The watchdog suspends them while it is stalled."""

    def start(self) -> None: ...

    def stop(self) -> None: ...

    def suspend(self, culprit: str | None, reason: str) -> None: ...

    def resume(self) -> None: ...


ServiceFactory = Callable[["Informer", float], Service]
"""Takes the replica's informer, which holds the whole partition, and its lease in seconds."""


class Bridge:
    """Override what you need, and add an instance to ``registry.py``.

    Every process that opens a partition imports every bridge, so import what is heavy late.
    """

    name: ClassVar[str]
    lua_extension: ClassVar[str]
    """The Lua module that adds to the hooks in ``store/lua/lib/hooks.lua``. It runs inside the
    store's scripts, so what it records is stored together with the decision, or not at all.
    """
    control_key: ClassVar[str | None] = None
    """A key that its Lua enqueues in order to have ``reconcile`` called."""

    def reconcile(self, informer: Informer) -> None:
        """Called by the one worker that holds the control key, without the informer's lock."""

    def services(self, **options: Any) -> list[ServiceFactory]:
        """Check the options that a worker was given for this bridge, and say what it is to run."""
        return []

    def render(
        self, source: Informer | Excerpt, states: States, key: str, objects: list[Object]
    ) -> list[Object]:
        """Return a key's objects as the bridge's system would show them, given its decision.

        The first is the key's own manifest, and the others record its decision.
        """
        return objects

    def queues(self, partition: Keyspace) -> dict[str, Keyspace]:
        """The bridge's queues of deliveries by name, to show and audit with the partition."""
        return {}

    def count_workers(self, partition: Keyspace, queues: Sequence[str]) -> list[WorkerCount]:
        """Count the processes that run tasks, for each queue. A bridge with none returns []."""
        return []

    def queues_in_use(self, partition: Keyspace) -> Iterable[str]:
        """The queues that a pool could name, and that have had work or have workers."""
        return ()

    def failed(self, partition: Keyspace) -> Iterable[Workload]:
        """Return the tasks that have failed and could be requeued, oldest first."""
        return ()

    def remains(self, partition: Keyspace, ends: Sequence[Record]) -> dict[str, Remains]:
        """By their numbers, for those of the records that are the bridge's own."""
        return {}

    def waits(
        self, partition: Keyspace, tasks: Sequence[DeferredTask]
    ) -> Iterable[tuple[str, Wait]]:
        """A key and its wait, for each of these tasks that is the bridge's own."""
        return ()

    def running_here(self, client: Any) -> Running | None:
        """The bridge's task that the calling code runs in, if any. Every permit asks this."""
        return None

    def whereabouts(self, partition: Keyspace, key: str) -> str | None:
        """What the bridge knows of a key that the partition lacks, in words that follow the key."""
        return None

    def health(self, partition: Keyspace) -> Health:
        """The bridge's health, for the report, the metrics and the readiness probe."""
        return Health({}, [])

    def counters(self, partition: Keyspace) -> Iterable[tuple[str, str, int]]:
        """A name, a description and a value for each of its metrics."""
        return ()
