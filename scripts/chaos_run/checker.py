"""The promises, judged from the history alone. Nothing here asks distq or Redis.

An event's ``began`` is from before its call was sent, and ``at`` from after the reply. Each check
takes the reading that is kindest to distq, so what it reports has certainly happened.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

from chaos_run.history import CPU_LIMITS, LEASE, Event, History

_NEVER = float("inf")
_LONE_LAPSES = 3


def lost_work(history: History) -> Iterator[str]:
    last_start = dict[tuple[str, str], float]()
    for run in history["ran"]:
        key = run["queue"], run["key"]
        last_start[key] = max(last_start.get(key, 0), run["began"])
    for add in history["added"]:
        if last_start.get((add["queue"], add["key"]), 0) < add["began"]:
            yield f"{add['key']} was added to {add['queue']}, and did not run afterwards"
    admitted = {key for seen in history["saw"] for key in seen["scheduled"]}
    deleted = _deletions(history)
    for key in (key for applied in history["applied"] for key in applied["keys"]):
        if key not in admitted and key not in deleted:
            yield f"{key} was applied, and never admitted"


def two_holders(history: History) -> Iterator[str]:
    leases: dict[tuple[str, str], dict[str, Event]] = defaultdict(dict)
    for pop in history["popped"]:
        for key in pop["keys"]:
            leases[pop["queue"], key][pop["token"]] = pop
    for write in history["wrote"]:
        for key, token in write["accepted"]:
            pops = leases[write["queue"], key]
            if any(
                pops[token]["at"] < p["began"] and p["at"] < write["began"] for p in pops.values()
            ):
                yield f"a {write['what']} of {key} was accepted after it had passed to another"


def overshot_quota(history: History) -> Iterator[str]:
    pods, deleted = _pods(history), _deletions(history)
    # A pod holds its room at least from its commit's reply until somebody sets out to delete it.
    admitted = {key: commit["at"] for commit in history["admitted"] for key in commit["keys"]}
    steps = [(at, 1, key) for key, at in admitted.items() if at < deleted.get(key, _NEVER)]
    steps += [(deleted[key], -1, key) for _, _, key in steps if key in deleted]
    held: set[str] = set()
    for _, step, key in sorted(steps):
        (held.add if step > 0 else held.discard)(key)
        if step > 0:
            yield from _excess([pods[key] for key in held], f"once {key} was admitted")
    # This also covers the commits of workers that were killed before they heard the reply.
    for seen in history["saw"]:
        yield from _excess([pods[key] for key in seen["scheduled"]], "in a report")


def split_gangs(history: History) -> Iterator[str]:
    pods = _pods(history)
    moments = [commit["keys"] for commit in history["admitted"]]
    for keys in (*moments, *(seen["scheduled"] for seen in history["saw"])):
        members = Counter((pods[key]["gang"], pods[key]["size"]) for key in keys)
        for (gang, size), count in members.items():
            if gang and count != size:
                yield f"the gang {gang} had {count} of its {size} members admitted"


def wrongful_deaths(history: History) -> Iterator[str]:
    """A key may be dead only if this run has killed or frozen three of its holders in a row."""
    for death in history["died"]:
        queue, key = death["queue"], death["key"]
        last_end, renewed = 0.0, dict[str, float]()
        for write in (write for write in history["wrote"] if write["queue"] == queue):
            for token in (token for name, token in write["accepted"] if name == key):
                if write["what"] == "renew":
                    renewed[token] = write["at"]
                else:
                    last_end = write["began"]
        victims = sum(
            _was_struck(history, pop, max(pop["at"], renewed.get(pop["token"], 0)) + LEASE)
            for pop in history["popped"]
            if pop["queue"] == queue and key in pop["keys"] and pop["at"] > last_end
        )
        if victims < _LONE_LAPSES:
            yield f"{key} was dead in {queue}, though only {victims} of its holders came to harm"


def leftovers(history: History) -> Iterator[str]:
    (end,) = history["ended"]
    yield from (f"{what} is left" for what in end["left"])
    for throttle, used in end["used"].items():
        if used:
            yield f"{throttle} still counts {used}"
    yield from end["violations"]
    yield from (f"{crash['who']} crashed: {crash['error']}" for crash in history["crashed"])


CHECKS: tuple[Callable[[History], Iterator[str]], ...] = (
    lost_work,
    two_holders,
    overshot_quota,
    split_gangs,
    wrongful_deaths,
    leftovers,
)


def violations(history: History) -> dict[str, list[str]]:
    return {check.__name__: found for check in CHECKS if (found := list(check(history)))}


def _pods(history: History) -> dict[str, Event]:
    return {key: event for event in history["applying"] for key in event["keys"]}


def _deletions(history: History) -> dict[str, float]:
    return {key: event["at"] for event in reversed(history["deleting"]) for key in event["keys"]}


def _was_struck(history: History, pop: Event, until: float) -> bool:
    return any(
        blow["pid"] == pop["pid"] and pop["began"] < blow["at"] and blow["began"] < until
        for blow in history["struck"]
    )


def _excess(pods: list[Event], when: str) -> Iterator[str]:
    for throttle, limit in CPU_LIMITS.items():
        if (cpu := sum(pod["cpu"] for pod in pods if throttle in pod["throttles"])) > limit:
            yield f"{throttle} had {cpu} of {limit} cpu in use {when}"
