"""The queues' promises."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from chaos_run.checks.facts import deletions, first_seen
from chaos_run.history import Event, History

_LONE_LAPSES = 3


def lost_work(history: History) -> Iterator[str]:
    last_start = dict[tuple[str, str], float]()
    for run in history["ran"]:
        key = run["queue"], run["key"]
        last_start[key] = max(last_start.get(key, 0), run["began"])
    stuck = {each["unit"] for each in history["activating"]}
    for add in history["added"]:
        if last_start.get((add["queue"], add["key"]), 0) < add["began"] or add["key"] in stuck:
            yield f"{add['key']} was added to {add['queue']}, and did not run afterwards"
    accounted_for = first_seen(history) | deletions(history)
    for key in (key for applied in history["applied"] for key in applied["keys"]):
        if key not in accounted_for:
            yield f"{key} was applied, and never admitted"


def two_holders(history: History) -> Iterator[str]:
    leases: dict[tuple[str, str], dict[str, Event]] = defaultdict(dict)
    for pop in history["popped"]:
        for key in pop["keys"]:
            leases[pop["queue"], key][pop["token"]] = pop
    for write in history["wrote"]:
        for key, token in write["accepted"]:
            pops = leases[write["queue"], key]
            # A pop that was cancelled leaves no record, but hands its keys back.
            if token in pops and any(
                pops[token]["at"] < p["began"] and p["at"] < write["began"] for p in pops.values()
            ):
                yield f"a {write['what']} of {key} was accepted after it had passed to another"


def wrongful_deaths(history: History) -> Iterator[str]:
    """A key may be dead only if this run has made three of its leases in a row lapse."""
    for death in history["died"]:
        lease = history["ended"][0]["lease"]
        queue, key = death["queue"], death["key"]
        last_end, renewed = 0.0, dict[str, float]()
        for write in (write for write in history["wrote"] if write["queue"] == queue):
            for token in (token for name, token in write["accepted"] if name == key):
                if write["what"] == "renew":
                    renewed[token] = write["at"]
                else:
                    last_end = write["began"]
        victims = sum(
            _was_struck(history, pop, max(pop["at"], renewed.get(pop["token"], 0)), lease)
            for pop in history["popped"]
            if pop["queue"] == queue and key in pop["keys"] and pop["at"] > last_end
        )
        if victims < _LONE_LAPSES:
            yield f"{key} was dead in {queue}, though only {victims} of its holders came to harm"


def _was_struck(history: History, pop: Event, renewed_at: float, lease: float) -> bool:
    until = renewed_at + lease
    jumps = (j for j in history["clock_jumped"] if pop["began"] < j["at"] and j["began"] < until)
    return sum(max(jump["seconds"], 0) for jump in jumps) > lease / 2 or any(
        blow["pid"] == pop["pid"] and pop["began"] < blow["at"] and blow["began"] < until
        for blow in history["struck"]
    )
