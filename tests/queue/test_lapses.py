"""Which lapses count against a key: its worker's death does, and an outage does not."""

import pytest
import redis

import distq
from distq.queue.admin import Admin
from distq.queue.audit import audit_queue
from distq.queue.requests import EndLeases, Pop, Renew
from tests.support import cut_off, intercepting, just_before

ROUNDS = 6  # Four lapses would be the death of it.


@pytest.fixture(params=["SchedulingQueue", "BinderQueue"])
def replica(request, client, clock):
    def open_handle():
        return getattr(distq, request.param)(client, "q", lease=30, clock=clock, leader=False)

    open_handle().push("a") if request.param == "SchedulingQueue" else open_handle().add("a")
    yield open_handle
    assert audit_queue(open_handle()._space) == []


@pytest.fixture
def lapse(replica, clock):
    def lapse():
        clock.advance(30)
        replica().flush()

    return lapse


def dead(queue):
    return Admin(queue._space).inspect()["depth"]["dead"]


def lives_left(replica, lapse):
    """How many more workers the key may kill."""
    lives = 0
    while replica().pop(timeout=0):
        lapse()
        lives += 1
    assert dead(replica()) == 1
    return lives


def test_a_key_may_kill_four_workers(replica, lapse):
    assert lives_left(replica, lapse) == 4


def test_a_holder_that_is_too_slow_is_not_forgiven(replica, lapse):
    queue = replica()
    for _ in range(4):
        item = queue.pop(timeout=0)
        lapse()
        with pytest.raises(distq.LeaseLost):
            queue.done(item)
    assert (queue.pop(timeout=0), dead(queue)) == (None, 1)


def test_pops_whose_replies_never_arrive_do_not_kill_a_key(replica, client, lapse):
    for _ in range(ROUNDS):
        with cut_off(client, replies_only=True), pytest.raises(redis.ConnectionError):
            replica().pop(timeout=0)
        lapse()
    assert lives_left(replica, lapse) == 3


def test_a_pop_that_is_held_up_does_not_hand_out_anothers_key(replica, client, lapse):
    queue, taken = replica(), []

    def held_up(send):
        reply = send()
        lapse()
        taken.append(replica().pop(timeout=0))
        return reply

    with intercepting(client, Pop, held_up):
        assert queue.pop(timeout=0) is None
    assert queue.pop(timeout=0) is None
    replica().renew(taken[0])
    lapse()
    assert lives_left(replica, lapse) == 3


def test_a_pop_that_is_held_up_for_less_gets_a_whole_lease(replica, client, clock):
    queue = replica()
    with intercepting(client, Pop, lambda send: (send(), clock.advance(29))[0]):
        item = queue.pop(timeout=0)
    clock.advance(29)
    queue.flush()
    queue.done(item)


CALLS = {"renew": lambda q, item: q.renew(item), "done": lambda q, item: q.done(item)}


@pytest.mark.parametrize("call", CALLS)
def test_outages_that_outlast_the_lease_do_not_kill_a_key(replica, client, lapse, call):
    queue = replica()
    for _ in range(ROUNDS):
        item = queue.pop(timeout=0)
        with cut_off(client), pytest.raises(redis.ConnectionError):
            CALLS[call](queue, item)
        lapse()
    queue.pop(timeout=0)
    lapse()
    assert lives_left(replica, lapse) == 3


@pytest.mark.parametrize("call", CALLS)
def test_nor_do_those_that_a_call_waits_out(replica, client, lapse, call):
    queue = replica()
    script = Renew if call == "renew" else EndLeases
    for _ in range(ROUNDS):
        item = queue.pop(timeout=0)
        with just_before(client, script, lapse), pytest.raises(distq.LeaseLost):
            CALLS[call](queue, item)
    assert queue.pop(timeout=0).attempts == ROUNDS + 1


def test_nor_those_that_stop_the_loop_from_finishing_it(replica, client, lapse):
    queue = replica()
    loop = iter(queue)
    item = next(loop)
    for _ in range(ROUNDS):
        with just_before(client, Pop, lapse):
            item = next(loop)
        assert not dead(queue)
    assert item.attempts == ROUNDS + 1
    loop.close()


def test_forgiveness_revives_a_key_that_died_before_it_came(replica, client, lapse):
    for _ in range(3):
        replica().pop(timeout=0)
        lapse()
    queue = replica()
    item = queue.pop(timeout=0)
    with cut_off(client), pytest.raises(redis.ConnectionError):
        queue.done(item)
    lapse()
    assert dead(queue) == 1
    with cut_off(client), pytest.raises(redis.ConnectionError):
        queue.pop(timeout=0)
    assert queue.pop(timeout=0).attempts == 5
    assert queue.moves()["ready"]["lapse_excused"] == 1


def test_forgiveness_leaves_a_failed_key_dead(replica, client, lapse):
    queue, other = replica(), replica()
    item = queue.pop(timeout=0)
    with cut_off(client), pytest.raises(redis.ConnectionError):
        queue.done(item)
    lapse()
    other.fail(other.pop(timeout=0), "broken")
    assert (queue.pop(timeout=0), dead(queue)) == (None, 1)


@pytest.mark.parametrize(("back_in_touch", "lives"), [(False, 4), (True, 3)])
def test_forgiveness_ahead_of_the_lapse_lasts_until_a_renewal(
    replica, client, lapse, back_in_touch, lives
):
    queue = replica()
    item = queue.pop(timeout=0)
    with cut_off(client), pytest.raises(redis.ConnectionError):
        queue.renew(item)
    assert queue.pop(timeout=0) is None
    if back_in_touch:
        queue.renew(item)
    lapse()
    assert lives_left(replica, lapse) == lives
