"""Limits, rates, GPUs and gangs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from chaos_run.checks.facts import NEVER, by_history, deletions, runs, workloads
from chaos_run.checks.permits import permits
from chaos_run.history import History
from chaos_run.limits import LIMITS, RATES, TOKEN_RATE

_ROUNDING = 0.002  # Redis counts in whole milliseconds.


class _Use(NamedTuple):
    key: str
    start: float
    end: float
    amounts: Mapping[str, int]


def overshot_quota(history: History) -> Iterator[str]:
    asked, deleted = workloads(history), deletions(history)
    # A Pod holds its room at least from its commit's reply until somebody sets out to end it.
    admitted = {key: commit["at"] for commit in history["admitted"] for key in commit["keys"]}
    yield from _excesses(
        _Use(key, at, deleted.get(key, NEVER), asked[key]["uses"])
        for key, at in admitted.items()
        if key.startswith("Pod/")
    )
    for together in by_history(runs(history)):
        yield from _excesses(
            _Use(run.key, run.began, run.lasted_until, asked[run.key]["uses"]) for run in together
        )
    yield from _excesses(
        _Use(each.asking["key"], each.granted_by, each.held_until, each.asking["uses"])
        for each in permits(history)
    )
    yield from _excesses_of_pods(history)
    # This also covers the commits of workers that were killed before they heard the reply.
    for seen in history["saw"]:
        used = Counter[str]()
        for key, replicas in seen["scheduled"].items():
            used.update(asked[key]["uses"])
            used.update({f"cluster={name}": count for name, count in replicas.items()})
        yield from _excess(used, f"in what was running at {seen['at']:.2f}")


def _excesses_of_pods(history: History) -> Iterator[str]:
    """A Job's Pod has one GPU, from the removal of its gate until it has ended or gone."""
    running: dict[str, list[str]] = {}
    for pod in history["pod_changed"]:
        if not pod["runs"]:
            running.pop(pod["key"], None)
        elif pod["key"] not in running:
            uses = [f"{name}={pod['flavor']}" for name in ("flavor", f"queue {pod['queue']}")]
            running[pod["key"]] = uses if pod["flavor"] else ["no flavor"]
            used = Counter(name for each in running.values() for name in each)
            yield from _excess(used, f"once {pod['key']} began at version {pod['version']}")


def shared_gpus(history: History) -> Iterator[str]:
    def use(key: str, start: float, end: float, devices: list[str]) -> _Use:
        return _Use(key, start, end, {f"gpu={index}": 1 for index in devices})

    for together in by_history(runs(history)):
        yield from _excesses(use(r.key, r.began, r.lasted_until, r.devices) for r in together)
    yield from _excesses(use(each.asking["key"], *each[1:]) for each in permits(history))


def passed_rates(history: History) -> Iterator[str]:
    """An admission lies within its commit. A job's start lies between its worker's taking it and
    its own first word, and a permit's within the call that took it.
    """
    asked = workloads(history)
    commits = [
        each for each in _first_admissions(history).items() if not each[0].startswith("Job/")
    ]
    starts = [
        [(run.key, (run.taken_at, run.began)) for run in together]
        for together in by_history(runs(history))
    ]
    taken = [(each.asking, (each.asking["at"], each.granted_by)) for each in permits(history)]
    for name, rate in RATES.items():
        for spans in (commits, *starts):
            own = [(*span, 1) for key, span in spans if asked[key]["rate"] == name]
            yield from _bursts(history, name, own, *rate)
        own = [(*span, 1) for asking, span in taken if asking["rate"] == name]
        yield from _bursts(history, name, own, *rate)
    tokens = [(*span, asking["tokens"]) for asking, span in taken]
    yield from _bursts(history, "tokens", tokens, *TOKEN_RATE)


def _bursts(
    history: History, name: str, charges: list[tuple[float, float, int]], most: int, interval: int
) -> Iterator[str]:
    """Each charge has its earliest time, its latest time and its amount."""
    charges.sort(key=lambda charge: charge[1])
    for first, *_ in charges:
        total = 0
        for last, amount in (charge[1:] for charge in charges if charge[0] >= first):
            seconds = last - first + _jumps_ahead(history, first, last) + _ROUNDING
            if (total := total + amount) > most * (seconds // interval + 1):
                yield f"'{name}' let {total} through in {seconds:.2f} s from {first:.2f}"
                break


def split_gangs(history: History) -> Iterator[str]:
    asked = workloads(history)
    moments = [commit["keys"] for commit in history["admitted"]]
    for keys in (*moments, *(seen["scheduled"] for seen in history["saw"])):
        members = Counter((asked[key]["gang"], asked[key]["size"]) for key in keys)
        for (gang, size), count in members.items():
            if gang and count != size:
                yield f"the gang {gang} had {count} of its {size} members admitted"
    sizes = {unit["unit"]: unit["size"] for unit in history["declaring"]}
    for short in history["activating"]:
        sizes.pop(short["unit"], None)
    for run in history["ran"]:
        if run["key"] in sizes and len(run["members"]) != sizes[run["key"]]:
            yield f"the unit {run['key']} ran with only {run['members']}"


def _first_admissions(history: History) -> dict[str, tuple[float, float]]:
    """A commit may only confirm what an earlier one did, whose reply nobody has heard."""
    admitted = reversed(history["admitted"])
    spans = {key: (commit["began"], commit["at"]) for commit in admitted for key in commit["keys"]}
    answered = {(each["pid"], each["began"]) for each in history["answered"]}
    for commit in history["committing"]:
        if (commit["pid"], commit["began"]) not in answered:
            for key in spans.keys() & commit["keys"]:
                spans[key] = min(spans[key][0], commit["began"]), spans[key][1]
    return spans


def _jumps_ahead(history: History, first: float, last: float) -> float:
    jumps = (j for j in history["clock_jumped"] if j["began"] <= last and j["at"] >= first)
    return float(sum(max(jump["seconds"], 0) for jump in jumps))


def _excesses(uses: Iterable[_Use]) -> Iterator[str]:
    held: list[_Use] = []
    for use in sorted((use for use in uses if use.start < use.end), key=lambda use: use.start):
        held = [*(other for other in held if other.end > use.start), use]
        used = Counter(
            {name: sum(other.amounts.get(name, 0) for other in held) for name in use.amounts}
        )
        yield from _excess(used, f"once {use.key} began at {use.start:.2f}")


def _excess(used: Counter[str], when: str) -> Iterator[str]:
    for name, amount in used.items():
        if amount > (limit := LIMITS[name.partition("=")[0]]):
            yield f"'{name}' had {amount} of {limit} in use {when}"
