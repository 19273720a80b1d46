"""What the API offers. The server and its OpenAPI document are both made from this list."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from distq.errors import NotFound
from distq.visibility import totals
from distq.visibility.answers import LARGEST_PAGE, Answer, Page
from distq.visibility.catalog import QueueRow, queue_row
from distq.visibility.details import Details
from distq.visibility.forecasts import Backlog
from distq.visibility.history import EndedPage, EndedQuery, ended_jobs
from distq.visibility.overview import Overview
from distq.visibility.query import Query
from distq.visibility.selection import some_selector
from distq.visibility.status import workload_key
from distq.visibility.tenants import TenantPage, TenantQuery, TenantRow
from distq.visibility.usage import Limit
from distq.visibility.view import (
    ClusterPage,
    Difference,
    DifferenceQuery,
    LimitQuery,
    NameQuery,
    View,
)
from distq.visibility.workloads import WorkloadPage
from distq.web import actions
from distq.web.partitions import Partitions

PREFIX = "/api/v1"


class Call(NamedTuple):
    partitions: Partitions
    allows_changes: bool
    partition: str
    key: str
    """The rest of the path."""

    @property
    def view(self) -> View:
        return self.partitions.view(self.partition)


class Route(NamedTuple):
    """A route that ``changes`` anything is a POST, and takes its arguments as a JSON body."""

    path: str
    takes: type[Answer]
    gives: Any
    handle: Callable[[Call, Any], object]
    changes: bool


class Csv(str):
    """An answer that is sent as it is, and not as JSON."""


class Nothing(Answer):
    pass


class Server(Answer, kw_only=True):
    version: str
    allows_changes: bool
    simulated: bool
    """The dashboard shows a finished simulation, in which time stands still."""
    partition: str
    """The one that is shown if none is named."""
    partitions: list[str]
    shadows: list[str]


class WholeKey(Answer, kw_only=True):
    key: str


class QueueQuery(Answer, kw_only=True):
    limit: Annotated[int, Meta(ge=0, le=LARGEST_PAGE, description="Keys of each state.")] = 50


class BacklogQuery(Answer, kw_only=True):
    label_selector: Annotated[str, Meta(description="Such as customer=42.")] = ""


ROUTES: list[Route] = []
_VERSION = version("distq")


def _route(path: str, takes: type[Answer], gives: Any = actions.Result) -> Callable[[Any], Any]:
    def add(handle: Callable[[Call, Any], object]) -> object:
        ROUTES.append(Route(PREFIX + path, takes, gives, handle, path.startswith("/actions/")))
        return handle

    return add


@_route("/server", Nothing, Server)
def server(call: Call, _: Nothing) -> Server:
    """What this server allows, and the partitions on its Redis."""
    partitions = call.partitions
    catalog = partitions.catalog()
    return Server(
        version=_VERSION,
        allows_changes=call.allows_changes,
        simulated=partitions.clock is not None,
        partition=partitions.default,
        partitions=sorted({partitions.default, *catalog.partitions}),
        shadows=catalog.shadows,
    )


@_route("/overview", Nothing, Overview)
def overview(call: Call, _: Nothing) -> Overview:
    """What is wrong, the depths, the processes, and the last hour."""
    return call.view.overview(call.partitions.catalog().queues)


@_route("/workloads", Query, WorkloadPage)
def workloads(call: Call, query: Query) -> WorkloadPage:
    """The workloads, in the order of their keys."""
    query.check()
    return call.view.workloads(query)


@_route("/workloads/{key}", Nothing, dict[str, Any])
def explanation(call: Call, _: Nothing) -> dict[str, Any]:
    """One workload's explanation, as `distq explain -o json` gives it."""
    return call.view.explanation(call.key)


@_route("/details/{key}", Nothing, Details)
def details(call: Call, _: Nothing) -> Details:
    """The gist of that explanation, with the workload's gang and history."""
    return call.view.details(call.key)


@_route("/keys/{key}", Nothing, WholeKey)
def whole_key(call: Call, _: Nothing) -> WholeKey:
    """The key that a job's id, or a workload's bare name, stands for."""
    return WholeKey(key=workload_key(call.view.space, call.key))


@_route("/limits", LimitQuery, Page[Limit])
def limits(call: Call, query: LimitQuery) -> Page[Limit]:
    """Throttles and shares, fullest first. A search also finds the values of a throttle's label."""
    return call.view.limits(query)


@_route("/tenants", TenantQuery, TenantPage)
def tenants(call: Call, query: TenantQuery) -> TenantPage:
    """The values of a label that have work, limits of their own or a pause, by their backlogs."""
    return call.view.tenants(query)


@_route("/tenants/{key}", Nothing, TenantRow)
def tenant(call: Call, _: Nothing) -> TenantRow:
    """One tenant, named as in customer=acme. An idle one has an answer too."""
    return call.view.tenant(call.key)


@_route("/clusters", NameQuery, ClusterPage)
def clusters(call: Call, query: NameQuery) -> ClusterPage:
    """Pools and clusters, fullest first."""
    return call.view.clusters(query)


@_route("/ended-jobs", EndedQuery, EndedPage)
def ended(call: Call, query: EndedQuery) -> EndedPage:
    """The history: the tasks that have ended and still have a record. The latest comes first."""
    return ended_jobs(call.view.space, query)


@_route("/forecast", BacklogQuery, Backlog)
def forecast(call: Call, query: BacklogQuery) -> Backlog:
    """When the work with some labels that waits or runs now will all have ended."""
    return call.view.backlog(some_selector(query.label_selector))


@_route("/usage", totals.UsageQuery, totals.UsagePage)
def usage(call: Call, query: totals.UsageQuery) -> totals.UsagePage:
    """What the ended tasks have used, for each value of a label. The longest run time is first."""
    return totals.usage_page(call.view.space, query)


@_route("/usage.csv", totals.Period, Csv)
def usage_csv(call: Call, period: totals.Period) -> Csv:
    """The same for each day and value, as CSV."""
    return Csv(totals.usage_csv(call.view.space, period))


@_route("/activity", totals.ActivityQuery, totals.Activity)
def activity(call: Call, query: totals.ActivityQuery) -> totals.Activity:
    """What has ended in each of the last 24 hours, or on each of the last 30 days."""
    return totals.activity(call.view.space, query)


@_route("/differences", DifferenceQuery, Page[Difference])
def differences(call: Call, query: DifferenceQuery) -> Page[Difference]:
    """Where distq would decide otherwise than the hub that a shadow partition follows."""
    return call.view.differences(query)


@_route("/queues", NameQuery, Page[QueueRow])
def queues(call: Call, query: NameQuery) -> Page[QueueRow]:
    """Every queue on this Redis, without its keys. Programs' own come first."""
    partitions = call.partitions
    names = sorted(partitions.catalog().queues, key=lambda name: name.startswith("@"))
    page, rows = query.page_of(list(filter(query.finds, names))), []
    for name in page.items:
        with suppress(NotFound):  # Deleted since the catalog was read.
            rows.append(queue_row(partitions.client, name, 0, partitions.clock))
    return Page(items=rows, total=page.total, next=page.next)


@_route("/queues/{key}", QueueQuery, QueueRow)
def queue(call: Call, query: QueueQuery) -> QueueRow:
    """One queue, by its name, with its first keys of each state."""
    return queue_row(call.partitions.client, call.key, query.limit, call.partitions.clock)


@_route("/actions/requeue", actions.Requeue)
def requeue(call: Call, chosen: actions.Requeue) -> actions.Result:
    """Run jobs that have ended again, under their quotas."""
    return actions.requeue_jobs(call.view.space, chosen)


@_route("/actions/cancel", actions.Selection)
def cancel(call: Call, selection: actions.Selection) -> actions.Result:
    """Delete workloads, and stop any jobs among them. A hub's own are refused."""
    return actions.cancel(call.view.space, selection)


@_route("/actions/priority", actions.NewPriority)
def priority(call: Call, new: actions.NewPriority) -> actions.Result:
    """Change the priority of jobs."""
    return actions.change_priority(call.view.space, new)


@_route("/actions/revive", actions.DeadKeys)
def revive(call: Call, dead: actions.DeadKeys) -> actions.Result:
    """Make a queue's dead keys ready."""
    return actions.revive(call.partitions.client, dead)


@_route("/actions/pause", actions.NamedQueue)
def pause(call: Call, named: actions.NamedQueue) -> actions.Result:
    """Have a queue hand out no keys."""
    return actions.set_paused(call.partitions.client, named, True)


@_route("/actions/resume", actions.NamedQueue)
def resume(call: Call, named: actions.NamedQueue) -> actions.Result:
    """Have it hand them out again."""
    return actions.set_paused(call.partitions.client, named, False)


@_route("/actions/pause-work", actions.Work)
def pause_work(call: Call, work: actions.Work) -> actions.Result:
    """Let nothing start that a selector selects, as `distq pause` does."""
    return actions.set_work_paused(call.view.space, work, True)


@_route("/actions/resume-work", actions.Work)
def resume_work(call: Call, work: actions.Work) -> actions.Result:
    """End the pause that has this very selector."""
    return actions.set_work_paused(call.view.space, work, False)
