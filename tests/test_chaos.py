"""The chaos run's checks, on made-up histories. CI also runs them on real ones."""

import os
import signal
import socket
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from unittest import mock

import pytest

import distq
from chaos_run import checks
from chaos_run.__main__ import main
from chaos_run.hosts import Lan, what_hosts_lack
from chaos_run.limits import PULSE, SHORT_LEASE
from chaos_run.switches import SWITCHES
from chaos_run.tending import tend, what_is_left
from distq.redis.script import read_module

_DEFAULTS = {"queue": "q", "key": "k", "pid": 0, "devices": [], "gang": None, "size": 1}


def judge(*events, left=(), used=None):
    history = defaultdict(list)
    history["ended"] = [{"left": left, "used": used or {}, "violations": [], "lease": SHORT_LEASE}]
    for kind, began, at, fields in sorted(events, key=lambda event: event[2]):
        history[kind].append(_DEFAULTS | {"began": began, "at": at} | fields)
    violations, explained = checks.judge(history)
    return {*violations, *(f"{check} by a lost start" for check in explained)}


def submitting(*keys, uses=(), rate=None, is_blocked=False, **fields):
    facts = {"keys": keys, "uses": dict(uses), "rate": rate, "is_blocked": is_blocked}
    return "submitting", 0, 0, facts | fields


def job(key, *, times=1, **facts):
    return submitting(key, **facts), ("may_run", 0, 0, {"key": key, "times": times})


def run(key, began, until, *, returns=True, devices=(), taken_at=None, taken_from="old"):
    fields = {"key": key, "pid": f"{key}{began}", "devices": devices, "taken_at": taken_at or began}
    fields["taken_from"] = taken_from
    events = ("started", began, began, fields), ("running", began, until, fields)
    return (*events, ("returned", began, until, fields)) if returns else events


def failover(began, at, replaced="old"):
    return "failed_over", began, at, {"replaced": replaced}


def shift(*turns, workers=(("q",),), pulses=range(1000), besides=(), runner=0):
    """The runner, or first worker, runs the jobs one after another, from 3 s on, for a second each.

    A job is a dict of its facts. Its tenant is the first letter of its key.
    """
    events = [("pulse", n * PULSE, n * PULSE, {}) for n in pulses]
    for pid, queues in enumerate(workers):
        events.append(("arriving", 0, 0, {"pid": pid, "queues": queues}))
        events.append(("looking", 0.9, 0.9, {"pid": pid, "queues": queues}))
        events.append(("took", 0.9, 1, {"pid": pid, "key": "another's"}))
    for at, turn in enumerate(turns, 3):
        facts = {"queue": "q", "priority": 0, "retries": 0, **turn}
        key, since = facts.pop("key"), facts.pop("since", 0)
        events += job(key, tenant=key[0], **facts)
        events.append(("must_run", since, since, {"key": key}))
        events.append(("looking", at - 0.1, at - 0.1, {"pid": runner, "queues": workers[0]}))
        events += ("took", at - 0.1, at, {"pid": runner, "key": key}), *run(key, at, at + 0.8)
    return judge(*events, *besides)


def saw(at, *keys, **replicas):
    return "saw", at, at, {"scheduled": dict.fromkeys(keys, replicas)}


def permit(key, asked, granted, until, *, tokens=0, uses=(), is_over=True):
    facts = {"key": key, "tokens": tokens, "uses": dict(uses), "rate": None}
    events = ("asking", 0, asked, facts), ("permitted", 0, granted, facts)
    return *events, ("holding", until, until, facts), *[("asked", 0, until, facts)] * is_over


def test_permits_are_judged_by_what_their_callers_saw():
    one = {"uses": {"customer=a": 1}, "tokens": 200}
    assert judge(*permit("a", 0, 1, 2, **one), *permit("b", 0, 2.1, 3, **one)) == set()
    assert judge(*permit("a", 0, 1, 2, **one), *permit("b", 0, 1.9, 3, **one)) == {"overshot_quota"}
    soon = *permit("a", 1, 1, 1, **one), *permit("b", 1.2, 1.9, 3, **one)
    assert judge(*soon) == {"passed_rates"}
    waiting = permit("a", 0, 1, 2, is_over=False)
    assert (judge(*waiting), judge(*waiting, ("exited", 3, 3, {}))) == ({"stranded_callers"}, set())


def test_a_run_counts_only_if_it_starts_after_the_add():
    assert judge(("added", 2, 3, {}), ("ran", 2.5, 4, {})) == set()
    assert judge(("added", 2, 3, {}), ("ran", 1, 4, {})) == {"lost_work"}
    assert judge(submitting("p"), ("applied", 0, 1, {"keys": ["p"]})) == {"lost_work"}


@pytest.mark.parametrize(("began", "found"), [(3.5, set()), (5, {"two_holders"})])
def test_a_write_is_stale_once_its_successor_certainly_has_the_key(began, found):
    pops = (
        ("popped", t, t + 1, {"keys": ["k"], "token": token}) for t, token in [(1, "a"), (3, "b")]
    )
    write = "wrote", began, 6, {"what": "end", "accepted": [["k", "a"]]}
    assert judge(*pops, write) == found


@pytest.mark.parametrize(("deleted", "found"), [(2, set()), (4, {"overshot_quota"})])
def test_a_pods_room_is_held_from_the_commit_to_the_delete(deleted, found):
    pods = submitting("Pod/p", uses={"team a": 5}), submitting("Pod/q", uses={"team a": 4})
    commits = ("admitted", 0, 1, {"keys": ["Pod/p"]}), ("admitted", 0, 3, {"keys": ["Pod/q"]})
    assert judge(*pods, *commits, ("deleting", 0, deleted, {"keys": ["Pod/p"]})) == found


def test_what_runs_shows_an_excess_or_a_part_of_a_gang():
    gang = submitting("g0", "g1", uses={"team a": 4}, gang="g", size=2)
    pods = gang, submitting("p", uses={"team a": 1}), submitting("b0", "b1")
    assert judge(*pods, saw(1, "g0", "g1"), saw(2, "b0", "b1", east=3)) == set()
    assert judge(*pods, saw(1, "g0", "g1", "p")) == {"overshot_quota"}
    assert judge(*pods, saw(1, "b0", "b1", east=4)) == {"overshot_quota"}
    assert judge(*pods, saw(1, "g0", "p")) == {"split_gangs"}


def test_a_unit_runs_whole_unless_its_producer_left_it_short():
    short = ("declaring", 0, 0, {"unit": "k", "size": 2}), ("ran", 2, 3, {"members": ["m"]})
    activating = "activating", 1, 1, {"unit": "k"}
    assert judge(*short) == {"split_gangs"}
    assert judge(*short, activating) == set()
    assert judge(*short, activating, ("added", 0, 0, {})) == {"lost_work"}


def test_jobs_that_overlap_may_share_no_customer_and_no_gpu():
    def overlap(other, gpu, began=1.5, *besides):
        first = *job("a", uses={"customer=acme": 1}), *run("a", 1, 2, devices=["0"])
        second = *job("b", uses={f"customer={other}": 1}), *run("b", began, 3, devices=[gpu])
        return judge(*first, *second, *besides)

    assert overlap("zeta", "1") == overlap("acme", "0", 2) == set()
    assert (overlap("acme", "1"), overlap("zeta", "0")) == ({"overshot_quota"}, {"shared_gpus"})
    assert overlap("zeta", "0", 1.5, failover(0, 1)) == {"shared_gpus by a lost start"}
    for other in failover(5, 6), failover(0, 1, replaced="another"):
        assert overlap("zeta", "0", 1.5, other) == {"shared_gpus"}


def test_a_rate_is_passed_only_if_no_timing_of_the_admissions_could_keep_it():
    def fourth(began, at, *besides):
        commits = [("admitted", 1, 1.1, {"keys": list("abc")})]
        commits.append(("admitted", began, at, {"keys": ["g"]}))
        return judge(submitting(*"abcg", rate="metered"), *commits, *besides)

    assert fourth(1.8, 1.9) == {"passed_rates"}
    assert fourth(1.8, 2.1) == fourth(1.8, 1.9, ("clock_jumped", 1.5, 1.5, {"seconds": 1})) == set()
    unanswered = "committing", 0.2, 0.2, {"keys": ["g"]}
    assert fourth(1.8, 1.9, unanswered) == set()
    assert fourth(1.8, 1.9, unanswered, ("answered", 0.2, 0.3, {})) == {"passed_rates"}


def test_a_rate_counts_each_real_start_of_a_job():
    def attempts(last, *besides, taken_at=None):
        runs = *run("k", 5, 5.1, taken_at=taken_at), *run("k", 5.2, 5.3), *run("k", 5.4, 5.5)
        return judge(*job("k", times=4, rate="metered"), *runs, *run("k", last, 9), *besides)

    assert attempts(5.9) == {"passed_rates"}
    assert attempts(6.1) == attempts(5.9, taken_at=4.8) == set()
    assert attempts(5.9, ("fault", 5.5, 5.5, {"pid": "k5.4"})) == {"passed_rates"}
    assert attempts(5.9, ("clock_jumped", 1, 1, {"seconds": 1})) == {"passed_rates"}


def test_no_job_starts_ahead_of_a_more_urgent_one_that_could_have():
    low, high = {"key": "a"}, {"key": "b", "priority": 1}
    assert shift(low, high) == {"passed_priorities"}
    assert shift(high, low) == shift(low, high | {"since": 2}) == set()
    assert shift(low, high | {"rate": "metered"}) == set()
    assert shift(low | {"rate": "metered"}, high | {"rate": "metered"}) == {"passed_priorities"}
    requeued = "may_run", 3.5, 3.5, {"key": "b", "times": 1}
    assert shift(low, high, besides=[requeued]) == set()


def test_a_queue_that_had_no_worker_a_moment_ago_may_be_in_any_order():
    jobs = {"key": "a"}, {"key": "b", "priority": 1}
    replaced = {"besides": [("struck", 2, 2, {})], "runner": 9}
    assert shift(*jobs, workers=[("q",)], **replaced) == set()
    assert shift(*jobs, workers=[("q",)] * 2, **replaced) == {"passed_priorities"}


def test_an_earlier_queue_goes_first_if_all_the_workers_agree():
    jobs = {"key": "a", "queue": "low"}, {"key": "b", "queue": "low"}, {"key": "c", "queue": "high"}
    assert shift(*jobs, workers=[("high", "low")]) == {"passed_priorities"}
    for other in ("low", "high"), ("low",):
        assert shift(*jobs, workers=[("high", "low"), other]) == set()
    starting_up = "arriving", 2, 2, {"pid": 9, "queues": ["low"]}
    assert shift(*jobs, workers=[("high", "low")], besides=[starting_up]) == set()
    missed = (("struck", 0.5, 0.5, {"pid": 1}),)  # The second worker looks for a job after that.
    assert shift(*jobs, workers=[("high", "low"), ("low", "high")], besides=missed) == set()
    urgent = [each | {"priority": 1} for each in jobs[:2]]
    assert shift(*urgent, jobs[2], workers=[("high", "low")]) == set()


def test_no_tenant_starts_twice_while_another_waits():
    def order(keys):
        return shift(*({"key": key} for key in keys.split()))

    assert order("a0 a1 b0") == order("a0 c0 a1 b0") == {"skipped_turns"}
    assert order("a0 b0 a1 b1") == order("a0 b0 a1 a2") == set()
    assert shift({"key": "a0"}, {"key": "a1"}, {"key": "b0", "since": 2}) == set()


def test_no_worker_idles_beside_a_job_unless_the_machine_stalls():
    def idle(queue, since=1, rate=None, **options):
        looking = "looking", since, since, {"pid": 9, "queues": [queue]}
        return shift({"key": "a", "rate": rate}, besides=[looking], **options)

    assert idle("q") == {"idle_workers"}
    assert idle("other") == idle("q", since=2) == idle("q", rate="metered") == set()
    assert idle("q", pulses=[*range(75), *range(125, 1000)]) == set()


def test_a_job_runs_to_its_end_once_for_each_cause():
    accepted, killed = ("must_run", 1, 1, {}), ("fault", 0, 3, {"pid": "k2"})
    assert judge(*job("k"), accepted, *run("k", 2, 3)) == set()
    assert judge(*job("k"), accepted, *run("k", 2, 3, returns=False), killed) == {"lost_jobs"}
    assert judge(*job("k"), accepted, ("deleting", 2, 2, {"keys": ["k"]})) == set()
    assert judge(*job("k"), *run("k", 2, 3), *run("k", 4, 5)) == {"repeated_runs"}
    twice = *job("k"), failover(1, 2), *run("k", 2, 3), *run("k", 4, 5), *run("k", 6, 7)
    assert judge(*twice) == {"repeated_runs by a lost start"}
    assert judge(*twice, *run("k", 8, 9)) == {"repeated_runs"}
    assert judge(*job("k", times=2), *run("k", 2, 3), *run("k", 4, 5)) == set()


def test_only_a_call_that_spans_a_loss_of_data_may_be_stored_again_or_be_refused():
    sent = "sent", 1, 5, {"keys": ["k"], "times": 1}
    refused = "refused", 1, 5, {"keys": ["k"], "error": "in use"}
    second, third = (("started", at, at, {"pid": at, "taken_at": at}) for at in (4, 7))
    twice = *job("k"), sent, *run("k", 2, 6), second, ("returned", 4, 5, {"pid": 4})
    assert judge(*twice, refused, ("emptied", 3, 3, {})) == set()
    assert "repeated_runs" in judge(*twice, third, ("emptied", 3, 3, {}))
    assert judge(*twice, refused, ("emptied", 8, 8, {})) == {"repeated_runs", "leftovers"}


def test_a_celery_task_may_run_again_only_if_its_worker_could_not_report_its_end():
    def twice(*besides):
        first = [(*event[:3], event[3] | {"worker": 7, "lease": 30}) for event in run("k", 2, 3)]
        spawned = "spawned", 0, 0, {"pid": 7, "host": "own"}
        return judge(spawned, *job("k"), *first, *run("k", 99, 100), *besides)

    def cut(began, until, host="own"):
        return "cut", began, until, {"ways": [("server", host)]}

    def killed(at):
        return "struck", at, at, {"pid": 7, "signal": signal.SIGKILL}

    restart = "fault", 2.5, 20, {"name": "restart_broker"}
    assert twice(killed(10)) == twice(restart, killed(30)) == twice(cut(2.5, 60)) == set()
    for other in killed(30), restart, cut(2.5, 30), cut(9, 60), cut(2.5, 60, host="another"):
        assert twice(other) == {"repeated_runs"}


def test_a_victim_needs_a_preemptor_that_ran_or_could_have():
    victim = *job("v"), *run("v", 1, 2, returns=False)
    evicting = "evicting", 2, 2, {"by": "p", "victims": ["v"]}
    deleting = "deleting", 3, 3, {"keys": ["p"]}
    assert judge(*victim, *job("p"), evicting, *run("p", 3, 4)) == set()
    assert judge(*victim, *job("p"), evicting, deleting) == set()
    for besides in (
        (*job("p"), *run("p", 3, 4)),
        (*job("p"), evicting),
        (*job("p", is_blocked=True), evicting, deleting),
    ):
        assert judge(*victim, *besides) == {"needless_preemptions"}


def test_a_gangs_member_may_be_stopped_if_another_has_failed():
    stopped = *job("a", gang="g"), *job("b", gang="g"), *job("c"), *run("a", 1, 2, returns=False)
    assert judge(*stopped, ("failed", 1, 1, {"key": "b"})) == set()
    for key in "ac":
        assert judge(*stopped, ("failed", 1, 1, {"key": key})) == {"needless_preemptions"}


def test_a_key_may_die_only_of_three_harmed_holders_in_a_row():
    pops = [("popped", t, t, {"keys": ["k"], "token": t, "pid": t}) for t in (10, 20, 30)]

    def wrote(what, token, at):
        return "wrote", at, at, {"what": what, "accepted": [["k", token]]}

    def died(*blows, besides=()):
        struck = (("struck", at, at, {"pid": pid}) for pid, at in blows)
        return judge(*pops, *struck, *besides, ("died", 40, 40, {}))

    first_two = (10, 10.1), (20, 20.1)
    assert died(*first_two, (30, 30.1)) == set()
    assert died(*first_two, (30, 32), besides=[wrote("renew", 30, 31.9)]) == set()
    assert died(*first_two, besides=[("clock_jumped", 30.1, 30.1, {"seconds": 5})]) == set()
    assert died(*first_two) == {"wrongful_deaths"}
    assert died(*first_two, (99, 30.1)) == {"wrongful_deaths"}
    assert died(*first_two, (30, 32)) == {"wrongful_deaths"}
    assert died(*first_two, (30, 30.1), besides=[wrote("end", 10, 11)]) == {"wrongful_deaths"}


def test_a_jobs_pods_keep_to_the_cohorts_quota_and_their_queues_limit_in_each_flavor():
    def pods(queue, count, flavor="old", runs=True):
        fields = {"queue": queue, "flavor": flavor, "runs": runs, "version": 1}
        return [
            ("pod_changed", 0, 0, fields | {"key": f"{queue}{flavor}{n}"}) for n in range(count)
        ]

    full = *pods("a", 3), *pods("b", 3), *pods("a", 3, "new")
    assert judge(*full, *pods("a", 1, runs=False), *pods("c", 1)) == set()
    for excess in ((*full, *pods("c", 1)), pods("a", 4), pods("a", 1, None)):
        assert judge(*excess) == {"overshot_quota"}


def test_a_batch_job_completes_with_no_failed_pod():
    def changed(outcome=None, failed=0):
        return "job_changed", 0, 0, {"outcome": outcome, "failed": failed}

    assert judge(changed(), changed("Complete")) == set()
    assert judge(changed()) == judge(changed("Failed")) == {"lost_jobs"}
    assert judge(changed(failed=1), changed("Complete")) == {"spent_retries"}


def test_the_dead_are_recorded_and_revived(client):
    queue, record = distq.WorkQueue(client, "work"), mock.Mock()
    queue.add("k")
    queue.fail(queue.pop(timeout=0), "broken")
    tend(client, record)
    assert (record.mock_calls, len(queue)) == (
        [mock.call("died", queue="distq:{queue:work}:", key="k")],
        1,
    )


def test_nothing_may_be_left():
    assert judge(left=["k (dead in q)"]) == judge(used={"t": {"cpu": "1"}}) == {"leftovers"}


def test_a_run_does_not_end_while_a_timer_is_set(client):
    distq.WorkQueue(client, "work").add_after("later", 60)
    assert what_is_left(client) == ["later (delayed in work)"]


@pytest.mark.skipif(bool(what_hosts_lack()), reason=f"hosts: {what_hosts_lack()}")
def test_a_cut_between_hosts_is_silent_and_one_way_and_the_machine_is_left_as_it_was(stack):
    def machine():
        own = Path("/var/run/netns").glob(f"distq-chaos-{os.getpid()}-*")
        return socket.if_nameindex(), Path("/proc/thread-self/ns/net").readlink(), list(own)

    def socket_on(host):
        with host.entered():
            made = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        made.bind((host.address, 1000))
        made.settimeout(30)
        return made

    before = machine()
    with Lan() as lan:
        a, b = lan.add_hosts(2)
        on_a, on_b = socket_on(a), socket_on(b)
        lan.cut([(a, b)] * 2)
        on_b.sendto(b"back", on_a.getsockname())
        for text in (b"lost", b"lost too"):
            on_a.sendto(text, on_b.getsockname())
            lan.mend([(a, b)])
        on_a.sendto(b"mended", on_b.getsockname())
        assert (on_a.recv(99), on_b.recv(99)) == (b"back", b"mended")
        with a.entered():
            orphan = subprocess.Popen(["sleep", "60"])
    assert (machine(), orphan.wait(30)) == (before, -signal.SIGKILL)


def test_a_run_across_hosts_is_refused_without_root(monkeypatch, capsys):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    monkeypatch.setattr(sys, "argv", ["chaos", "--hosts"])
    with pytest.raises(SystemExit):
        main()
    assert "cannot run across hosts: it needs root" in capsys.readouterr().err


def test_each_check_has_a_switch_whose_safeguard_still_exists():
    assert {switch.check for switch in SWITCHES.values()} == {
        check.__name__ for check in checks.CHECKS
    }
    for switch in SWITCHES.values():
        for module, texts in switch.lua.items():
            assert [text for text in texts if text not in read_module(module)] == []
