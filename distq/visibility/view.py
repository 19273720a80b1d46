"""A partition that is followed, for a process that answers many questions about it."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from distq.admission.messages import account_name
from distq.admission.shadow import differences, differences_from_scratch, would_decide
from distq.cache.snapshot import Snapshot
from distq.errors import DistqError, NotFound
from distq.framework.extensions import load_entry_points
from distq.model.selector import Selector
from distq.redis.keyspace import Keyspace
from distq.store.backlog import read_backlog
from distq.store.informer import Informer
from distq.visibility import forecasts, overview, tenants, usage
from distq.visibility.answers import Answer, Page, Paging, Reused, ReusedByName
from distq.visibility.causes import Cause
from distq.visibility.deferred import DeferredList
from distq.visibility.details import Details, deferred_details, details_of
from distq.visibility.explanation import explained
from distq.visibility.jobs import count_workers
from distq.visibility.query import Query
from distq.visibility.status import ended_keys, not_due, read_failures, workload_key
from distq.visibility.tenants import TenantPage, TenantQuery, TenantRow
from distq.visibility.workloads import WorkloadList, WorkloadPage
from distq.waiting.index import wait_tree

_SEVERITIES = ("error", "warning", "note")


class NameQuery(Paging, kw_only=True):
    search: Annotated[str, Meta(description="A part of the name.")] = ""

    def finds(self, name: str) -> bool:
        return self.search.strip().casefold() in name.casefold()


class LimitQuery(NameQuery, kw_only=True):
    throttle: Annotated[str, Meta(description="List the values of this throttle's label.")] = ""


class DifferenceQuery(NameQuery, kw_only=True):
    from_scratch: Annotated[bool, Meta(description="As if each workload were new.")] = False


class Placed(Answer, kw_only=True):
    clusters: list[str]
    replicas: dict[str, int]


class Difference(Answer, kw_only=True):
    key: str
    hub: Placed
    distq: Placed
    may_be_estimation: bool
    message: str


class ClusterPage(Page[usage.ClusterRow], kw_only=True):
    causes: dict[Cause, int]
    """As in the overview. They tell why work waits although there is room."""


class CycleFails(DistqError):
    """So there is no explanation to give."""


class View:
    """Threads may share it. Each answer catches up first."""

    def __init__(self, space: Keyspace) -> None:
        load_entry_points()
        self.space = space
        self._informer, self._lock = Informer(space), threading.Lock()
        self._informer.touched = set()
        self._workloads: WorkloadList | None = None
        self._position: str | None = None
        self._failures = Reused(lambda: read_failures(space))
        self._deferred, self._deferred_lock = Reused(lambda: DeferredList(space)), threading.Lock()
        self._outlooks = ReusedByName[forecasts.Outlook]()
        self._queue_names: Sequence[str] = ()
        self._in_queues = Reused(lambda: overview.problems_in_queues(space, self._queue_names))
        self._forget()

    def catch_up(self) -> bool:
        """Returns whether there is nothing left to do for now."""
        with self._current() as workloads:
            workloads.review()
            return workloads.is_current

    def overview(self, queues: Sequence[str] = ()) -> overview.Overview:
        """``queues`` has the catalog's names."""
        activity, samples = overview.read_activity(self.space), overview.read_samples(self.space)
        problems = [] if self.space.clock else [*overview.missing_processes(activity)]
        problems += overview.problems_in_redis(self.space, activity)
        self._queue_names, deferred = queues, self._not_due()
        problems += self._in_queues()
        problems += map(overview.never_due, deferred.warnings)
        with self._current() as workloads:
            counts, waits = workloads.counts(deferred), self._waiting()
            # A worker's own turns leave out the held tasks.
            turns_for, activity.turns = overview.next_in_turn(
                self._snapshot, self._waiting_for(), self._now
            )
            problems += overview.first_few(self._unserved())
            problems += overview.problems_in(workloads, waits)
            problems += overview.recent_failures(self.space, self._now)
            return overview.Overview(
                partition=self.space.name,
                now=self._now / 1000,
                shadow=self._snapshot.shadow,
                problems=sorted(problems, key=lambda each: _SEVERITIES.index(each.severity)),
                states=counts.states,
                turns_for=turns_for,
                causes=counts.causes,
                waiters=waits.waiters,
                longest_wait_seconds=waits.longest_seconds,
                activity=activity,
                samples=samples,
            )

    def workloads(self, query: Query) -> WorkloadPage:
        deferred = self._not_due()
        with self._current() as workloads:
            page = workloads.page(query, deferred)
        if not page.total and (text := query.search.strip()):
            page.ended = [
                k for k in ended_keys(self.space, text) if k not in self._informer.versions
            ]
        return page

    def explanation(self, key: str) -> dict[str, Any]:
        key = workload_key(self.space, key)
        with self._current():
            fields = self._explained(key) if key in self._informer.versions else None
        if fields is None:
            return not_due(self.space, key).explained(self._now)
        return self._with_forecast(fields)

    def details(self, key: str) -> Details:
        key, fields = workload_key(self.space, key), dict[str, Any]()
        with self._current() as workloads:
            if (row := workloads.row(key)) is not None:
                with suppress(CycleFails, NotFound):
                    fields = self._explained(key)
                details = details_of(workloads, row, fields, self._now)
                unserved = self._unserved() if row.kind == "Job" and row.clusters else {}
                if problem := unserved.get(f"Pool/{''.join(row.clusters)}"):
                    details.warnings = [*details.warnings, problem.text]
            elif key in self._informer.versions:
                self._explained(key)  # Raises, and says why not.
        if row is None:
            return deferred_details(not_due(self.space, key), self._now)
        if details.waiting:
            details.waiting = self._with_forecast(fields)["waiting"] | {"gang": None}
        return details

    def backlog(self, selector: Selector) -> forecasts.Backlog:
        outlook = self._outlooks.of(
            selector.text(), lambda: forecasts.backlog_outlook(self.space, selector)
        )
        with self._current():
            return forecasts.as_backlog(outlook, self._now)

    def limits(self, query: LimitQuery) -> Page[usage.Limit]:
        with self._current():
            snapshot, limits = self._snapshot, self._limits()
            if query.throttle and query.throttle not in limits.values:
                raise NotFound(f"{query.throttle} not found")
            accounts = limits.values[query.throttle] if query.throttle else limits.keys
            if query.search and not query.throttle:
                accounts = [*accounts, *(a for values in limits.values.values() for a in values)]
            if query.search:
                accounts = [a for a in accounts if query.finds(account_name(snapshot, a))]
            page, demand = query.page_of(accounts), self._demand()
            rows = [limits.row(account, demand, self._now) for account in page.items]
            return Page(items=rows, total=page.total, next=page.next)

    def tenants(self, query: TenantQuery) -> TenantPage:
        with self._current() as workloads:
            labels = self._tenant_labels()
            label, text = query.by or labels[0], query.search.strip().casefold()
            own = tenants.Tenants(workloads, label)
            ranked = self._tenants.of(label, lambda: tenants.ranked_values(workloads, label))
            values = [value for value in ranked if text in value.casefold()]
            page = query.page_of(list(filter(own.pauses, values)) if query.paused else values)
            rows = [own.row(value, self._limits(), self._now) for value in page.items]
        return TenantPage(items=rows, total=page.total, next=page.next, by=label, labels=labels)

    def tenant(self, pair: str) -> TenantRow:
        label, value = tenants.label_and_value(pair)
        with self._current() as workloads:
            return tenants.Tenants(workloads, label).row(value, self._limits(), self._now)

    def clusters(self, query: NameQuery) -> ClusterPage:
        deferred = self._not_due()
        with self._current() as workloads:
            page = query.page_of([c for c in self._clusters() if query.finds(c.key)])
            rows = []
            if page.items:
                placed, waiting = self._placed(), self._waiting_for()
                rows = [
                    usage.cluster_row(self._snapshot, c, placed[c.key], waiting[c.key])
                    for c in page.items
                ]
            causes = workloads.counts(deferred).causes
        count_workers(self.space, rows)
        return ClusterPage(items=rows, total=page.total, next=page.next, causes=causes)

    def differences(self, query: DifferenceQuery) -> Page[Difference]:
        with self._current():
            if not self._snapshot.shadow:
                raise NotFound(f"the partition {self.space.name!r} is not a shadow of a hub")
            found = self._from_scratch() if query.from_scratch else self._differences()
        page = query.page_of(list(filter(query.finds, found)))
        items = [msgspec.convert(found[key] | {"key": key}, Difference) for key in page.items]
        return Page(items=items, total=page.total, next=page.next)

    @property
    def _snapshot(self) -> Snapshot:
        return self._informer.snapshot

    @property
    def _now(self) -> int:
        return self._informer.now

    def _not_due(self) -> DeferredList:
        """Reading very many takes seconds, in which the other answers need not wait."""
        with self._deferred_lock:
            return self._deferred()

    def _with_forecast(self, fields: dict[str, Any]) -> dict[str, Any]:
        """A forecast may take a second, so the caller must not hold the lock."""
        if not fields["waiting"]:
            return fields
        outlook = self._outlooks.of(
            fields["key"], lambda: forecasts.task_outlook(self.space, fields)
        )
        return forecasts.with_forecast(fields, outlook, self._now)

    def _explained(self, key: str) -> dict[str, Any]:
        gang = key in self._snapshot.workloads and self._snapshot.workloads[key].gang
        for reason, message in filter(None, map(self._failures().get, (key, gang or key))):
            if reason == "Dead":  # The cycle would harm this process as it did the workers.
                raise CycleFails(f"{key} is dead, so its cycle is not run here: {message}")
        has_workers = read_backlog(self.space).leader
        try:
            return explained(self._snapshot, key, self._now, has_workers)
        except NotFound:
            raise
        except Exception as error:  # A plugin may raise anything.
            raise CycleFails(f"the cycle of {key} fails: {error or repr(error)}") from None

    @contextmanager
    def _current(self) -> Iterator[WorkloadList]:
        with self._lock:
            informer = self._informer
            informer.sync()
            if not informer.counted:
                self._recount()
            failures, snapshot = self._failures(), informer.snapshot
            if self._workloads is None or self._workloads.snapshot is not snapshot:
                self._workloads = WorkloadList(snapshot, informer.now, failures)
                self._forget()
            touched, informer.touched = informer.touched or set(), set()
            has_changed = informer.position != self._position or snapshot.throttles.with_options
            self._workloads.update(touched, informer.now, failures, has_changed=bool(has_changed))
            self._position = informer.position
            wait_tree(snapshot, informer.now)
            yield self._workloads

    def _recount(self) -> None:
        """No worker has got to it yet. The one that does will come to the same."""
        informer = self._informer
        informer.snapshot.recount(informer.unverified)
        informer.unverified = set()

    def _forget(self) -> None:
        self._waiting = Reused(lambda: overview.waiting(self._snapshot, self._now))
        self._unserved: Reused[dict[str, overview.Problem]] = Reused(
            lambda: (
                {}
                if self.space.clock
                else overview.queues_without_workers(self.space, self._snapshot)
            )
        )
        self._waiting_for = Reused(lambda: usage.waiters_for_clusters(self._snapshot, self._now))
        self._limits = Reused(lambda: usage.Limits(self._snapshot, self._now))
        self._demand = Reused(lambda: usage.demand_of_waiters(self._snapshot))
        self._tenant_labels = Reused(lambda: tenants.tenant_labels(self._snapshot))
        self._tenants = ReusedByName[list[str]]()
        self._clusters = Reused(lambda: usage.fullest_clusters(self._snapshot))
        self._placed = Reused(lambda: usage.workloads_on_clusters(self._snapshot))
        self._from_scratch = Reused(lambda: differences_from_scratch(self._snapshot, self._now))
        self._differences = Reused(
            lambda: differences(self._snapshot, would_decide(self._snapshot, self._now))
        )
