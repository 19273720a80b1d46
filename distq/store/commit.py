"""A batch of results on their way to ``commit.lua``."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any, Literal

from distq.clock import millis
from distq.hub.ledger import NO_CLAIM
from distq.hub.planning import Assumptions, Plan
from distq.hub.proposals import Proposal
from distq.model.decision import Decision
from distq.queue.item import Item
from distq.queue.limiter import ExponentialBackoff
from distq.store.codec import pack_decision, spell_charges
from distq.store.mirror import Mirror
from distq.store.scripts import COMMIT, LINE_KEY, new_nonce

Result = Literal["stored", "waiting", "refused", "lost", "ended", "served"]
Job = dict[str, Any]

# Karmada's figures.
MAX_BACKOFF = 10
_BACKOFF = ExponentialBackoff(1, MAX_BACKOFF)
_MAX_UNSCHEDULABLE_MS = 300_000

_FULL = 400  # Workloads and accounts, together. A gang is never split, and may go beyond it.


class Commit:
    def __init__(self, mirror: Mirror) -> None:
        self.items: list[Item] = []
        """Those whose leases it ends."""
        self.deliveries: dict[str, str] = {}
        """What goes in the outbox for each key, if it is stored."""
        self.assume = Assumptions(mirror.snapshot)
        """What later cycles take its results to be. Those that come true are confirmed."""
        self.conflicts = 0
        """How many jobs did not end as they assumed."""
        self._mirror = mirror
        self._jobs: list[Job] = []
        self._blobs: list[bytes] = []
        self._size = 0

    @property
    def is_full(self) -> bool:
        return self._size >= _FULL

    def proposed(self, item: Item, proposal: Proposal) -> None:
        """``item`` is the proposal's own key, or the one under which its line is served."""
        mirror, key = self._mirror, proposal.key
        job: Job = self._reference(key) | {"priority": proposal.priority, "plan": {"to": "done"}}
        if proposal.decision is not None:
            job |= self._storing(proposal.decision, item)
            job["members"] = [self._part(plan, item) for plan in proposal.plans]
            job["let_go"] = [(k, mirror.snapshot.priority(k)) for k in proposal.let_go]
        elif proposal.plans:
            job |= self._part(proposal.plans[0], item)
            if gang := mirror.snapshot.workloads[key].gang:
                job["follows"] = gang
        if proposal.like:
            job["like"] = proposal.like
        if proposal.relies_on:
            job["members"] = [*job.get("members", ()), *map(self._reference, proposal.relies_on)]
        if proposal.dissolves:
            job["dissolve"] = True
        if proposal.defers_to:
            job["gang"] = proposal.defers_to, proposal.priority
        if proposal.short:
            job["short"] = proposal.short
            job["plan"] = _parked(
                item, min(job["plan"].get("timeout", 2**53), _MAX_UNSCHEDULABLE_MS)
            )
        if proposal.ask:
            job["wait"] = _parked(item, _MAX_UNSCHEDULABLE_MS)
        if keep := {check.throttle: check.kept for check in proposal.checks if check.kept}:
            job["keep"] = spell_charges(keep)
        job["expect"] = "waiting" if proposal.blocked else "stored"
        if item.key == key:
            self._add(item, job)
        else:
            self._jobs.append(
                job | {"token": item._token, "under": LINE_KEY, "cause": self._cause(key)}
            )
        if not proposal.blocked:
            for plan in proposal.plans:
                self.assume.plan(plan)
            if proposal.decision is not None:
                self.assume.decision(key, proposal.decision, NO_CLAIM)

    def served(self, item: Item, failed: list[str], *, whole: bool) -> None:
        """End the lease under which the lines were served. Unless ``whole``, more is to come."""
        snapshot = self._mirror.snapshot
        waiters = [(k, snapshot.priority(k) if k in snapshot.workloads else 0) for k in failed]
        plan = {"to": "done" if whole else "back"}
        self._add(item, {"served": self._mirror.opened, "failed": waiters, "plan": plan})

    def failed(self, item: Item, reason: str) -> None:
        """An error is not a verdict: the key backs off, and is tried again."""
        text = reason.encode(errors="backslashreplace").decode()[:1000]
        self._add(
            item, {"plan": {"to": "backoff", "backoff": _backoff(item.attempts), "reason": text}}
        )

    def not_tried(self, item: Item) -> None:
        self._add(item, {"plan": {"to": "back"}})

    def send(self, meanwhile: Callable[[], object] | None = None) -> list[tuple[list[str], Result]]:
        """For each job, the keys that it was about and its result."""
        mirror, nonce = self._mirror, new_nonce()
        synced = {"position": mirror.furthest, "seen": mirror.seen, "tick": mirror.tick}
        call = COMMIT(self._blobs, nonce=nonce, epoch=mirror.epoch, jobs=self._jobs, **synced)
        reply = mirror.space.send(call, meanwhile=meanwhile).data
        results, true, doubtful = [], [], set[str]()
        for job, result in zip(self._jobs, reply["outcomes"], strict=True):
            keys = [job["key"], *(member["key"] for member in job.get("members", ()))]
            results.append((keys, result))
            self.conflicts += result != job.get("expect", result)
            # Only Lua knows the place of a key that stands in a line.
            if result == "stored" == job["expect"] and "short" not in job:
                true += keys
            else:
                doubtful.update(keys)
        known = [key for key in true if key not in doubtful and self.assume.confirm(key)]
        mirror.run_ahead(reply["head"], nonce, known)  # All else comes back with the log.
        return results

    def _add(self, item: Item, job: Job) -> None:
        self.items.append(item)
        job["key"], job["token"] = item.key, item._token
        self._jobs.append(job)

    def _reference(self, key: str) -> Job:
        self._size += 1
        return {"key": key, "version": self._mirror.versions.get(key, "")}

    def _storing(self, decision: Decision, item: Item) -> Job:
        self._blobs.append(pack_decision(decision))
        return {"decision": len(self._blobs) - 1, "plan": self._afterwards(item, decision)}

    def _part(self, plan: Plan, item: Item) -> Job:
        part = self._reference(plan.key) | self._storing(plan.decision, item)
        outcome = plan.outcome
        amounts = {"charges": plan.charges, "reserve": outcome.reserve, "release": outcome.release}
        for field, charges in amounts.items():
            if charges:
                part[field] = spell_charges(charges)
                self._size += len(charges)
        if outcome.deliver_to is not None:
            part["deliver"] = self.deliveries[plan.key] = outcome.deliver_to
        return part | {"soft": True} if outcome.soft else part

    def _afterwards(self, item: Item, decision: Decision) -> Job:
        if decision.recheck_at is None:
            return _parked(item, _MAX_UNSCHEDULABLE_MS) if decision.unsatisfied else {"to": "done"}
        left = max(millis((decision.recheck_at - self._mirror.now) / 1000), 1)
        if decision.unsatisfied:
            return _parked(item, min(left, _MAX_UNSCHEDULABLE_MS))
        return {
            "to": "parked",
            "backoff": 0,
            "timeout": left,
            "cause": "toleration_running_out",
            "timer": "toleration_expired",
        }

    def _cause(self, waiter: str) -> str:
        wait, opened = self._mirror.snapshot.ledger.claim(waiter).wait, self._mirror.opened
        openings = (opened[line] for line in (wait.lines if wait else ()) if line in opened)
        return next(openings, " line_opened").partition(" ")[2]


@lru_cache(maxsize=64)
def _backoff(attempts: int) -> int:
    return millis(_BACKOFF.delay("", attempts - 1))


def _parked(item: Item, timeout: int) -> Job:
    return {"to": "parked", "backoff": _backoff(item.attempts), "timeout": timeout}
