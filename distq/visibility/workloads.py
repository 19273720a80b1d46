"""The workloads by state and key, kept current by changes, so that a page costs little."""

from __future__ import annotations

import heapq
import time
from bisect import bisect_left, bisect_right, insort
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

from distq.admission.dry_run import dry_run
from distq.admission.states import Failures, States
from distq.cache.snapshot import Snapshot
from distq.cache.workload_index import NAMESPACE
from distq.errors import DistqError
from distq.model.decision import Decision
from distq.profiles.jobs.api import Job
from distq.text import shown_state
from distq.visibility.answers import Answer, Page, token_for
from distq.visibility.causes import CAUSES, Cause, cause_of
from distq.visibility.deferred import DeferredList, NotDue
from distq.visibility.query import Query
from distq.visibility.report import is_listed, listed_keys, listed_state

_CHANGES_KEPT, _HISTORIES_KEPT = 12, 20_000
_REVIEW_SECONDS, _REVIEWED_TOGETHER, _FEW = 0.03, 100, 1000
_NAMESPACES_NAMED = 200
_NOT_DUE: dict[str, Cause | None] = {"deferred": None, "unschedulable": "never"}
_LIMITS = ("Throttle/", "ClusterThrottle/", "Tenant/", "ClusterQueue/")
_LAST = "\U0010ffff"


class WorkloadRow(Answer, kw_only=True):
    key: str
    state: str
    shown_as: str
    """The same, but that an RQ job whose pools are busy is "waiting"."""
    cause: Cause | None
    """What it waits for, unless it is scheduled or not due."""
    kind: str
    namespace: str
    name: str
    labels: dict[str, str]
    priority: int
    clusters: list[str]
    replicas: dict[str, int]
    reason: str
    message: str
    waited_seconds: float | None


class WorkloadPage(Page[WorkloadRow], kw_only=True):
    states: dict[str, int]
    """How many pass the other filters, by shownAs."""
    kinds: list[str]
    namespaces: list[str]
    """The first few of the partition's."""
    ended: list[str] = []
    """If nothing is found: the jobs that have ended, and whose id or key was searched for."""


class Counts(NamedTuple):
    states: dict[str, int]
    """By the state that is shown."""
    causes: dict[Cause, int]


class Change(NamedTuple):
    at: int
    state: Decision


class _Class(NamedTuple):
    state: str
    shown_as: str
    cause: Cause | None
    kind: str


def _row(
    key: str,
    state: Decision,
    cause: Cause | None,
    labels: dict[str, str],
    priority: int,
    waited: int,
) -> WorkloadRow:
    kind, *namespace, name = key.split("/", 2)
    return WorkloadRow(
        key=key,
        state=state.state,
        shown_as=shown_state(key, state.state, state.reason),
        cause=cause,
        kind=kind,
        namespace="".join(namespace),
        name=name,
        labels=labels,
        priority=priority,
        clusters=state.shown_clusters,
        replicas=state.replicas,
        reason=state.reason,
        message=state.message,
        waited_seconds=waited / 1000 if waited > 0 else None,
    )


def deferred_row(each: NotDue, now: int) -> WorkloadRow:
    task = each.task
    return _row(task.key, each.decision(now), _NOT_DUE[each.state], task.labels, task.priority, 0)


class WorkloadList:
    """Most states change only with their own rows. The others are *reviewed* in rotation: those of
    gangs' members, of waiters for two of a throttle, a cluster and a worker, and all in a shadow
    partition. When a limit is edited, every waiter is reviewed once.
    """

    def __init__(self, snapshot: Snapshot, now: int, failures: Failures) -> None:
        self.snapshot, self._failures, self._settings = snapshot, failures, snapshot.settings
        self._paused = snapshot.paused
        self._now, self._states = now, States(snapshot, now, failures)
        self._classes: dict[_Class, list[str]] = {}
        self._classified: dict[str, tuple[_Class, tuple[str, ...]]] = {}
        self._reviewed: dict[str, None] = {}
        self._reviews_due = 0
        self._histories: dict[str, deque[Change]] = {}
        for key in sorted(listed_keys(snapshot)):
            self._classify(key)

    @property
    def is_current(self) -> bool:
        return not self._reviews_due

    def update(self, touched: set[str], now: int, failures: Failures, *, has_changed: bool) -> None:
        snapshot, before = self.snapshot, self._failures
        self._now, self._failures, self._states = now, failures, States(snapshot, now, failures)
        if failures is not before:
            touched |= {key for key, _ in failures.items() ^ before.items()}
        if snapshot.settings is not self._settings:
            self._settings = snapshot.settings
            touched |= snapshot.workloads.keys()
        if snapshot.paused != self._paused:
            self._paused = snapshot.paused
            touched |= snapshot.ledger.waiters.waits.keys()
            touched.update(*(keys for c, keys in self._classes.items() if c.state == "pending"))
        if any(key.startswith(_LIMITS) for key in touched):
            self._reviewed |= dict.fromkeys(snapshot.ledger.waiters.waits)
        for gang in touched & snapshot.members.keys():
            touched |= snapshot.members[gang].keys()
        for key in sorted(touched):
            was = self._classified.get(key)
            if (state := self._classify(key)) is None:
                self._histories.pop(key, None)
            elif self._classified[key] != was:
                self._remember(key, state)
        if has_changed:
            self._reviews_due = len(self._reviewed)
        if len(self._reviewed) <= _FEW:
            self.review()

    def review(self) -> None:
        """Review keys for a moment, each of which then goes last. ``update`` does so for few."""
        deadline = time.monotonic() + _REVIEW_SECONDS
        self._reviews_due = min(self._reviews_due, len(self._reviewed))
        while self._reviews_due and time.monotonic() < deadline:
            for key in list(islice(self._reviewed, min(self._reviews_due, _REVIEWED_TOGETHER))):
                self._classify(key)
            self._reviews_due = max(self._reviews_due - _REVIEWED_TOGETHER, 0)

    def row(self, key: str) -> WorkloadRow | None:
        if (state := self._classify(key)) is None:
            return None
        workload = self.snapshot.workloads.get(key)
        waited = self.waited(key) if workload and state.state != "scheduled" else 0
        labels, priority = (workload.labels, self.snapshot.priority(key)) if workload else ({}, 0)
        return _row(key, state, self._classified[key][0].cause, labels, priority, waited)

    def state_of(self, key: str) -> str | None:
        """As it was last classified. None if it is not listed."""
        return found[0].state if (found := self._classified.get(key)) else None

    def waited(self, key: str) -> int:
        gang = self._states.gang_holding(key)
        return self._states.waited(gang.key if gang else key)

    def page(self, query: Query, deferred: DeferredList) -> WorkloadPage:
        """In the order of their keys. A filter on labels, or a search, looks at every key."""
        exact, shown, after = query.states(), query.states(as_shown=True), query.key_before()
        total, counts, runs, causes = 0, Counter[str](), [], query.causes()
        for each, keys, start, end in chain(self._ranges(query), self._not_due(query, deferred)):
            if each.cause not in causes:
                continue
            counts[each.shown_as] += end - start
            if each.state in exact and each.shown_as in shown:
                total += end - start
                start = bisect_right(keys, after, start, end)
                runs.append(keys[start : min(start + query.limit + 1, end)])
        first = list(islice(heapq.merge(*runs), query.limit + 1))
        keys = first[: query.limit]
        waiting = {each.task.key: deferred_row(each, self._now) for each in deferred.still(keys)}
        rows = list(filter(None, (self.row(key) or waiting.get(key) for key in keys)))
        items = [
            row
            for row in rows
            if row.state in exact and row.shown_as in shown and row.cause in causes
        ]
        kinds = {each.kind for each, keys in self._classes.items() if keys}
        namespaces = {*self.snapshot.index.values(NAMESPACE), *deferred.namespaces} - {""}
        return WorkloadPage(
            items=items,
            total=total - len(keys) + len(items),
            next=token_for(first[-2]) if len(first) > query.limit else None,
            states={state: count for state, count in counts.items() if count},
            kinds=sorted(kinds | {Job.kind} if deferred.by_key else kinds),
            namespaces=heapq.nsmallest(_NAMESPACES_NAMED, namespaces),
        )

    def counts(self, deferred: DeferredList) -> Counts:
        states, causes = Counter[str](), Counter[Cause | None]()
        not_due = ((each, keys) for each, keys, _, _ in self._not_due(Query(), deferred))
        for each, keys in chain(self._classes.items(), not_due):
            states[each.shown_as] += len(keys)
            causes[each.cause] += len(keys)
        return Counts(dict(+states), {cause: causes[cause] for cause in CAUSES if causes[cause]})

    def count_and_example(self, cause: Cause) -> tuple[int, str | None]:
        """Of the workloads that are due, and wait for this cause."""
        lists = [keys for each, keys in self._classes.items() if keys and each.cause == cause]
        return sum(map(len, lists)), min((keys[0] for keys in lists), default=None)

    def history(self, key: str) -> Iterable[Change]:
        """What has been seen since the list was made."""
        return self._histories.get(key, ())

    def _ranges(self, query: Query) -> Iterator[tuple[_Class, list[str], int, int]]:
        kinds, wanted = query.kinds(), query.by_text(self.snapshot, self._classified)
        for each, keys in self._classes.items():
            if kinds is None or each.kind in kinds:
                keys = keys if wanted is None else list(filter(wanted.__contains__, keys))
                prefix = f"{each.kind}/{query.namespace}/" if query.namespace else ""
                yield each, keys, bisect_left(keys, prefix), bisect_left(keys, prefix + _LAST)

    def _not_due(
        self, query: Query, deferred: DeferredList
    ) -> Iterator[tuple[_Class, list[str], int, int]]:
        if query.account:  # What is not due neither holds room nor waits for it.
            return
        for state, keys in deferred.by_state(query, without=self.snapshot.workloads).items():
            yield _Class(state, state, _NOT_DUE[state], Job.kind), keys, 0, len(keys)

    def _classify(self, key: str) -> Decision | None:
        """Returns its state, or None if it is not listed."""
        state = self._state(key) if is_listed(self.snapshot, key) else None
        old, new = self._classified[key][0] if key in self._classified else None, None
        if state is None:
            self._classified.pop(key, None)
        else:
            shown = shown_state(key, state.state, state.reason)
            new = _Class(
                state.state, shown, cause_of(self.snapshot, key, state), key.partition("/")[0]
            )
            self._classified[key] = old if old == new and old else new, state.clusters
        if old != new and old is not None:
            del self._classes[old][bisect_left(self._classes[old], key)]
        if old != new and new is not None:
            insort(self._classes.setdefault(new, []), key)
        self._reviewed.pop(key, None)
        if state is not None and self._needs_reviews(key):
            self._reviewed[key] = None
        return state

    def _state(self, key: str) -> Decision:
        snapshot = self.snapshot
        if snapshot.shadow and snapshot.is_schedulable(key):
            with suppress(DistqError):
                return dry_run(snapshot, key, self._now, self._states).state
        return listed_state(snapshot, self._states, key)

    def _needs_reviews(self, key: str) -> bool:
        if not self.snapshot.is_schedulable(key):
            return False
        wait = self.snapshot.ledger.allocation(key).wait
        needs = sum(map(bool, (wait.requested, wait.cluster_kinds, wait.queue))) if wait else 0
        return bool(needs > 1 or self.snapshot.shadow or self._states.gang_holding(key))

    def _remember(self, key: str, state: Decision) -> None:
        history = self._histories.pop(key, None) or deque(maxlen=_CHANGES_KEPT)
        history.append(Change(self._now, state))
        self._histories[key] = history
        if len(self._histories) > _HISTORIES_KEPT:
            for oldest in list(islice(self._histories, _HISTORIES_KEPT // 10)):
                del self._histories[oldest]
