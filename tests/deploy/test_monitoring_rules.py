"""Each alert fires when it should, and no other with it, as `promtool test rules` judges."""

import re
import subprocess
from typing import NamedTuple

import yaml

from tests.support import ROOT, program

RULES = ROOT / "workers/chart/files/alerts.yaml"

HEALTHY = {
    "worker": "1x99",
    "leader": "1x99",
    "stalled": "0x99",
    "redis_up": "1x99",
    "limits": "3x99",
    "limits_lost": "0x99",
    "replicas_lost": "0x99",
    "stale_kinds": "0x99",
    "undecodable_rows": "0x99",
    "longest_wait_seconds": "20x99",
    "job_wait_seconds_count": "0+100x99",
    "workload_wait_seconds_count": "0+20x99",
    "evictions_total": "0+1x99",
    'tenant_wait_seconds{tenant="acme"}': "20x99",
    'share_waiters{share="a"}': "5x99",
    'share_used{share="a",resource="cpu"}': "4x99",
    'share_used{share="a",resource="gpu"}': "0x99",
    'lapsed_leases_total{queue="scheduler"}': "7x99",
    'queue_oldest_seconds{queue="scheduler"}': "1x99",
    'queue_depth{queue="scheduler",state="ready"}': "9x99",
    'queue_depth{queue="scheduler",state="backoff"}': "1x99",
    'queue_depth{queue="scheduler",state="dead"}': "0x99",
    'queue_depth{queue="outbox",state="backoff"}': "0x99",
}
"""One process's series, without their prefix, with a value for each minute."""

ENDS = dict.fromkeys(HEALTHY, "stale") | {"worker": "1x9 stale"}
FOLLOWER = {"leader": "0x99"}
STUCK = {"longest_wait_seconds": "0+60x99"}
NO_JOBS, NO_CYCLES = {"job_wait_seconds_count": "5x99"}, {"workload_wait_seconds_count": "5x99"}
ACME, UNUSED = 'tenant_wait_seconds{tenant="acme"}', 'share_used{share="a",resource="cpu"}'
LAPSES, OLDEST = 'lapsed_leases_total{queue="scheduler"}', 'queue_oldest_seconds{queue="scheduler"}'
DEAD = 'queue_depth{queue="scheduler",state="dead"}'
REFUSED = 'queue_depth{queue="outbox",state="backoff"}'
IN_SHOP, IN_ML = {"labels": 'partition="shop"'}, {"labels": 'partition="ml"'}


class Case(NamedTuple):
    name: str
    processes: list[dict[str, str]]
    """How each differs from a healthy one. `labels` is for all of its series."""
    firing: dict[int, str] = {}
    """By minute, the one alert that fires and its labels, or else "". By default none ever does."""


# fmt: off
CASES = [
    Case("all is well", [{}, FOLLOWER]),
    Case("no worker was ever scraped", [], {1: "", 2: "WorkersDown"}),
    Case("all workers end", [ENDS, ENDS], {11: "", 12: "WorkersDown", 90: "WorkersDown"}),
    Case("only a leader is left", [ENDS, {"worker": "0x99"}], {11: "", 12: "WorkersDown"}),
    Case("one worker of two ends", [ENDS, {}]),
    Case("the only worker restarts", [{"worker": "1x9 stale 1x88"}]),
    Case("one partition's workers end", [ENDS | IN_SHOP, IN_ML],
         {11: "", 12: 'WorkersGone partition="shop"', 75: ""}),
    Case("one installation's workers end",
         [ENDS | {"labels": 'job="a",namespace="x"'}, {"labels": 'job="a",namespace="y"'}],
         {12: 'WorkersGone job="a",namespace="x"'}),
    Case("one partition has no leader", [{"leader": "1x9 0x89"} | IN_SHOP, IN_ML],
         {10: "", 11: 'NoLeader partition="shop"'}),
    Case("the lead passes on", [{"leader": "1x9 0x89"}, {"leader": "0x10 1x88"}]),
    Case("Redis is down", [{"redis_up": "1x9 0x89"}] * 2, {10: "", 11: "RedisDown"}),
    Case("one process is cut off", [{"redis_up": "0x99"}, {}]),
    Case("Redis loses the limits", [{"limits_lost": "0x9 1x9 0x79", "limits": "3x9 0x9 3x79"}],
         {9: "", 10: "LimitsLost", 19: "LimitsLost", 20: ""}),
    Case("the limits go while the workers are replaced",
         [ENDS | {"limits": "3x9 stale"}, {"limits": "_x10 0x89"}], {11: "", 12: "LimitsGone"}),
    Case("there never were limits", [{"limits": "0x99"}]),
    Case("some limits are deleted", [{"limits": "3x9 1x89"}]),
    Case("nothing is admitted", [STUCK | NO_JOBS | NO_CYCLES], {31: "", 32: "NothingAdmitted"}),
    Case("admissions go on after a halt",
         [STUCK | NO_CYCLES | {"job_wait_seconds_count": "5x49 6x49"}],
         {49: "NothingAdmitted", 50: ""}),
    Case("one waits long while jobs pass", [STUCK | NO_CYCLES]),
    Case("one waits long while another worker schedules",
         [STUCK | NO_JOBS | NO_CYCLES, STUCK | NO_JOBS]),
    Case("it is idle", [NO_JOBS | NO_CYCLES | {"longest_wait_seconds": "0x99"}]),
    Case("a share runs nothing", [{UNUSED: "4x9 0x89"}],
         {39: "", 40: 'ShareAdmitsNothing share="a"'}),
    Case("a share is idle", [{UNUSED: "0x99", 'share_waiters{share="a"}': "0x99"}]),
    Case("a tenant waits, and the lead passes on",
         [{ACME: "0+60x69 stale"}, {ACME: "_x72 4320+60x7 stale"}],
         {60: "", 61: 'TenantWaiting tenant="acme"', 71: 'TenantWaiting tenant="acme"', 86: ""}),
    Case("two workers keep evicting",
         [{"evictions_total": "0+2x39 78x59", "workload_wait_seconds_count": "0+2x99"}] * 2,
         {10: "", 15: "EvictionStorm", 50: ""}),
    Case("one large gang is preempted", [{"evictions_total": "0x9 500x89"}]),
    Case("a busy cluster evicts a small part",
         [{"evictions_total": "0+20x99", "workload_wait_seconds_count": "0+100x99"}]),
    Case("a quiet cluster evicts a few", [NO_CYCLES]),
    Case("keys are not taken", [{OLDEST: "0+60x99"}], {7: "", 8: 'Backlog queue="scheduler"'}),
    Case("a burst of keys is worked off", [{OLDEST: "0+60x5 0x93"}]),
    Case("a replica is lost", [{"replicas_lost": "0x9 1x89"}], {14: "", 15: "ReplicaLost"}),
    Case("a key dies", [{DEAD: "0x9 1x89"}], {9: "", 10: 'DeadKeys queue="scheduler"'}),
    Case("a process stalls", [{}, {"stalled": "0x9 1x89"}], {10: "", 11: 'Stalled instance="1"'}),
    Case("a row is damaged", [{"undecodable_rows": "0x9 1x89"}], {9: "", 10: "UndecodableRows"}),
    Case("leases keep lapsing", [{LAPSES: "0+1x99"}],
         {30: "", 31: 'LeasesLapsing queue="scheduler"'}),
    Case("one worker dies with its keys", [{LAPSES: "0x9 200x89"}]),
    Case("a kind is stale", [{"stale_kinds": "0x9 1x89"}], {11: "", 12: "Stale"}),
    Case("writes are refused", [{REFUSED: "0x9 1x89"}], {24: "", 25: "DeliveriesFailing"}),
]
# fmt: on


def series_of(processes):
    for number, changes in enumerate(processes):
        assert changes.keys() <= {*HEALTHY, "labels"}
        for series, healthy in HEALTHY.items():
            name, _, own = series.removesuffix("}").partition("{")
            labels = ",".join(filter(None, [f'instance="{number}"', changes.get("labels"), own]))
            yield {"series": f"distq_{name}{{{labels}}}", "values": changes.get(series, healthy)}


def expecting(minute, firing, query='ALERTS{alertstate="firing"}'):
    name, _, labels = firing.partition(" ")
    sample = {"labels": f'{{alertname="Distq{name}",{labels}}}', "value": 1}
    return {
        "expr": f"max without (alertstate, severity) ({query})",
        "eval_time": f"{minute}m",
        "exp_samples": [sample] if firing else [],
    }


def test_each_alert_fires_when_it_should_and_alone(tmp_path):
    never = expecting(99, "", 'max_over_time(ALERTS{alertstate="firing"}[100m])')
    ready = {"expr": "distq:ready_keys", "eval_time": "1m"}
    ready["exp_samples"] = [{"labels": "distq:ready_keys", "value": 9}]
    tests = [
        {
            "name": case.name,
            "interval": "1m",
            "input_series": [*series_of(case.processes)],
            "promql_expr_test": [expecting(*each) for each in case.firing.items()] or [never],
        }
        for case in CASES
    ]
    tests[0]["promql_expr_test"].append(ready)
    file = tmp_path / "tests.yaml"
    file.write_text(yaml.safe_dump({"rule_files": [str(RULES)], "tests": tests}))
    result = subprocess.run(
        [program("promtool"), "test", "rules", file], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_each_alert_has_a_case_in_which_it_fires_and_a_line_in_the_manual():
    alerts = set(re.findall(r"alert: Distq(\w+)", RULES.read_text()))
    fired = {text.split()[0] for case in CASES for text in case.firing.values() if text}
    manual = (ROOT / "docs/guides/operations.md").read_text()
    assert alerts == fired == set(re.findall(r"`Distq(\w+)`", manual))
