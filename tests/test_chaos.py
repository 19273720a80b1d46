"""The chaos run's checker, on made-up histories. CI also runs it on real ones."""

from collections import defaultdict
from unittest import mock

import pytest

import distq
from chaos_run.__main__ import revive_the_dead, what_is_left
from chaos_run.checker import violations


def judge(*events, left=(), used=None):
    history = defaultdict(list)
    history["ended"] = [{"left": left, "used": used or {}, "violations": []}]
    for kind, began, at, fields in events:
        history[kind].append({"queue": "q", "key": "k", "began": began, "at": at} | fields)
    return set(violations(history))


def applying(name, cpu, size=1):
    keys = [f"{name}{n}" for n in range(size)]
    gang, throttles = name if size > 1 else None, ["Throttle/default/a"]
    fields = {"keys": keys, "cpu": cpu, "throttles": throttles, "gang": gang, "size": size}
    return "applying", 0, 0, fields


def test_a_run_counts_only_if_it_starts_after_the_add():
    assert judge(("added", 2, 3, {}), ("ran", 2.5, 4, {})) == set()
    assert judge(("added", 2, 3, {}), ("ran", 1, 4, {})) == {"lost_work"}
    assert judge(applying("p", 1), ("applied", 0, 1, {"keys": ["p0"]})) == {"lost_work"}


@pytest.mark.parametrize(("began", "found"), [(3.5, set()), (5, {"two_holders"})])
def test_a_write_is_stale_once_its_successor_certainly_has_the_key(began, found):
    pops = (
        ("popped", t, t + 1, {"keys": ["k"], "token": token}) for t, token in [(1, "a"), (3, "b")]
    )
    write = "wrote", began, 6, {"what": "end", "accepted": [["k", "a"]]}
    assert judge(*pops, write) == found


@pytest.mark.parametrize(("deleted", "found"), [(2, set()), (4, {"overshot_quota"})])
def test_room_is_held_from_the_commit_to_the_delete(deleted, found):
    commits = ("admitted", 0, 1, {"keys": ["p0"]}), ("admitted", 0, 3, {"keys": ["q0"]})
    delete = "deleting", 0, deleted, {"keys": ["p0"]}
    assert judge(applying("p", 5), applying("q", 4), *commits, delete) == found


def test_a_report_shows_an_excess_or_a_part_of_a_gang():
    def saw(*keys):
        return judge(applying("g", 4, 2), applying("p", 1), ("saw", 0, 1, {"scheduled": keys}))

    assert saw("g0", "g1") == set()
    assert saw("g0", "g1", "p0") == {"overshot_quota"}
    assert saw("g0", "p0") == {"split_gangs"}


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
    assert died(*first_two) == {"wrongful_deaths"}
    assert died(*first_two, (99, 30.1)) == {"wrongful_deaths"}
    assert died(*first_two, (30, 32)) == {"wrongful_deaths"}
    assert died(*first_two, (30, 30.1), besides=[wrote("end", 10, 11)]) == {"wrongful_deaths"}


def test_the_dead_are_recorded_and_revived(client):
    queue, record = distq.WorkQueue(client, "work"), mock.Mock()
    queue.add("k")
    queue.fail(queue.pop(timeout=0), "broken")
    revive_the_dead(client, record)
    assert (record.mock_calls, len(queue)) == ([mock.call("died", queue="work", key="k")], 1)


def test_nothing_may_be_left():
    assert judge(left=["k (dead in q)"]) == judge(used={"t": {"cpu": "1"}}) == {"leftovers"}


def test_a_run_does_not_end_while_a_timer_is_set(client):
    distq.WorkQueue(client, "work").add_after("later", 60)
    assert what_is_left(client) == ["work in work (1 delayed)"]
