"""For each check, a safeguard to take away, so that the check can be seen to fail."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

from distq.admission.sharing import preemption
from distq.cache import gangs
from distq.redis import script


@dataclass(frozen=True)
class Switch:
    check: str
    scenario: str
    lua: dict[str, dict[str, str]] = field(default_factory=dict)
    """By module, its texts and what is left of each."""
    python: Callable[[], object] = lambda: None

    def throw(self) -> None:
        """For this process and its children."""
        read = script.read_module

        def reading(module: str) -> str:
            source = read(module)
            for text, rest in self.lua.get(module, {}).items():
                assert text in source, f"{module} no longer has {text!r}"
                source = source.replace(text, rest)
            return source

        mock.patch.object(script, "read_module", reading).start()
        self.python()


def _preempt_regardless_of_throttles() -> None:
    propose = vars(preemption)["propose"]

    def proposing(snapshot: Any, key: str, now: int) -> Any:
        proposal = propose(snapshot, key, now)
        if proposal.share and not proposal.share[2]:
            proposal.blocked = None
        return proposal

    mock.patch.object(preemption, "propose", proposing).start()


def _admit_any_members() -> None:
    mock.patch.object(gangs.GangState, "started", property(lambda gang: True)).start()


_COMMIT, _RELEASE = "store.lua.commands.commit", "bridges.rq.lua.commands.release"

SWITCHES = {
    "durability": Switch("lost_work", "sentinel"),
    "token-check": Switch(
        "two_holders", "sentinel", {"queue.lua.lib.entries": {" and entry.token == token": ""}}
    ),
    "lone-lapses": Switch(
        "wrongful_deaths",
        "sentinel",
        {"queue.lua.lib.lapses": {"LONE_LAPSES = 3": "LONE_LAPSES = 0"}},
    ),
    "quota-check": Switch(
        "overshot_quota",
        "sentinel",
        {_COMMIT: {"ledger.is_available(requested, to_leave)": "true"}},
    ),
    "rate-count": Switch("passed_rates", "sentinel", {_COMMIT: {"rates.spend(requested)": ""}}),
    "device-check": Switch(
        "shared_gpus", "rq", {"bridges.rq.lua.lib.devices": {"field, key) == 1": "field, key)"}}
    ),
    "whole-gangs": Switch("split_gangs", "sentinel", python=_admit_any_members),
    "holding-victims": Switch(
        "lost_jobs",
        "rq",
        {
            "bridges.rq.lua.lib.jobs": {
                'jobs.enqueue(key, job, 0, "preempted")': "jobs.finish(key, job)"
            }
        },
    ),
    "release-once": Switch(
        "repeated_runs",
        "rq",
        {
            _RELEASE: {
                'redis.call("HDEL", K.outbox, key)': "",
                'due.record.status ~= "created" or ': "",
                "WAS_RELEASED[due.record.status]": "false",
            }
        },
    ),
    "preemptor-check": Switch(
        "needless_preemptions",
        "sentinel",
        {"store.lua.lib.evictions": {" or not would_fit(evict.kept, ending)": ""}},
        _preempt_regardless_of_throttles,
    ),
    "freeing": Switch(
        "leftovers",
        "sentinel",
        {"store.lua.lib.workloads": {'ledger.add_usage("used", allocation.held, -1)': ""}},
    ),
}
