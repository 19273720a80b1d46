"""The requests that a queue takes. Durations are in milliseconds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from distq.redis.request import Request
from distq.redis.script import Script

_COMMANDS = "queue.lua.commands"


class Ending(Struct, frozen=True, omit_defaults=True, gc=False):
    """How a lease ends. A deferred one is stored, so no field may be renamed.

    done     The key leaves, unless an ending was deferred until now.
    back     It was not tried, and returns to its turn.
    backoff  It returns after ``backoff``.
    parked   It returns after ``timeout``, or on one of ``events`` once ``backoff`` is over.
    dead     It stays until it is added again.
    """

    to: Literal["done", "back", "backoff", "parked", "dead"]
    backoff: int | None = None
    timeout: int | None = None
    events: Sequence[str] | None = None
    reason: str | None = None
    cause: str | None = None
    """What to count the move under, if not a failed attempt."""
    timer: str | None = None
    """What to count the move under that the time-out brings."""
    ignore_dirty: bool = False
    """Otherwise a key that was added during the lease is ready again at once."""
    healthy: bool = False
    """The attempt did not fail, so the key's next backoff is the first again."""


DONE, HAND_BACK = Ending("done"), Ending("back")


class RateLimit(Struct, omit_defaults=True):
    """Count a failure. With a ``rate``, also wait for a token from the queue's bucket."""

    burst: int
    rate: float | None = None


class Push(Request):
    script = Script(f"{_COMMANDS}.push", "adds")
    keys: Sequence[str]
    """The keys must be distinct."""
    priorities: Sequence[int] | None = None
    after: int = 0
    group: str | None = None
    raise_only: bool = False


class Delay(Request):
    script = Script(f"{_COMMANDS}.delay", "adds")
    keys: Sequence[str]
    delay: int
    limit: RateLimit | None = None


class Pop(Request):
    script = Script(f"{_COMMANDS}.pop")
    limit: int
    lease: int
    token: str
    finished: list[str] = []
    """Leases to end first, each as its key and then its token."""
    failing: list[str] = []
    """The finished keys whose count of failures is kept."""
    forgiven: list[tuple[str, str]] = []
    """The keys and tokens of leases that an outage kept this caller from renewing or ending."""
    below: int | None = None
    """Keys of this priority and above are left to whoever waits on the list ``urgent``."""
    at_least: int | None = None
    """Only keys of at least this priority are taken. Neither option goes with groups."""


class EndLeases(Request):
    script = Script(f"{_COMMANDS}.end_leases")
    keys: list[str]
    tokens: list[str]
    ending: Ending
    deferred: bool = False
    """Only record the ending, unless there is one, for "done" to carry out."""
    limit: RateLimit | None = None


class Renew(Request):
    script = Script(f"{_COMMANDS}.renew", idempotent=True)
    keys: list[str]
    tokens: list[str]
    lease: int


class Notify(Request):
    script = Script(f"{_COMMANDS}.notify")
    event: str


class Forget(Request):
    script = Script(f"{_COMMANDS}.forget")
    key: str
    cancel_backoff: bool = False
    """Whether begun or deferred, so that the key does not come back."""
    reset_attempts: bool = False


class Candidacy(Struct):
    id: str
    term: int
    longest_sleep: int


class Tick(Request):
    script = Script(f"{_COMMANDS}.tick", idempotent=True)
    candidacy: Candidacy | None = None
    """Without one, the timers are fired unelected."""


class Resign(Request):
    script = Script(f"{_COMMANDS}.resign", idempotent=True)
    id: str
    successor: Candidacy | None = None


class Look(Request):
    script = Script(f"{_COMMANDS}.look", "reads")
    key: str | None = None
    moves: bool = False


class ReadStates(Request):
    script = Script(f"{_COMMANDS}.states", "reads")
    keys: Sequence[str]


class ReadReasons(Request):
    script = Script(f"{_COMMANDS}.reasons", "reads")
    state: Literal["backoff", "dead"]
    cursor: str | None = None


class Inspect(Request):
    script = Script(f"{_COMMANDS}.inspect", "reads")
    limit: int
    """How many keys of each state to list."""


class AuditQueue(Request):
    script = Script(f"{_COMMANDS}.audit", "reads")
    part: str
    """A state, or "entries", "waiters" or "grouped"."""
    cursor: str | None = None


class SetPaused(Request):
    script = Script(f"{_COMMANDS}.set_paused")
    paused: bool


class Administer(Request):
    """An operator's action on these ``keys``, or on the first keys in a ``state``."""

    script = Script(f"{_COMMANDS}.administer")
    keys: Sequence[str] | None = None
    state: str | None = None


class Retry(Administer):
    pass


class Revive(Administer):
    pass


class Remove(Administer):
    pass


# The rest are a BinderQueue's, whose keyspace has this extension.
UNITS = "queue.lua.lib.units"


class AddMembers(Request):
    script = Script(f"{_COMMANDS}.members", "adds")
    members: Sequence[str]
    priority: int
    """For those that are on their own."""
    unit: str | None = None
    rerun: bool = False
    """A member that is leased runs once more."""


class RemoveMember(Request):
    script = Script(f"{_COMMANDS}.members")
    member: str


class SetUnit(Request):
    script = Script(f"{_COMMANDS}.set_unit", "adds")
    unit: str
    cause: str
    set: dict[str, int | str] = {}
    unset: list[str] = []
    activate: bool = False


class UnsetUnit(SetUnit):
    """A ``SetUnit`` that stores nothing new, and so is let through by a full Redis."""

    script = Script(f"{_COMMANDS}.set_unit")


class UnitStatus(Request):
    script = Script(f"{_COMMANDS}.read_units", "reads")
    unit: str


class PendingMembers(Request):
    script = UnitStatus.script
    cursor: str | None = None
