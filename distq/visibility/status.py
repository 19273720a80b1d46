"""The report and the explanations of a partition that is in Redis."""

from __future__ import annotations

from datetime import datetime

from distq.admission.states import UNDELIVERED, Failures
from distq.bridges.registry import BRIDGES, delivery_queues, open_partition, read_health
from distq.errors import InputError, NotFound
from distq.histories.records import Filter, read_batch
from distq.manifests.kinds import checked_key
from distq.manifests.parsing import Objects
from distq.manifests.shorthand import Selecting
from distq.model.settings import Settings
from distq.model.workload import Workload
from distq.profiles.jobs.api import Job
from distq.queue.admin import read_reasons
from distq.redis.keyspace import Client, Keyspace
from distq.sources.reading import key_among, source_keys
from distq.store.backlog import read_backlog
from distq.store.codec import known_kind
from distq.store.excerpt import Excerpt
from distq.store.informer import Informer
from distq.store.partition import DEFAULT_PARTITION
from distq.store.search import keys_called
from distq.store.sources import StoredSources
from distq.tasks.reading import deferred_tasks
from distq.text import some
from distq.visibility.deferred import NotDue, never_due, with_waits
from distq.visibility.explanation import Explanation, explain_in, explain_objects, explained
from distq.visibility.forecasts import task_outlook, with_forecast
from distq.visibility.query import Query
from distq.visibility.report import Report, make_report
from distq.visibility.selection import some_selector

_ENDS_READ = 50


def status(
    client: Client, *, selector: Selecting = None, partition: str = DEFAULT_PARTITION
) -> Report:
    """The state of every throttle and workload. A ``selector`` narrows only the workloads."""
    query = Query(label_selector="" if selector is None else some_selector(selector).text())
    return report_on(Informer(open_partition(client, partition)), query)


def explain(
    objects: Objects | Client,
    key: str,
    *,
    now: datetime | None = None,
    settings: Settings | None = None,
    partition: str = DEFAULT_PARTITION,
) -> Explanation:
    """Run one cycle for the workload ``key``, and change nothing.

    ``objects`` is a Redis client, or else manifests, which need no Redis. Among those, only the
    workloads that already run or have a decision take up room, and ``now`` and ``settings`` apply.
    The key of a Deployment, say, stands for its binding or its first Pod. With a client, a task
    that waits has a forecast of its start.
    """
    if not isinstance(objects, Client):
        return explain_objects(objects, key, now, settings)
    if now or settings:
        raise InputError("now and settings go with manifests, and not with a client")
    fields = explain_stored(space := open_partition(objects, partition), key).to_dict()
    return Explanation(
        with_forecast(fields, task_outlook(space, fields)) if fields["waiting"] else fields
    )


def report_on(informer: Informer, query: Query | None = None) -> Report:
    space, query = informer.space, query or Query()
    matches = query.matcher()
    # These are read first, so that one that falls due meanwhile is not missed.
    deferred = with_waits(space, (t for t in deferred_tasks(space) if matches(t.key, t.labels)))
    _read(informer)
    snapshot, now = informer.snapshot, informer.now
    deferred = {key: each for key, each in deferred.items() if key not in snapshot.workloads}
    states = {key: (each.decision(now), each.task.labels) for key, each in deferred.items()}
    stale, warnings = read_health(space)
    warnings += never_due(deferred)
    return make_report(snapshot, now, read_failures(space), stale, warnings, query, states)


def explain_stored(space: Keyspace, key: str) -> Explanation:
    """Explain a key, reading only what the answer depends on unless usage is yet to be counted."""
    key, has_workers = workload_key(space, key), read_backlog(space).leader
    (excerpt := Excerpt(space)).add_workload(key, for_cycle=True)
    if not excerpt.rows[key].version:
        return Explanation(not_due(space, key).explained(excerpt.now))
    if excerpt.counted or not excerpt.is_limited(key):
        place = excerpt.place_by_age
        return Explanation(explained(excerpt.snapshot, key, excerpt.now, has_workers, place))
    _read(informer := Informer(space))
    return explain_in(informer.snapshot, key, informer.now, has_workers=has_workers)


def workload_key(space: Keyspace, key: str) -> str:
    """The key of a Deployment, say, stands for its binding or its first Pod.

    A bare name stands for the job with that id, or else for the one workload of that name.
    """
    if key and "/" not in key:
        key = _key_called(space, key)
    records = StoredSources(space).records(source_keys(key))
    record = records.get(key := key_among(key, records))
    return checked_key(record.first_workload(key) if record else key)


def _key_called(space: Keyspace, name: str) -> str:
    usual = f"{Job.kind}/default/{name}"
    if any(space.client.hexists(space.key(each), usual) for each in ("tasks", "versions")):
        return usual  # The rest takes a look at every key.
    stored = keys_called(space, name)
    keys = [key for key in stored if issubclass(known_kind(key) or object, Workload)]
    keys = keys or ended_keys(space, name)
    if len(keys) > 1:
        raise InputError(f"{name!r} may be any of {some(keys)}: give the whole key")
    if not keys:
        raise NotFound(f"{name!r} not found: no workload has that name, and no job that id")
    return keys[0]


def ended_keys(space: Keyspace, text: str) -> list[str]:
    """The keys of the jobs that have ended, and that have this text as their id or key."""
    if records := read_batch(space, Filter(key=text), _ENDS_READ).records:
        return sorted({record.key for record in records})
    key = text if "/" in text else f"{Job.kind}/default/{text}"
    return [key] if any(bridge.whereabouts(space, key) for bridge in BRIDGES) else []


def not_due(space: Keyspace, key: str) -> NotDue:
    """For a key that no snapshot has. Unless it is deferred, NotFound says what is known."""
    if found := with_waits(space, deferred_tasks(space, [key])):
        return found[key]
    known = (bridge.whereabouts(space, key) for bridge in BRIDGES)
    raise NotFound(f"{key} {next(filter(None, known), 'not found')}")


def _read(informer: Informer) -> None:
    informer.sync()
    if not informer.counted:  # No worker has got to it yet.
        informer.snapshot.recount()


def read_failures(space: Keyspace) -> Failures:
    sources = [
        (UNDELIVERED, read_reasons(queue, "backoff")) for queue in delivery_queues(space).values()
    ]
    sources += [("Error", read_reasons(space, "backoff")), ("Dead", read_reasons(space, "dead"))]
    return {key: (reason, text) for reason, texts in sources for key, text in texts.items()}
