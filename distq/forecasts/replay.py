"""Run the recorded tasks again in a simulation, each due when it was and as long as it was."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from math import inf

from distq.forecasts.routing import Router, Shape, Workers, queue_account
from distq.forecasts.simulation import Simulation, Task
from distq.histories.records import Record

_HORIZON_MS = 400 * 86_400_000
_NOT_SIMULATED = ("Pause", "Pool", "LocalQueue", "Gang")


def shape_of(record: Record) -> Shape:
    workers = queue_account(record.runner, record.prefix, record.queue)
    namespace, labels = record.key.split("/")[1], record.labels or {}
    return Shape(namespace, labels, record.amounts, record.priority, record.queue, workers)


def keeps_its_wait(record: Record) -> bool:
    """Whether it waited for something that a simulation lacks, such as a pause or a share."""
    kind, _, rest = record.cause.partition("/")
    return kind in _NOT_SIMULATED and not (kind == "Pool" and rest)


def workers_in(records: Iterable[Record], counts: Mapping[str, int]) -> dict[str, Workers]:
    """The workers as the records saw them, but for the queues that ``counts`` names."""
    workers, crews = dict[str, Workers](), defaultdict[str, dict[str, int]](dict)
    seen = defaultdict[str, list[tuple[int, int]]](list)
    for record in sorted(records, key=lambda record: record.at):
        account, count = shape_of(record).workers, counts.get(record.queue, record.workers)
        if account and count:
            crew = f"Crew/{record.crew}" if record.crew else ""
            crews[crew or account][account] = count
            most = max(crews[crew or account].values())
            for name, size in {crew: most, account: count}.items():
                if name and not (seen[name] and seen[name][-1][1] == size):
                    # The change came at some time in this run, and no earlier than the last one.
                    since = seen[name][-1][0] + 1 if seen[name] else 0
                    seen[name].append((since and max(since, record.at - (record.ran or 0)), size))
            workers[account] = Workers(seen[account], crew, record.position)
    return {name: Workers(steps) for name, steps in seen.items() if steps} | workers


def waits_under(router: Router, records: Sequence[Record]) -> list[float]:
    """Return each record's wait in ms, which is infinite if it would never have started."""
    tasks = [_task(router, record) for record in records]
    in_order = sorted(zip(tasks, records, strict=True), key=lambda p: (p[0].due, p[1].waited))
    if not in_order:
        return []
    simulation = Simulation(router.schedule, in_order[0][0].due, 0, router.by_usage)
    simulation.add_coming(task for task, _ in in_order)
    simulation.run(lambda: False, in_order[-1][0].due + _HORIZON_MS)
    return [
        task.starts_at - record.due_at if task.starts_at < inf else inf
        for task, record in zip(tasks, records, strict=True)
    ]


def _task(router: Router, record: Record) -> Task:
    due = record.due_at + (record.waited - record.lag) * keeps_its_wait(record)
    length = record.lag + (record.ran or 0)
    return Task(router.route(shape_of(record)), length, record.lag, record.settled, due)
