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
from distq.store.codec import encode_charges, pack_decision
from distq.store.informer import Informer
from distq.store.partition import new_nonce
from distq.store.requests import Commit, Decide, EndLease, Evict, FinishServing, Part
from distq.store.runs import Run
from distq.waiting.index import wait_index
from distq.waiting.nominations import has_long_waiters

Result = Literal["stored", "waiting", "refused", "lost", "ended", "served", "evicting"]

# Karmada's figures.
MAX_BACKOFF = 10
_BACKOFF = ExponentialBackoff(1, MAX_BACKOFF)
_MAX_UNSCHEDULABLE_MS = 300_000

_RECHECK_ONE_WAITER_EVERY_MS = 1000

_KEYS_PER_COMMIT = 50
"""A key of a run counts half. With accounts it counts nothing, as those are best shared by many."""
_FULL = 400  # Workloads and accounts, together. A gang is never split, and may go beyond it.
_LEAVING_PER_UNIT = 4
_IN_A_RUN = 0.25  # What anything costs there, by comparison.
_CHARGES_PER_UNIT = 8  # Most of an account's cost is that of reading and writing it, once.


class Committed(NamedTuple):
    results: list[Result]
    """One for each operation, or for each key of a run."""
    lost: set[str]
    """The keys whose leases had passed on."""
    conflicts: int
    """How many decisions did not end as was assumed."""
    destinations: dict[str, str]
    """Where a bridge is to take each workload that was admitted."""
    waits: list[int]
    """For each workload that is scheduled now and was not before, how long it had waited."""


class PendingCommit:
    def __init__(self, informer: Informer) -> None:
        self.items: list[Item] = []
        """Those whose leases it ends."""
        self.assumptions = Assumptions(informer.snapshot)
        """What later cycles take its results to be. Those that come true are confirmed."""
        self._informer = informer
        self._operations: list[Decide | Run | Evict | FinishServing | EndLease] = []
        self._accounts: set[str] = set()
        self._size = 0.0
        self._keys_in_runs = self.unplaced_in_runs = 0
        """The second counts those that are charged to throttles, and go to no cluster."""
        self._accounts_in_runs: set[str] = set()
        self._waits: dict[str, int] = {}

    @property
    def is_full(self) -> bool:
        size = self._size + len(self._accounts) + _IN_A_RUN * len(self._accounts_in_runs)
        in_runs = self._keys_in_runs
        others = len(self.items) - in_runs + (0 if self._accounts_in_runs else in_runs / 2)
        return size >= _FULL or others >= _KEYS_PER_COMMIT

    def decide(self, item: Item, proposal: Proposal) -> bool:
        """``item`` is the proposal's own key, or the control key if a waiter is being served.

        Returns whether it is a newcomer that is thereby done with the queue.
        """
        snapshot, key = self._informer.snapshot, proposal.key
        if item.key == key and self._is_simple(proposal):
            self._add_to_run(item, proposal)
            return False
        decide = Decide(key, self._version(key), token=item._token, priority=proposal.priority)
        members: list[Part] = []
        if proposal.decision is not None:
            self._set_decision(decide, proposal.decision, item)
            members = [
                self._set_plan(Part(p.key, self._version(p.key)), p, item) for p in proposal.plans
            ]
            decide.independent = [(k, snapshot.priority(k)) for k in proposal.independent]
        elif proposal.plans:
            self._set_plan(decide, proposal.plans[0], item)
            decide.started_gang = snapshot.workloads[key].gang
        for other in proposal.relies_on:
            members.append(Part(other, self._version(other)))
        for other in proposal.peers:
            members.append(Part(other, self._version(other), is_peer=True))
        decide.members, decide.blocked = members or None, proposal.blocked
        decide.gang_with_spares = proposal.key if proposal.has_spare_members else None
        decide.deletes_gang, decide.enqueue_gang = proposal.deletes_gang, proposal.defers_to
        decide.front, decide.promoted = proposal.front, proposal.promoted or None
        if proposal.lacks_capacity:
            decide.lacks_capacity = proposal.lacks_capacity
            decision = proposal.decision or proposal.plans[0].decision
            decide.ending = self._waiting(item, decision.recheck_at)
        if proposal.requested:
            decide.ending_if_waiting = self._waiting(item, None)
        if has_long_waiters(snapshot, self._informer.now):
            decide.nominated = encode_charges(proposal.nominated) or None
            contested = snapshot.ledger.waiters.lengths
            decide.may_displace = item.key == key and any(
                a in contested for a in proposal.requested
            )
        if (share := proposal.share and proposal.share.share) is not None:
            decide.may_preempt = (
                share.quota.reclaims or share.policy.within_cluster_queue != "Never"
            )
        if snapshot.shares.by_key:
            decide.arrival = arrival_of(snapshot, key) or None
        decide.takes_turn, decide.withdraws = proposal.takes_turn, proposal.withdraws
        decide.has_preempted = proposal.has_preempted
        if item.key == key:
            self.items.append(item)
        else:
            decide.served_under, decide.served_for = item.key, self._cause(key)
            decide.turn_holders = proposal.turn_recorders or None
            is_waiter = key in snapshot.ledger.waiters.waits
            decide.is_newcomer = not is_waiter and key in snapshot.workloads
        self._operations.append(decide)

        if not proposal.blocked:
            self.assumptions.assume_turn(proposal.turn_recorders)
            wait = snapshot.ledger.allocation(key).wait
            since = wait.since if wait else int(item.timestamp * 1000)
            for plan in proposal.plans:
                self._note_wait(plan, since)
                plan.assume(self.assumptions)
            if proposal.decision is not None:
                self.assumptions.assume(key, proposal.decision, NO_ALLOCATION)
        return decide.is_newcomer and not proposal.blocked and decide.ending is None

    def evict(self, item: Item, evictions: Evictions) -> None:
        """``item`` is the control key."""
        key, kept = evictions.key, evictions.kept
        victims = [(k, self._version(k), reason) for k, reason in evictions.victims.items()]
        evict = Evict(key, self._version(key), item._token, item.key, victims)
        if kept is not None:
            evict.kept, evict.leaving = encode_charges(kept), evictions.leaving
            self._size += len(evictions.leaving) // _LEAVING_PER_UNIT
        self._operations.append(evict)
        self.assumptions.assume_evictions(key, evictions.victims, kept)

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
        if snapshot.throttles.rated:
            again_at = min(
                filter(None, [again_at, wait_index(snapshot).watches.next_due]), default=None
            )
        waiters = [(k, snapshot.priority(k) if k in snapshot.workloads else 0) for k in failed]
        self.items.append(item)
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
            [each.operation() if isinstance(each, Run) else each for each in self._operations],
        )
        reply = informer.space.send(request, meanwhile=meanwhile).data
        lost, conflicts, destinations = set[str](), 0, dict[str, str]()
        results, stored, in_runs = list[Result](), list[str](), list[str]()
        as_assumed, uncertain = list[str](), set[str]()
        for operation, result in zip(self._operations, reply["results"], strict=True):
            if isinstance(operation, Run):
                each = [result] * len(operation.keys) if result == "stored" else result
                own = [
                    key for key, its in zip(operation.keys, each, strict=True) if its == "stored"
                ]
                (in_runs if result == "stored" else as_assumed).extend(own)
                lost.update(k for k, its in zip(operation.keys, each, strict=True) if its == "lost")
                if operation.destinations:
                    destinations |= {
                        k: operation.destinations[k] for k in own if k in operation.destinations
                    }
                conflicts += len(each) - len(own)
                results += each
                stored += own
                continue
            results.append(result)
            if result == "lost":
                lost.add(operation.key)
            if isinstance(operation, Evict):
                conflicts += result != "evicting"
                uncertain.update(victim for victim, _, _ in operation.victims)
            if not isinstance(operation, Decide):
                if not (isinstance(operation, EndLease) and operation.if_as_assumed):
                    uncertain.add(operation.key)
                continue
            conflicts += result != ("waiting" if operation.blocked else "stored")
            # Only Lua knows the rank of a key that joins a wait queue.
            certain = result == "stored" and not (operation.blocked or operation.lacks_capacity)
            for part in (operation, *(operation.members or ())):
                (as_assumed.append if certain else uncertain.add)(part.key)
                if result == "stored":
                    stored.append(part.key)
                    if part.destination is not None:
                        destinations[part.key] = part.destination
        confirm = self.assumptions.confirm
        known = [key for key in as_assumed if key not in uncertain and confirm(key)]
        # All else comes back with the log.
        informer.run_ahead(reply["head"], nonce, known, list(filter(confirm, in_runs)))
        waits = [self._waits.pop(key) for key in stored if key in self._waits]
        return Committed(results, lost, conflicts, destinations, waits)

    def _is_simple(self, proposal: Proposal) -> bool:
        """Whether it may be part of a run."""
        if proposal.blocked or proposal.decision or proposal.share or not proposal.plans:
            return False
        snapshot, plan = self._informer.snapshot, proposal.plans[0]
        outcome, lines = plan.outcome, snapshot.ledger.waiters.lengths
        return not (
            proposal.lacks_capacity
            or proposal.peers
            or proposal.front
            or outcome.unreserve
            or plan.decision.unsatisfied
            or plan.decision.recheck_at is not None
            or plan.key in snapshot.ledger.allocations
            or (snapshot.members and snapshot.workloads[plan.key].gang)
            or (snapshot.throttles.rated and any(RATE in r for r in plan.requested.values()))
            or (
                has_long_waiters(snapshot, self._informer.now)
                and (proposal.nominated or any(account in lines for account in plan.requested))
            )
        )

    def _add_to_run(self, item: Item, proposal: Proposal) -> None:
        run, plan = self._operations[-1] if self._operations else None, proposal.plans[0]
        if not (
            isinstance(run, Run) and run.attempts == item.attempts and run.token == item._token
        ):
            run = Run(item._token, item.attempts, self._waiting(item, None))
            self._operations.append(run)
        versions = self._informer.versions
        run.add(plan, versions[plan.key], proposal.priority)
        for other in proposal.relies_on:
            run.relies_on[other] = versions.get(other, "")
        self.items.append(item)
        self._keys_in_runs += 1
        if plan.requested:
            self._accounts_in_runs.update(plan.requested)
            self.unplaced_in_runs += not plan.decision.clusters
        self._size += _IN_A_RUN * (1 + len(plan.requested) / 2)
        self._note_wait(plan, int(item.timestamp * 1000))
        plan.assume(self.assumptions)

    def _note_wait(self, plan: Plan, since: int) -> None:
        before = self._informer.snapshot.decisions.get(plan.key, UNDECIDED)
        if plan.decision.state == "scheduled" != before.state:
            self._waits[plan.key] = max(self._informer.now - min(since, before.since or since), 0)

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
