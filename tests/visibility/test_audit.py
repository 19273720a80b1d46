"""The audit notices each kind of damage."""

import pytest

from tests.builders import pod, throttle
from tests.support import SteppedScheduler

P = "distq:{partition:default}:"
HELD, WAITS, NEW = (f"Pod/default/{name}" for name in ("held", "waits", "new"))


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda r: r.zadd(P + "backoff", {WAITS: 1}), "besides its place"),
        (lambda r: r.zrem(P + "parked", WAITS), "it is not there"),
        (lambda r: r.hdel(P + "entries", NEW), "has no entry"),
        (lambda r: (r.hdel(P + "entries", NEW), r.delete(P + "ready")), "not in the queue"),
        (lambda r: r.zadd(P + "waiters", {f"1:e{'0' * 12}{NEW}": 0}), "not parked on it"),
        (
            lambda r: r.hset(P + "usage", "Throttle/default/t", '{"used":{"pods":"1"}}'),
            "claims sum",
        ),
        (lambda r: r.delete(P + "usage"), "used is nothing"),
        (lambda r: (r.hdel(P + "claims", HELD), r.delete(P + "usage")), "its claim is not"),
        (lambda r: r.hset(P + "opened", "Throttle/default/t", "1 x"), "nobody is asked"),
        (lambda r: r.zadd(P + "reservations", {f"Cluster/x 0 {NEW}": 0}), "does not have"),
        (lambda r: r.delete(P + "lines"), "not in its line"),
        (lambda r: r.hdel(P + "claims", WAITS), "does not wait in"),
        (lambda r: r.hset(P + "decisions", "Pod/default/ghost", b"\x80"), "no whole object"),
    ],
)
def test_damage_is_a_breach(client, clock, damage, words):
    scheduler = SteppedScheduler(client, clock)
    scheduler.apply(throttle(pods=1), pod("held"), pod("waits"))
    scheduler.store(pod("new"))
    assert scheduler.violations() == []
    damage(client)
    assert words in "\n".join(scheduler.violations())
