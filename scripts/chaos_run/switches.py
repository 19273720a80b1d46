"""For each check, a safeguard to take away, so that the check can be seen to fail."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

from chaos_run.actors.batch import PODS
from distq.admission.sharing import preemption
from distq.bridges.kubernetes.writers import jobs
from distq.cache import gangs
from distq.permits.permit import Permit
from distq.profiles.pods.whole_jobs import WholeJob
from distq.redis import script, sentinels
from distq.waiting.availability import Availability


@dataclass(frozen=True)
class Switch:
    check: str
    scenario: str
    lua: dict[str, dict[str, str]] = field(default_factory=dict)
    """By module, its texts and what is left of each."""
    python: Callable[[], object] = lambda: None
    needs_hosts: bool = False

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
    propose, test = vars(preemption)["propose"], Availability.test

    def proposing(snapshot: Any, key: str, now: int) -> Any:
        proposal = propose(snapshot, key, now)
        if proposal.share and not proposal.share[2]:
            proposal.blocked = None
        return proposal

    def testing(availability: Any, node: Any) -> Any:
        """The search for preemptors would not even offer one that a throttle stops."""
        return None if availability._freed else test(availability, node)

    mock.patch.object(preemption, "propose", proposing).start()
    mock.patch.object(Availability, "test", testing).start()


def _admit_any_members() -> None:
    mock.patch.object(gangs.GangState, "started", property(lambda gang: True)).start()


def _never_say_lost() -> None:
    mock.patch.object(Permit, "lost", False).start()


def _believe_any_primary() -> None:
    mock.patch.object(sentinels.Sentinels, "vouch_for", mock.AsyncMock(return_value=True)).start()


def _believe_one_sentinel() -> None:
    def agreed(views: Sequence[sentinels.View]) -> str | None:
        return min(views, key=lambda view: view.silent_for_ms).run_id if views else None

    mock.patch.object(sentinels, "agreed_primary", agreed).start()


def _charge_a_job_for_one_pod() -> None:
    counts = WholeJob._counts
    mock.patch.object(
        WholeJob, "_counts", lambda *given: [min(n, 1) for n in counts(*given)]
    ).start()


def _evict_a_jobs_pods() -> None:
    def evicting(context: Any, job: Any, message: str) -> None:
        for pod in context.api.request("GET", PODS, labelSelector=f"job-name={job.name}")["items"]:
            context.evict(
                job.namespace, pod["metadata"]["name"], pod["metadata"]["uid"], dry_run=False
            )

    mock.patch.object(jobs, "_preempt", evicting).start()


_COMMIT = "store.lua.commands.commit"

SWITCHES = {
    "durability": Switch("lost_work", "sentinel"),
    "sentinel-majority": Switch(
        "lost_work", "sentinel", python=_believe_one_sentinel, needs_hosts=True
    ),
    "vouching": Switch("overshot_quota", "permits", python=_believe_any_primary, needs_hosts=True),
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
    "task-quota-check": Switch(
        "overshot_quota",
        "rq",
        {"waiting.lua.lib.blockers": {"return resource, at, why": "return nil"}},
    ),
    "rate-count": Switch("passed_rates", "sentinel", {_COMMIT: {"ledger.admit(requested)": ""}}),
    "task-rate-count": Switch(
        "passed_rates",
        "rq",
        {"tasks.lua.lib.starts": {"ledger.spend(costs(task, count), at)": ""}},
    ),
    "reserved-starts": Switch(
        "passed_rates",
        "rq-shifts",
        {"limits.lua.lib.rate": {" + (account.reserved[limit.reserved_as] or 0)": ""}},
    ),
    "unit-count": Switch(
        "passed_rates",
        "permits",
        {"permits.lua.commands.take": {"starts.spend(task)": ""}},
    ),
    "lost-permits": Switch("overshot_quota", "permits", python=_never_say_lost),
    "job-sizes": Switch("overshot_quota", "kubernetes", python=_charge_a_job_for_one_pod),
    "suspending": Switch("spent_retries", "kubernetes", python=_evict_a_jobs_pods),
    "timekeeping": Switch(
        "stranded_callers",
        "permits",
        {"tasks.lua.lib.timekeeping": {"first_in(K.overrides) <= call.now": "false"}},
    ),
    "start-once": Switch(
        "repeated_runs",
        "celery",
        {
            "bridges.celery.lua.commands.report": {
                "or nil, is_stale = true": "or nil, is_stale = false"
            }
        },
    ),
    "publishing-again": Switch(
        "lost_jobs",
        "celery",
        {"bridges.celery.lua.lib.runner": {"check_published(task)\n  else": "\n  else"}},
    ),
    "holding-retries": Switch(
        "passed_rates",
        "rq-shifts",
        {
            "bridges.rq.lua.lib.attempts": {"if retries_left > 0 and": "if false and"},
            "bridges.rq.lua.commands.report": {"is_held = task and": "is_held = false and"},
            "bridges.rq.lua.lib.checking": {"is_held = task.rates and": "is_held = false and"},
        },
    ),
    "priorities": Switch(
        "passed_priorities", "rq-shifts", {"waiting.lua.lib.tree": {"1 - priority": "1"}}
    ),
    "queue-order": Switch(
        "passed_priorities", "rq-shifts", {"waiting.lua.lib.serving": {"position > 1": "false"}}
    ),
    "turns": Switch(
        "skipped_turns", "rq-shifts", {"waiting.lua.lib.tree": {"if turn and": "if false and"}}
    ),
    "forgetting-the-dead": Switch(
        "idle_workers",
        "rq-shifts",
        {"tasks.lua.lib.census": {"unstarted - (is_queued and 0 or 1)": "unstarted"}},
    ),
    "device-check": Switch(
        "shared_gpus", "rq", {"tasks.lua.lib.devices": {" and is_free(by_pool, by_queue)": ""}}
    ),
    "whole-gangs": Switch("split_gangs", "sentinel", python=_admit_any_members),
    "holding-victims": Switch(
        "lost_jobs",
        "rq",
        {
            module: {"return lifecycle.hold(task)": 'return lifecycle.finish(task, "stopped")'}
            for module in ("tasks.lua.lib.lifecycle", "bridges.rq.lua.lib.checking")
        },
    ),
    "release-once": Switch(
        "repeated_runs",
        "rq",
        {"tasks.lua.lib.ticking": {" and not task.queue": "", " and not member.queue": ""}},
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
        {"waiting.lua.lib.room": {'ledger.add_usage("used", allocation.held, -1)': ""}},
    ),
}
