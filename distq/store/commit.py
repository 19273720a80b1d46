"""A worker's results on their way to ``commit.lua``."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import lru_cache
from typing import Literal, NamedTuple

from distq.admission.plans import Plan
from distq.admission.proposals import Proposal
from distq.admission.sharing.preemption import Evictions
from distq.cache.assumptions import Assumptions
from distq.cache.gangs import arrival_of
from distq.clock import millis
from distq.limits.accounts import owner_of
from distq.limits.ledger import NO_ALLOCATION
from distq.limits.local_queues import SHARES
from distq.model.decision import UNDECIDED, Decision
from distq.model.rate import RATE
from distq.queue.item import Item
from distq.queue.limiter import ExponentialBackoff
from distq.queue.requests import Ending
from distq.redis.request import Blob
from distq.store.bulk import Bulk
from distq.store.codec import encode_charges, pack_decision
from distq.store.informer import Informer
from distq.store.partition import new_nonce
from distq.store.requests import Commit, Decide, EndLease, Evict, FinishServing, KeepRoom, Part
from distq.waiting.index import wait_index
from distq.waiting.nominations import has_long_waiters, in_wait_queue, order_in_turn
from distq.waiting.ranks import RANK_WIDTH

Result = Literal["stored", "waiting", "refused", "lost", "ended", "served", "evicting"]

# Karmada's figures.
MAX_BACKOFF = 10
_BACKOFF = ExponentialBackoff(1, MAX_BACKOFF)
_MAX_UNSCHEDULABLE_MS = 300_000

_RECHECK_ONE_WAITER_EVERY_MS = 1000

_KEYS_PER_COMMIT = 50
"""A key in a bulk counts half, or nothing if it has accounts, which are best shared by many."""
_FULL = 400  # Workloads and accounts, together. A gang is never split, and may go beyond it.
_LEAVING_PER_UNIT = 4
_IN_BULK = 0.25  # What anything costs in a bulk, by comparison.
_CHARGES_PER_UNIT = 8  # Most of an account's cost is that of reading and writing it, once.


class Committed(NamedTuple):
    results: list[Result]
    """A result for each operation, or for each key of a bulk."""
    lost: set[str]
    """The keys whose leases had passed on."""
    conflicts: int
    """How many decisions did not end as was assumed."""
    waits: list[int]
    """For each workload that is scheduled now and was not before, how long it had waited."""
    evicted: int
    """How many workloads were marked for eviction."""


class PendingCommit:
    def __init__(self, informer: Informer) -> None:
        self.items: list[Item] = []
        """The items whose leases this commit ends."""
        self.assumptions = Assumptions(informer.snapshot)
        """What later cycles take the results to be. Results that come true are confirmed."""
        self._informer = informer
        self._operations: list[Decide | Bulk | Evict | KeepRoom | FinishServing | EndLease] = []
        self._accounts: set[str] = set()
        self._size = 0.0
        self._keys_in_bulk = self.unplaced_in_bulk = 0
        """The second counts the keys that are charged to throttles, and go to no cluster."""
        self._accounts_in_bulk: set[str] = set()
        self._waits: dict[str, int] = {}

    @property
    def is_full(self) -> bool:
        size = self._size + len(self._accounts) + _IN_BULK * len(self._accounts_in_bulk)
        in_bulk = self._keys_in_bulk
        others = len(self.items) - in_bulk + (0 if self._accounts_in_bulk else in_bulk / 2)
        return size >= _FULL or others >= _KEYS_PER_COMMIT

    def decide(self, item: Item, proposal: Proposal) -> bool:
        """``item`` is the proposal's own key, or the control key if a waiter is being served.

        Returns whether an untried workload was served, and so is done with the queue.
        """
        snapshot, key = self._informer.snapshot, proposal.key
        if item.key == key and self._is_simple(proposal):
            self._add_to_bulk(item, proposal)
            return False
        self._operations.append(decide := self._as_operation(item, proposal))
        wait = snapshot.ledger.allocation(key).wait
        if item.key == key:
            self.items.append(item)
            decide.may_displace = self._may_displace(proposal)
        else:
            decide.served_under, decide.served_for = item.key, self._cause(key)
            decide.is_untried = wait is None and key in snapshot.workloads
            if wait and snapshot.has_turns and self._informer.has_tasks:
                order = order_in_turn(snapshot, key, wait.rank, self._informer.now)
                decide.order = order[:RANK_WIDTH]
        if proposal.blocked:
            return False
        self.assumptions.assume_turn(proposal.turn_recorders)
        for plan in proposal.plans:
            self._assume(plan, wait.since if wait else int(item.timestamp * 1000))
        if proposal.decision is not None:
            self.assumptions.assume(key, proposal.decision, NO_ALLOCATION)
        return decide.is_untried and decide.ending is None

    def _as_operation(self, item: Item, proposal: Proposal) -> Decide:
        snapshot, key = self._informer.snapshot, proposal.key
        decide = Decide(
            key,
            self._version(key),
            token=item._token,
            priority=proposal.priority,
            blocked=proposal.blocked,
            front=proposal.front,
            takes_turn=proposal.takes_turn,
            withdraws=proposal.withdraws,
            has_preempted=proposal.has_preempted,
            enqueue_gang=proposal.defers_to,
            deletes_gang=proposal.deletes_gang,
            turn_recorders=proposal.turn_recorders or None,
            may_preempt=proposal.share is not None and proposal.share.share.may_preempt,
            arrival=(arrival_of(snapshot, key) or None) if snapshot.shares.by_key else None,
            ending_if_waiting=self._waiting(item, None) if proposal.requested else None,
        )
        members: list[Part] = []
        if proposal.decision is not None:
            self._set_decision(decide, proposal.decision, item)
            members = [
                self._set_plan(Part(p.key, self._version(p.key)), p, item) for p in proposal.plans
            ]
            decide.independent = [(k, snapshot.priority(k)) for k in proposal.independent]
            decide.gang_with_spares = key if proposal.has_spare_members else None
            decide.promoted = proposal.promoted or None
        elif proposal.plans:
            self._set_plan(decide, proposal.plans[0], item)
            decide.started_gang = snapshot.workloads[key].gang
        for other in proposal.relies_on:
            members.append(Part(other, self._version(other)))
        for other in proposal.peers:
            members.append(Part(other, self._version(other), is_peer=True))
        decide.members = members or None
        if proposal.lacks_capacity:
            decide.lacks_capacity = proposal.lacks_capacity
            decision = proposal.decision or proposal.plans[0].decision
            decide.ending = self._waiting(item, decision.recheck_at)
        if has_long_waiters(snapshot, self._informer.now):
            decide.nominated = encode_charges(proposal.nominated) or None
        return decide

    def _may_displace(self, proposal: Proposal) -> bool:
        """Whether the proposal takes room that a long waiter may be waiting for."""
        snapshot = self._informer.snapshot
        return has_long_waiters(snapshot, self._informer.now) and any(
            account in snapshot.ledger.waiters.lengths for account in proposal.requested
        )

    def evict(self, item: Item, evictions: Evictions) -> None:
        """``item`` is the control key."""
        key, kept = evictions.key, evictions.kept
        priority = self._informer.snapshot.priority
        victims = [(k, self._version(k), why, priority(k)) for k, why in evictions.victims.items()]
        evict = Evict(key, self._version(key), item._token, item.key, victims)
        if kept is not None:
            evict.kept, evict.leaving = encode_charges(kept), evictions.leaving
            self._size += len(evictions.leaving) // _LEAVING_PER_UNIT
        self._operations.append(evict)
        self.assumptions.assume_evictions(key, evictions.victims, kept)

    def keep_room(self, item: Item, closed: Collection[str]) -> None:
        """Publish the nominations of the wait queues that are being served under ``item``."""
        informer = self._informer
        snapshot, now = informer.snapshot, informer.now
        if informer.has_tasks and has_long_waiters(snapshot, now):
            nominations = {
                name: [
                    (each.key, each.order[:RANK_WIDTH], encode_charges(each.kept))
                    for each in in_wait_queue(snapshot, name, now)
                ]
                for name in informer.activations.keys() - {*closed, SHARES, RATE}
            }
            self._operations.append(KeepRoom(item.key, item._token, nominations))

    def finish_serving(
        self,
        item: Item,
        closed: Collection[str],
        failed: list[str],
        *,
        complete: bool,
        again_at: int | None = None,
    ) -> None:
        """End the lease under which waiters were served. Unless ``complete``, more are to come."""
        snapshot, active = self._informer.snapshot, self._informer.activations
        activations = {
            name: activation for name, activation in active.items() if name not in closed
        }
        if snapshot.has_rates:
            again_at = min(
                filter(None, [again_at, wait_index(snapshot).watches.next_due]), default=None
            )
        waiters = [(k, snapshot.priority(k) if k in snapshot.workloads else 0) for k in failed]
        self.items.append(item)
        self.keep_room(item, closed)
        self._operations.append(
            FinishServing(item.key, item._token, activations, waiters, complete, again_at)
        )

    def fail(self, item: Item, reason: str) -> None:
        """An error is not a verdict: the key backs off, and is tried again."""
        text = reason.encode(errors="backslashreplace").decode()[:1000]
        self.end_lease(item, Ending("backoff", _backoff(item.attempts), reason=text))

    def end_lease(self, item: Item, ending: Ending, *, if_as_assumed: bool = False) -> None:
        self.items.append(item)
        self._operations.append(EndLease(item.key, item._token, ending, if_as_assumed))

    def send(self, meanwhile: Callable[[], object] | None = None) -> Committed:
        informer, nonce = self._informer, new_nonce()
        request = Commit(
            nonce,
            informer.epoch,
            informer.furthest,
            informer.seen,
            informer.sequence,
            [each.operation() if isinstance(each, Bulk) else each for each in self._operations],
        )
        reply = informer.space.send(request, meanwhile=meanwhile).data
        lost, conflicts, evicted = set[str](), 0, 0
        results, stored, in_bulk = list[Result](), list[str](), list[str]()
        as_assumed, uncertain = list[str](), set[str]()
        for operation, result in zip(self._operations, reply["results"], strict=True):
            if isinstance(operation, Bulk):
                each = [result] * len(operation.keys) if result == "stored" else result
                own = [
                    key for key, its in zip(operation.keys, each, strict=True) if its == "stored"
                ]
                (in_bulk if result == "stored" else as_assumed).extend(own)
                lost.update(k for k, its in zip(operation.keys, each, strict=True) if its == "lost")
                conflicts += len(each) - len(own)
                results += each
                stored += own
                continue
            if isinstance(operation, KeepRoom):
                continue
            results.append(result)
            if result == "lost":
                lost.add(operation.key)
            if isinstance(operation, Evict):
                conflicts += result != "evicting"
                evicted += len(operation.victims) if result == "evicting" else 0
                uncertain.update(victim for victim, *_ in operation.victims)
            if not isinstance(operation, Decide):
                if not (isinstance(operation, EndLease) and operation.if_as_assumed):
                    uncertain.add(operation.key)
                continue
            conflicts += result != ("waiting" if operation.blocked else "stored")
            # Only Lua knows the rank of a key that joins a wait queue.
            certain = result == "stored" and not (operation.blocked or operation.lacks_capacity)
            parts = operation, *(operation.members or ())
            if informer.snapshot.throttles.rated and any(part.destination for part in parts):
                certain = False  # Lua has reserved the tasks' starts.
            for part in parts:
                (as_assumed.append if certain else uncertain.add)(part.key)
                if result == "stored":
                    stored.append(part.key)
        confirm = self.assumptions.confirm
        known = [key for key in as_assumed if key not in uncertain and confirm(key)]
        # All else comes back with the log.
        informer.run_ahead(reply["head"], nonce, known, list(filter(confirm, in_bulk)))
        waits = [self._waits.pop(key) for key in stored if key in self._waits]
        return Committed(results, lost, conflicts, waits, evicted)

    def _is_simple(self, proposal: Proposal) -> bool:
        """Whether a proposal may be stored in bulk."""
        if proposal.blocked or proposal.decision or proposal.share or not proposal.plans:
            return False
        snapshot, plan = self._informer.snapshot, proposal.plans[0]
        return not (
            proposal.lacks_capacity
            or proposal.peers
            or proposal.front
            or plan.outcome.unreserve
            or plan.decision.unsatisfied
            or plan.decision.recheck_at is not None
            or plan.key in snapshot.ledger.allocations
            or (snapshot.members and snapshot.workloads[plan.key].gang)
            or (snapshot.throttles.rated and any(RATE in r for r in plan.requested.values()))
            or (proposal.nominations and proposal.nominated)
            or self._may_displace(proposal)
        )

    def _add_to_bulk(self, item: Item, proposal: Proposal) -> None:
        bulk, plan = self._operations[-1] if self._operations else None, proposal.plans[0]
        if not (
            isinstance(bulk, Bulk) and bulk.attempts == item.attempts and bulk.token == item._token
        ):
            bulk = Bulk(item._token, item.attempts, self._waiting(item, None))
            self._operations.append(bulk)
        versions = self._informer.versions
        bulk.add(plan, versions[plan.key], proposal.priority)
        for other in proposal.relies_on:
            bulk.relies_on[other] = versions.get(other, "")
        self.items.append(item)
        self._keys_in_bulk += 1
        if plan.requested:
            self._accounts_in_bulk.update(plan.requested)
            self.unplaced_in_bulk += not plan.decision.clusters
        self._size += _IN_BULK * (1 + len(plan.requested) / 2)
        self._assume(plan, int(item.timestamp * 1000))

    def _assume(self, plan: Plan, since: int) -> None:
        """Assume a plan, and note how long its workload has waited if it is now scheduled."""
        before = self._informer.snapshot.decisions.get(plan.key, UNDECIDED)
        if plan.decision.state == "scheduled" != before.state:
            self._waits[plan.key] = max(self._informer.now - min(since, before.since or since), 0)
        plan.assume(self.assumptions)

    def _version(self, key: str) -> str:
        self._size += 1
        return self._informer.versions.get(key, "")

    def _set_decision(self, part: Part, decision: Decision, item: Item) -> None:
        part.decision = Blob(pack_decision(decision))
        if decision.recheck_at is None:
            part.ending = _parked(item.attempts, None) if decision.unsatisfied else None
            return
        left = max(millis((decision.recheck_at - self._informer.now) / 1000), 1)
        if decision.unsatisfied:
            part.ending = _parked(item.attempts, left)
        else:
            part.ending = Ending(
                "parked", 0, left, cause="toleration_running_out", timer="toleration_expired"
            )

    def _set_plan(self, part: Part, plan: Plan, item: Item) -> Part:
        self._set_decision(part, plan.decision, item)
        outcome = plan.outcome
        if plan.charges:
            part.charges = encode_charges(plan.charges)
        if outcome.reserve:
            part.reserve = encode_charges(outcome.reserve)
        if outcome.unreserve:
            part.unreserve = encode_charges(outcome.unreserve)
        self._accounts.update(plan.charges)
        self._size += len(plan.charges) / _CHARGES_PER_UNIT
        self._size += len(outcome.reserve) + len(outcome.unreserve)
        part.overcommit, part.destination = outcome.overcommit, outcome.destination
        return part

    def _waiting(self, item: Item, recheck_at: int | None) -> Ending:
        """A waiter is served when there is room, so a cycle of its own is only a precaution. The
        more there are, the less often each has one, so that a backlog costs nothing while it waits.
        """
        informer = self._informer
        waiters = max(len(informer.snapshot.ledger.waiters.waits), informer.waiting.at_most)
        timeout = max(_MAX_UNSCHEDULABLE_MS, waiters * _RECHECK_ONE_WAITER_EVERY_MS)
        if recheck_at is not None:
            timeout = min(timeout, max(recheck_at - self._informer.now, 1))
        return _parked_for(item.attempts, timeout)

    def _cause(self, waiter: str) -> str:
        wait = self._informer.snapshot.ledger.waiters.waits.get(waiter)
        names = [*wait.wait_queues, *map(owner_of, wait.requested), RATE] if wait else []
        for name in (*names, SHARES):
            if activation := self._informer.activations.get(name):
                return activation.partition(" ")[2]
        return "line_opened"


def _backoff(attempts: int) -> int:
    return millis(_BACKOFF.delay("", attempts - 1))


def _parked(attempts: int, timeout: int | None) -> Ending:
    return _parked_for(attempts, min(timeout or _MAX_UNSCHEDULABLE_MS, _MAX_UNSCHEDULABLE_MS))


@lru_cache(maxsize=64)
def _parked_for(attempts: int, timeout: int) -> Ending:
    return Ending("parked", _backoff(attempts), timeout)
