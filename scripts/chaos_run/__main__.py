"""Use distq while its processes, their links and their servers come to harm. Then check what ran.

docs/internals/chaos.md describes the scenarios, the faults and the checks.
"""

from __future__ import annotations

import argparse
import multiprocessing
import shutil
import signal
import sys
import tempfile
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import redis

from chaos_run.actors.jobs import AMBUSHES
from chaos_run.checks import Verdict, judge
from chaos_run.faults import in_order
from chaos_run.history import now, read_history
from chaos_run.hosts import what_hosts_lack
from chaos_run.scenarios import SCENARIOS, Scenario, what_is_left_out
from chaos_run.switches import SWITCHES
from chaos_run.tending import final_state

_TIME_TO_DRAIN = 150
"""Seconds, to which some leases are added."""
_COUNTED = {
    "ran": "keys run",
    "admitted": "admissions",
    "started": "jobs run",
    "permitted": "permits",
    "evicting": "preemptions",
    "job_suspended": "running Jobs suspended",
    "died": "dead keys",
}


class Run(NamedTuple):
    seed: int
    scenario: str
    faults: int
    spacing: float
    without: str | None
    only: list[str]
    defaults: bool
    hosts: bool
    outage: float


class Outcome(NamedTuple):
    faults: Counter[str]
    events: Counter[str]
    verdict: Verdict
    folder: Path


def perform(run: Run) -> Outcome:
    folder = Path(tempfile.mkdtemp(prefix=f"distq-chaos-{run.scenario}-{run.seed}-"))
    kind, durable = SCENARIOS[run.scenario], run.without != "durability"
    with kind(
        run.seed, folder, durable=durable, defaults=run.defaults, hosts=run.hosts, outage=run.outage
    ) as scenario:
        try:
            scenario.start()
            _strike(scenario, run)
            seconds = _TIME_TO_DRAIN + 10 * scenario.stage.lease
            _drain(scenario, seconds / 5 if run.without else seconds)
            scenario.keep_data()
        except Exception:  # The other runs go on.
            verdict = Verdict({"unfinished": [traceback.format_exc()]}, Counter())
            return Outcome(Counter(), Counter(), verdict, folder)
    history = read_history(folder)
    faults = Counter(fault["name"] for fault in history["fault"])
    events = Counter({name: len(history[kind]) for kind, name in _COUNTED.items()})
    # RQ's do that if they are told to stop a job whose end a failover has lost.
    killed = {each["pid"] for each in history["exited"] if each["code"] == -signal.SIGKILL}
    events["workers that killed themselves"] = len(killed - {e["pid"] for e in history["struck"]})
    verdict = judge(history)
    if run.without or not verdict.violations:
        shutil.rmtree(folder)
    return Outcome(faults, +events, verdict, folder)


def _strike(scenario: Scenario, run: Run) -> None:
    """The seed fixes which faults come, to whom and in what order. Their timing is the OS's."""
    processes = scenario.processes
    for fault in in_order(scenario.faults(), run.faults, scenario.chance, run.only):
        processes.pass_time(run.spacing * scenario.spacing * scenario.chance.uniform(0.05, 0.3))
        began = now()
        fault()
        if fault.__name__ not in AMBUSHES:  # Those count once they have found a job.
            scenario.record("fault", name=fault.__name__, began=began)


def _drain(scenario: Scenario, seconds: float) -> None:
    processes, give_up, left = scenario.processes, now() + seconds, ["what Redis would not show"]
    processes.stop(*scenario.producers)
    scenario.stage.closing.touch()
    # What a killed producer has sent may still be on its way, so one quiet look is not enough.
    busy_at = now()
    while now() < min(busy_at + 2, give_up):
        with suppress(redis.RedisError):
            left = scenario.tend()
        busy_at = now() if left else busy_at
        processes.pass_time(0.2)
    processes.stop(*processes.roles)
    scenario.record("ended", left=left, lease=scenario.stage.lease, **final_state(scenario.client))


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.most_common())


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="the first seed")
    parser.add_argument("--seeds", type=int, default=1, help="how many to run")
    parser.add_argument("--faults", type=int, default=60, help="for each seed and scenario")
    parser.add_argument(
        "--spacing", type=float, default=1, help="so many times as long between faults"
    )
    parser.add_argument("--scenario", choices=SCENARIOS, action="append", help="default: all")
    parser.add_argument("--at-once", type=int, default=2, help="how many scenarios run together")
    parser.add_argument(
        "--only", metavar="FAULT", action="append", default=[], help="default: all kinds of fault"
    )
    parser.add_argument(
        "--defaults",
        action="store_true",
        help="keep distq's default leases, time-outs and back-offs, which are far longer",
    )
    parser.add_argument(
        "--hosts",
        action="store_true",
        help="give each process a network namespace, and split Redis's servers too; needs root",
    )
    parser.add_argument(
        "--outage",
        type=float,
        default=150,
        help="with --hosts, the seconds that each of two long faults lasts, or 0 for neither",
    )
    parser.add_argument(
        "--without",
        choices=SWITCHES,
        help="take this safeguard away, and succeed as soon as its check notices",
    )
    args = parser.parse_args()
    args.hosts |= bool(args.without and SWITCHES[args.without].needs_hosts)
    if args.hosts and (lack := what_hosts_lack()):
        parser.error(f"cannot run across hosts: {lack}")
    for name in args.scenario or ():
        if args.hosts and not SCENARIOS[name].runs_across_hosts:
            parser.error(f"{name} runs only on loopback")
    return args


def main() -> None:
    args, left_out = _arguments(), what_is_left_out()
    if args.hosts:
        others = (name for name, kind in SCENARIOS.items() if not kind.runs_across_hosts)
        left_out |= dict.fromkeys(others, "it runs only on loopback")
    for name, why in left_out.items():
        print(f"Left out: {name} ({why})")
    names = args.scenario or [name for name in SCENARIOS if name not in left_out]
    if switch := SWITCHES.get(args.without):
        switch.throw()
        names, args.at_once = args.scenario or [switch.scenario], 1

    seeds = range(args.seed, args.seed + args.seeds)
    options = {name: getattr(args, name) for name in Run._fields[2:]}
    runs = [Run(seed, name, **options) for seed in seeds for name in names]
    faults, events, explained, broken = Counter[str](), Counter[str](), Counter[str](), set[str]()
    with ProcessPoolExecutor(args.at_once, multiprocessing.get_context("fork")) as pool:
        for run, outcome in zip(runs, (map if switch else pool.map)(perform, runs), strict=True):
            faults += outcome.faults
            events += outcome.events
            violations, by_lost_starts = outcome.verdict
            explained += by_lost_starts
            broken.update(violations)
            count = sum(map(len, violations.values()))
            print(f"seed {run.seed}, {run.scenario}: {_listed(outcome.events)}; {count} violations")
            for check, texts in violations.items():
                print(f"  {check} ({len(texts)}): {texts[0]}")
            if by_lost_starts:
                print(f"  Besides, from starts that a failover lost: {_listed(by_lost_starts)}")
            if outcome.folder.exists():
                print(f"  The history and the log are in {outcome.folder}")
            sys.stdout.flush()
            if switch and switch.check in broken:
                break
    print(f"In all: {_listed(events)}")
    print(f"From starts that a failover lost: {_listed(explained) or 'nothing'}")
    print(f"{faults.total()} faults: {_listed(faults)}")
    sys.exit(switch.check not in broken if switch else bool(broken))


if __name__ == "__main__":
    main()
