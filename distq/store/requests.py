"""The requests that a partition takes, besides those of its queue.

A ``nonce`` is random, and becomes the version of all that the request changes. Amounts are decimal
text, because Lua's numbers are too small for them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct

from distq.queue.requests import Ending, Tick
from distq.redis.request import Blob, Operation, Request
from distq.redis.script import Script
from distq.store.codec import EncodedAmounts, EncodedCharges

_COMMANDS = "store.lua.commands"

Ranked = tuple[str, int]
"""A key and its priority."""


# Writing objects. An operation is carried out only if the key still has the `version` that was
# read, which is "" for none. Without a `manifest`, the object is deleted.


class WriteQuietly(Operation):
    """An edit that cannot alter a decision. Nobody is told of it."""

    key: str
    version: str
    manifest: Blob


class AccountChange(Struct, omit_defaults=True):
    schedule: str | None = None
    """None if the account is deleted."""
    may_have_increased: bool = False
    renew_at: int | None = None
    """When the schedule must be worked out further ahead."""
    usage_growth: EncodedAmounts | None = None
    """For a cluster that has a new status: by how much the usage that it reports has grown."""


class WriteConfiguration(Operation):
    """Any object that is neither a workload nor a gang."""

    key: str
    version: str
    manifest: Blob | None = None
    old_group: str | None = None
    group: str | None = None
    account: AccountChange | None = None
    settings: dict[str, str] | None = None
    """Fields of the partition's ``meta``."""
    recount: bool = False
    """The write may change what throttles select, so it raises the epoch."""
    rule: str | None = None
    """What the scripts that admit tasks need to know of it, as JSON."""
    override: str | None = None
    """For a Tenant: its limits and its weight, as JSON."""
    names: str | None = None
    """The labels, resources and queues that it names, as a JSON list."""
    had_names: bool = False
    uncounted: Sequence[str] | None = None
    """The throttles, or their kinds, that admit no task until the recount is done."""
    reroutes: bool = False
    """Held tasks may have to wait for other accounts now, or as other tenants."""
    mends: bool = False
    """The write replaces a row that does not decode."""
    serves_shares: bool = False
    is_flavor: bool = False
    cohort: str | None = None
    """For a Cohort: its quota, as JSON."""
    """The write may change whom a share admits or evicts."""


class WriteWorkload(Operation):
    """A workload or a gang."""

    key: str
    version: str
    queue: Literal["add", "recheck", "remove", "defer"]
    manifest: Blob | None = None
    priority: int | None = None
    tenant: str | None = None
    reset: bool = False
    """Drop its decision and reservations, as the workload is gone or replaced."""
    charges: EncodedCharges = {}
    """What the workload holds from now on, whether or not that fits."""
    reserve: EncodedCharges | None = None
    """What it has on clusters whose status may not show that yet."""
    gangs: list[Ranked] = []
    """The gangs that the workload is or was a member of, which are enqueued."""
    implied_gang: tuple[str, Blob] | None = None
    """A key and a manifest, to store unless it is there."""
    has_share: bool = False
    spec: dict[str, Any] | None = None
    """What a task of this key is to have in place of its own."""
    decision: Blob | None = None
    """A revised one. If this is refused, so is the later write that is the reason for it."""


class EnqueueDeferred(Operation):
    key: str


WriteOperation = WriteQuietly | WriteConfiguration | WriteWorkload | EnqueueDeferred


class Write(Request):
    script = Script(f"{_COMMANDS}.write", "adds")
    nonce: str
    epoch: str
    operations: Sequence[WriteOperation]
    fencing_token: str | None = None
    is_implied: bool = False
    """The work itself brings these limits, so they are not missed if Redis loses them."""


class Delete(Write):
    """A write that stores no manifest, and so is let through by a full Redis."""

    script = Script(f"{_COMMANDS}.write")


# Committing decisions. Each operation names the lease that it is made under.


class Part(Struct, omit_defaults=True, gc=False):
    """An object whose version must not have changed, and what to store for it, if anything."""

    key: str
    version: str
    decision: Blob | None = None
    charges: EncodedCharges | None = None
    """What the workload holds from now on."""
    reserve: EncodedCharges | None = None
    unreserve: EncodedCharges | None = None
    overcommit: bool = False
    """Reserve even what is not available."""
    destination: str | None = None
    """Where a bridge is to take the workload."""
    ending: Ending | None = None
    """How the key is parked once stored. Without this it leaves the queue."""
    is_peer: bool = False
    """A peer gets a new version all the same, so that any cycle of its own is then refused."""


class Decide(Part, kw_only=True, tag_field="op", tag="decide"):
    """Store this part and its ``members`` together if they fit, or else have the key wait."""

    token: str
    priority: int
    members: Sequence[Part] | None = None
    blocked: bool = False
    """The worker expects the key to wait, and has decided the rest of its batch accordingly."""
    ending_if_waiting: Ending | None = None
    nominated: EncodedCharges | None = None
    """Room that the decision must leave to a nominee."""
    lacks_capacity: Sequence[str] | None = None
    """The kinds of cluster in whose wait queues the key stands even if it is stored."""
    gang_with_spares: str | None = None
    front: bool = False
    """A key that must wait goes ahead of the others of its priority."""
    arrival: int | None = None
    """The key's place among those of its priority, if that was settled when it was stored."""
    order: str | None = None
    """Its rank with its tenant's turn, by which it is compared with held tasks."""
    takes_turn: bool = False
    withdraws: bool = False
    has_preempted: bool = False
    """``Proposal`` explains these three."""
    may_preempt: bool = False
    """The share may preempt, so its wait queue is served if the key joins it."""
    is_untried: bool = False
    """The workload is served before its own cycle, which it then no longer needs."""
    served_under: str | None = None
    """For a waiter: the control key under whose lease it is decided."""
    served_for: str | None = None
    """Why the waiter's wait queue was activated."""
    turn_recorders: Sequence[str] | None = None
    """The waiters that record the tenant's turn."""
    may_displace: bool = False
    """The decision may block a nominee, so that room elsewhere is no longer kept for that."""
    started_gang: str | None = None
    """The gang whose start lets this member go alone."""
    enqueue_gang: str | None = None
    deletes_gang: bool = False
    """Unless a member has come meanwhile."""
    independent: list[Ranked] | None = None
    """Members that go alone from now on."""
    promoted: Sequence[str] | None = None
    """Members that wait, and need a cycle to go to the front."""


class DecideInBulk(Operation):
    """Decisions of the simplest sort, with the effect of as many ``Decide``: see ``bulks.lua``."""

    token: str
    index: Blob
    rows: Blob
    """``index`` is [keys, sizes] as JSON, and ``rows`` has each key's decision and allocation."""
    versions: list[str]
    priorities: list[int]
    used: EncodedCharges | None = None
    reserved: EncodedCharges | None = None
    """``used`` and ``reserved`` are the totals of all the decisions."""
    reservers: dict[str, list[int]] | None = None
    """For each cluster, the positions from 1 of those who reserve on it."""
    overcommits: dict[str, bool] | None = None
    relies_on: dict[str, str] | None = None
    destinations: dict[str, str] | None = None
    ending_if_waiting: Ending | None = None


class Evict(Operation):
    """Mark the victims, and keep their room for the preemptor: see ``Evictions``."""

    key: str
    version: str
    token: str
    served_under: str
    victims: Sequence[tuple[str, str, str, int]]
    """Each victim's key and version, the reason, and its priority."""
    kept: EncodedCharges | None = None
    leaving: Sequence[str] = ()


class KeepRoom(Operation):
    """Tell the tasks, which no worker decides, what they must leave to long waiters."""

    key: str
    token: str
    nominations: dict[str, list[tuple[str, str, EncodedCharges]]]
    """For each wait queue, its nominees' keys and ranks, and the room that is kept."""


class FinishServing(Operation):
    key: str
    token: str
    activations: dict[str, str]
    """The active wait queues, as the worker read them."""
    failed: list[Ranked]
    """Waiters that are to have a cycle of their own."""
    complete: bool
    again_at: int | None = None
    """When time alone may next give a waiter room."""


class EndLease(Operation):
    key: str
    token: str
    ending: Ending
    if_as_assumed: bool = False
    """The key is handed back instead if anything before it has not gone as was assumed."""


class Commit(Request):
    script = Script(f"{_COMMANDS}.commit")
    nonce: str
    epoch: str
    position: str
    """The last log entry that the worker builds on."""
    seen: int
    """How many changes the log had when the worker last caught up."""
    sequence: int
    """The queue's sequence number at that time."""
    operations: Sequence[Decide | DecideInBulk | Evict | KeepRoom | FinishServing | EndLease]


# The leader's and the watchdog's.


class PartitionTick(Tick):
    script = Script(f"{_COMMANDS}.tick", idempotent=True)


class Outdated(Struct):
    key: str
    version: str
    priority: int
    cause: str
    action: Literal["cycle", "serve"]


class Requeue(Request):
    script = Script(f"{_COMMANDS}.requeue")
    keys: list[Outdated]


class BeginResync(Request):
    script = Requeue.script


class MoveCursor(Request):
    script = Requeue.script
    position: str


class Correction(Struct):
    key: str
    version: str
    charges: EncodedCharges


class Recount(Request):
    script = Script(f"{_COMMANDS}.recount", idempotent=True)
    nonce: str
    epoch: str
    after: str
    """The log entry that the corrections, or the call before, went by."""
    corrections: Sequence[Correction]
    last: bool = False
    repairs: bool = False
    """Make the corrections although the epoch has been counted."""


class Renewal(Struct):
    key: str
    version: str
    account: AccountChange


class RenewLimits(Request):
    script = Script(f"{_COMMANDS}.upkeep", idempotent=True)
    renewals: Sequence[Renewal]


class Isolate(Request):
    script = Script(f"{_COMMANDS}.isolate")
    key: str
    versions: dict[str, str]
    """The key's own version and, for a gang, its members'."""
    priority: int
    reason: str


class Announce(Request):
    script = Script(f"{_COMMANDS}.presence", idempotent=True)
    name: str
    fields: str | None = None
    """As JSON. None when the process is leaving."""


class NoteThroughput(Request):
    script = Script(f"{_COMMANDS}.throughput")
    count: int
    waited: int
    longest: int


# Repairing.


class BeginRepair(Request):
    script = Script(f"{_COMMANDS}.repair")
    token: str


class UsageCorrection(Struct):
    account: str
    column: str
    missing: EncodedAmounts
    excess: EncodedAmounts


class CorrectUsage(Request):
    script = BeginRepair.script
    token: str
    position: str
    drifts: Sequence[UsageCorrection]


class PruneIndex(Request):
    script = BeginRepair.script
    index: Literal["wait_queues", "reservations"]
    cursor: str | None = None


# Reading.


class ReadChanges(Request):
    script = Script(f"{_COMMANDS}.changes", "reads")
    after: str
    usage: bool = False
    ahead: dict[str, list[str]] = {}
    """Later entries that the reader counts on, each with the keys whose rows it knows already."""
    own_bulks: dict[str, bool] = {}
    """The entries of ``ahead`` whose bulks the reader has already."""
    kinds: dict[str, bool] | None = None
    """As they are in keys. It wants no rows of any others."""
    with_tasks: bool = False


class Scan(Request):
    script = Script(f"{_COMMANDS}.scan", "reads")
    cursor: str
    after: str | None = None
    """The log's head at the page before."""
    with_tasks: bool = False


class ScanMeters(Scan): ...


class FetchRows(Request):
    script = Script(f"{_COMMANDS}.fetch", "reads")
    keys: Sequence[str]


class FetchPolicies(Request):
    script = FetchRows.script
    prefixes: Sequence[str]
    """In text order."""
    after: str | None = None


class FetchThrottles(Request):
    script = FetchRows.script
    fields: Sequence[str]
    """Those of ``selection.lua``."""


class Find(Request):
    script = Script(f"{_COMMANDS}.search", "reads")
    within: Literal[
        "versions",
        "objects",
        "decisions",
        "claims",
        "limits",
        "usage",
        "groups",
        "tasks",
        "wait_counts",
    ]
    pattern: str = "*"
    containing: Sequence[Sequence[Blob]] = ()
    """A value must contain one out of each of these."""
    cursor: str | None = None


class MeasureWaitQueues(Request):
    script = Find.script
    cursor: str | None = None


class ReadLeaves(Request):
    script = Find.script
    cursor: str | None = None


class ReadWaitQueue(Request):
    script = Find.script
    name: str
    limit: int
    after: str | None = None
    """A waiter's rank and key."""


class ReadPastUsage(Request):
    script = Find.script
    gauges: Sequence[str]


class ReadAccounts(Request):
    script = Find.script
    accounts: Sequence[str]
    wait_queues: Sequence[str]


class ListPreemptors(Request):
    script = Find.script


class ReadThroughput(Request):
    script = Script(f"{_COMMANDS}.throughput", "reads")


class ReadBacklog(Request):
    script = Script(f"{_COMMANDS}.backlog", "reads")


class ListProcesses(Request):
    script = Script(f"{_COMMANDS}.presence", "reads")


class AuditPart(Request):
    script = Script(f"{_COMMANDS}.audit", "reads")
    part: int
    """From 1."""
    cursor: str | None = None


class AuditUndecided(Request):
    script = AuditPart.script
    workloads: Sequence[tuple[str, str, str]]
    """Each workload's key, its version, and the key of its gang or else its own again."""


# Sources.


class LookForSources(Request):
    script = Script(f"{_COMMANDS}.sources", "reads")


class ListSources(Request):
    script = LookForSources.script
    prefixes: Sequence[str]
    """In text order, and none within another."""
    after: str | None = None


class FetchSources(Request):
    script = LookForSources.script
    keys: Sequence[str]


class SourceChange(Struct):
    """An empty record stands for none."""

    key: str
    before: Blob
    after: Blob


class StoreSources(Request):
    script = Script(f"{_COMMANDS}.sources")
    records: Sequence[SourceChange]
