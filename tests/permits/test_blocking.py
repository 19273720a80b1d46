"""`distq.permit` as a program uses it, with real threads and processes."""

import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import distq
from distq.permits.requests import Collect, Take
from tests.permits.driving import leftovers
from tests.support import calls, dropping_reply, wait_for

GPU = "nvidia.com/gpu"


@pytest.fixture
def threads():
    with ThreadPoolExecutor(300) as pool:
        yield pool


def workloads(client):
    return distq.status(client).to_dict()["workloads"]


def waiting(client):
    return [key for key, each in workloads(client).items() if each["state"] != "scheduled"]


def use(client, **options):
    with distq.permit(client, **options) as permit:
        return permit


def test_it_holds_its_room_until_its_block_ends_however_that_ends(client):
    distq.apply(client, [distq.throttle("t", count=1)])
    with pytest.raises(ZeroDivisionError), distq.permit(client) as permit:
        assert list(workloads(client)) == [permit.key]
        with pytest.raises(distq.Throttled, match="Throttle/default/t has no room") as refusal:
            use(client, timeout=0)
        assert refusal.value.retry_after is None
        with pytest.raises(distq.Throttled, match="Throttle/default/t has no room"):
            use(client, timeout=0.05)
        1 / 0  # noqa: B018
    assert (permit.lost, permit.devices, leftovers(client)) == (False, {}, set())


def test_a_waiter_is_woken_by_another_clients_release(client, threads):
    distq.apply(client, [distq.throttle("t", count=1)])
    other = type(client)(connection_pool=client.connection_pool)
    with distq.permit(other):
        waiter = threads.submit(use, client)
        wait_for(lambda: waiting(client))
    assert waiter.result(30).key


def test_under_rates_alone_it_is_one_call_and_retry_after_is_whole_seconds(real):
    distq.apply(real, [distq.throttle("llm", rate="2/m", rates={"tokens": "10/h"})])
    use(real, requests={"tokens": 1})
    before = calls(real, "fcall")
    use(real, requests={"tokens": 1})
    assert calls(real, "fcall") == before + 1
    with pytest.raises(distq.Throttled, match="try again in") as refusal:
        use(real, timeout=0)
    assert str(refusal.value.retry_after) in map(str, range(30, 61))
    with pytest.raises(distq.InputError, match="more tokens than Throttle/default/llm allows"):
        use(real, requests={"tokens": 11})


def test_a_waiter_fires_the_rates_timer_itself(client):
    distq.apply(client, [distq.throttle("t", rate="1/s")])
    first, second = use(client), use(client)
    assert second._grant.at - first._grant.at >= 1000


def test_many_threads_share_a_few_connections_and_never_pass_the_limit(real, threads):
    distq.apply(real, [distq.throttle("t", count=3)])
    inside, most = [], []

    @distq.permit(real)
    def work():
        inside.append(None)
        most.append(len(inside))
        real.ping()
        inside.pop()

    before = real.info("clients")["connected_clients"]
    with ExitStack() as holding:
        for _ in range(3):
            holding.enter_context(distq.permit(real))
        done = [threads.submit(work) for _ in range(300)]
        wait_for(lambda: len(waiting(real)) == 300)
        assert real.info("clients")["connected_clients"] - before <= 11
    assert [each.result(60) for each in done] and max(most) <= 3
    assert leftovers(real) == set()


def test_a_decorated_function_settles_once_and_backs_off(client):
    distq.apply(client, [distq.throttle("llm", rates={"tokens": "100/h"})])

    @distq.permit(client, requests={"tokens": 90}, timeout=0)
    def ask(cost, then=lambda: None):
        distq.settle(cost)
        then()

    def refuse():
        raise distq.BackOff(600, throttle="llm")

    ask({"tokens": 1})
    with pytest.raises(distq.InputError, match="settled already"):
        ask({"tokens": 1}, lambda: distq.settle({"tokens": 0}))
    with pytest.raises(distq.BackOff):
        ask({"tokens": 1}, refuse)
    with pytest.raises(distq.Throttled, match="is backing off"):
        ask({})
    assert (
        distq.status(client).to_dict()["throttles"]["Throttle/default/llm"]["rates"][0]["used"] == 3
    )
    distq.settle({"tokens": 1})  # Outside both, there is nothing to settle.


def test_mistakes_are_refused_with_their_causes_and_store_nothing(client):
    distq.apply(client, [distq.throttle("t", per="customer", rates={"tokens": "9/s"})])
    for options, cause in (
        ({"labels": {"custmer": 1}}, "Did you mean customer"),
        ({"requests": {"token": 1}}, "Did you mean tokens"),
        ({"requests": {"tokens": -1}}, "cannot be negative"),
        ({"requests": 5}, "expected a dict"),
        ({"labels": {"customer": "\ud800"}}, "not valid text"),
        ({"priority": 2**40}, "priority"),
        ({"namespace": "a b"}, "namespace"),
        ({"lease": 0}, "lease must be"),
        ({"timeout": "soon"}, "timeout must be"),
        ({"share": "nobody"}, "no such share"),
        ({"pool": "nowhere"}, "no such pool"),
    ):
        with pytest.raises(distq.InputError, match=cause):
            use(client, **options)
    permit = use(client, labels={"customer": "ключ 🔑 a/b"})
    with pytest.raises(distq.InputError, match="Did you mean tokens"):
        permit.settle({"token": 1})
    with pytest.raises(distq.InputError, match="is not under the throttle 'other'"):
        permit.back_off(1, "other")
    distq.apply(client, [distq.throttle("u", per="custmer", selector="customer")])
    assert use(client, labels={"custmer": 1}) and leftovers(client) == set()


def test_it_takes_the_labels_of_its_context(client):
    distq.apply(client, [distq.throttle("each", per="customer", count=1)])
    with distq.labels(customer=42), distq.permit(client):
        assert use(client, labels={"customer": 43}, timeout=0)
        with pytest.raises(distq.Throttled, match="each for 42"):
            use(client, timeout=0)


def test_each_holder_has_devices_of_its_own(client):
    distq.apply(client, [distq.pool("box", devices={GPU: ["0", "1"]}), distq.pool("cpus")])
    one = distq.permit(client, requests={GPU: 1}, timeout=0)
    with one as first, one as second:
        assert sorted(first.devices[GPU] + second.devices[GPU]) == ["0", "1"]
        with pytest.raises(distq.Throttled, match="Pool/box"), one:
            pass
    with pytest.raises(distq.InputError, match="can never fit"):
        use(client, requests={GPU: 3})
    distq.apply(client, [distq.pool("other", devices={GPU: ["7"]})])
    with pytest.raises(distq.InputError, match="name one with pool="), one:
        pass
    assert use(client, requests={GPU: 1}, pool="other").devices == {GPU: ["7"]}


def test_a_share_preempts_a_borrower_with_no_distq_process(real, threads):
    distq.apply(real, [distq.share(name, guaranteed={"cpu": 1}) for name in "ab"])
    with distq.permit(real, share="a", requests={"cpu": 2}) as borrower:
        owner = threads.submit(use, real, share="b", requests={"cpu": 1})
        wait_for(lambda: borrower.lost)
        assert not owner.done()  # The room is free only once the borrower has stopped.
    assert not owner.result(30).lost


def test_an_operator_may_delete_a_waiter_and_a_holder(real, threads):
    distq.apply(real, [distq.throttle("t", count=1)])
    with distq.permit(real, lease=0.9) as holder:
        waiter = threads.submit(use, real)
        distq.delete(real, wait_for(lambda: waiting(real)))
        with pytest.raises(distq.Throttled, match="was deleted"):
            waiter.result(30)
        distq.delete(real, holder.key)
        wait_for(lambda: holder.lost)
    assert leftovers(real) == set()


def test_a_lost_reply_takes_and_grants_once(real, threads):
    distq.apply(real, [distq.throttle("t", count=1, rate="3/h")])
    use(real)
    with dropping_reply(real, Collect), ExitStack() as holding:
        with dropping_reply(real, Take):
            holding.enter_context(distq.permit(real))
        waiter = threads.submit(use, real)
        wait_for(lambda: waiting(real))
        holding.close()
        assert waiter.result(30)
    assert distq.status(real).to_dict()["throttles"]["Throttle/default/t"]["rate"]["admitted"] == 3


def test_waiters_ask_again_when_redis_has_lost_them(real, threads):
    distq.apply(real, [distq.throttle("t", count=0)])
    waiter = threads.submit(use, real)
    wait_for(lambda: waiting(real))
    real.flushall()
    wait_for(lambda: waiting(real))
    assert not waiter.done()
    distq.apply(real, [distq.throttle("t", count=1)])
    assert waiter.result(30)


def test_a_permit_that_waits_inside_another_says_so(real, caplog):
    distq.apply(real, [distq.throttle("t", count=1)])

    def nested():
        with distq.permit(real), distq.permit(real):
            pass

    (thread := threading.Thread(target=nested, daemon=True)).start()
    wait_for(lambda: "for ever if it needs that one's room" in caplog.text)
    distq.apply(real, [distq.throttle("t", count=2)])
    thread.join()


HOLDER = """
import sys, distq
with distq.permit(distq.connect(sys.argv[1]), lease=0.6) as permit:
    print(flush=True)
    input()
    print(permit.lost, flush=True)
"""


def test_a_lease_is_renewed_and_a_frozen_holder_loses_its_room_and_knows(real, url, spawn):
    distq.apply(real, [distq.throttle("t", count=1)])
    holder = spawn("-c", HOLDER, url, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    holder.stdout.readline()
    with pytest.raises(distq.Throttled):
        use(real, timeout=1.5)
    os.kill(holder.pid, signal.SIGSTOP)
    with distq.permit(real) as permit:
        os.kill(holder.pid, signal.SIGCONT)
        assert holder.communicate("\n")[0] == "True\n"
        assert list(workloads(real)) == [permit.key]
