"""The report and the explanations of a partition that is in Redis."""

from __future__ import annotations

from distq.admission.states import UNDELIVERED, Failures
from distq.bridges.registry import BRIDGES, delivery_queues, open_partition, read_health
from distq.errors import NotFound
from distq.queue.admin import read_reasons
from distq.redis.keyspace import Client, Keyspace
from distq.sources.reading import key_among, source_keys
from distq.store.backlog import read_backlog
from distq.store.informer import Informer
from distq.store.partition import DEFAULT_PARTITION
from distq.store.sources import StoredSources
from distq.visibility.explanation import Explanation, explain_in
from distq.visibility.report import Report, make_report


def status(client: Client, *, partition: str = DEFAULT_PARTITION) -> Report:
    """The state of every workload and throttle, as of one moment."""
    return report_on(Informer(open_partition(client, partition)))


def report_on(informer: Informer) -> Report:
    _read(informer)
    failures, health = read_failures(informer.space), read_health(informer.space)
    return make_report(informer.snapshot, informer.now, failures, health.stale, health.warnings)


def explain_stored(space: Keyspace, key: str) -> Explanation:
    _read(informer := Informer(space))
    records = StoredSources(space).records(source_keys(key))
    if record := records.get(key := key_among(key, records)):
        key = record.first_workload(key)
    for bridge in () if key in informer.versions else BRIDGES:
        if whereabouts := bridge.whereabouts(space, key):
            raise NotFound(f"{key} {whereabouts}")
    return explain_in(informer.snapshot, key, informer.now, has_workers=read_backlog(space).leader)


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
