"""The promises, judged from the history alone. Nothing here asks distq or Redis.

An event's ``began`` is from before its call was sent, and ``at`` from after the reply. Each check
takes the reading that is kindest to distq, so what it reports has certainly happened.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from chaos_run.checks.facts import losses_between
from chaos_run.checks.failovers import mark_lost_starts
from chaos_run.checks.jobs import lost_jobs, needless_preemptions, repeated_runs, spent_retries
from chaos_run.checks.keys import lost_work, two_holders, wrongful_deaths
from chaos_run.checks.limits import overshot_quota, passed_rates, shared_gpus, split_gangs
from chaos_run.checks.order import idle_workers, passed_priorities, skipped_turns
from chaos_run.checks.permits import stranded_callers
from chaos_run.history import History


def leftovers(history: History) -> Iterator[str]:
    (end,) = history["ended"]
    yield from (f"{what} is left" for what in end["left"])
    for throttle, used in end["used"].items():
        if used:
            yield f"{throttle} still counts {used}"
    yield from end["violations"]
    yield from (f"{crash['who']} crashed: {crash['error']}" for crash in history["crashed"])
    for call in history["refused"]:
        if not losses_between(history, call["began"], call["at"]):
            yield f"{call['keys']} was refused: {call['error']}"


CHECKS: tuple[Callable[[History], Iterator[str]], ...] = (
    lost_work,
    stranded_callers,
    two_holders,
    wrongful_deaths,
    overshot_quota,
    passed_rates,
    passed_priorities,
    skipped_turns,
    idle_workers,
    shared_gpus,
    split_gangs,
    lost_jobs,
    repeated_runs,
    spent_retries,
    needless_preemptions,
    leftovers,
)


class Verdict(NamedTuple):
    violations: dict[str, list[str]]
    """By check."""
    by_lost_starts: Counter[str]
    """By check, how many more there were that involve a start which a failover may have lost."""


def judge(history: History) -> Verdict:
    found = _findings(history)
    rest = found and _findings(mark_lost_starts(history))
    explained = Counter({check: len(found[check]) - len(rest.get(check, ())) for check in found})
    return Verdict(rest, +explained)


def _findings(history: History) -> dict[str, list[str]]:
    return {check.__name__: found for check in CHECKS if (found := list(check(history)))}
