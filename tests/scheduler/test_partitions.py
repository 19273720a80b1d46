"""One process for several partitions."""

from collections import Counter

from local_redis import free_port

import distq
from distq.bridges.registry import open_partition
from distq.store.backlog import wait_until_settled
from distq.visibility.overview import read_activity
from tests.builders import pod, throttle
from tests.support import fetch, wait_for


def test_replicas_serve_those_that_match_and_spread_the_leading(real, url, spawn):
    def start(*options):
        patterns = "--partition", "team-*", "--partition", "named"
        return spawn("-m", "distq", "worker", "--redis", url, *patterns, *options)

    def leaders():
        found = (read_activity(open_partition(real, name)).leader for name in names)
        return Counter(leader and int(leader.rpartition("/")[2]) for leader in found)

    names = ["named", "team-a", "team-b", "team-{é}"]
    first = start(f"--metrics-port={(port := free_port())}")
    for name in (*names, "other"):
        distq.apply(real, [throttle(pods=1), pod("a"), pod("b")], partition=name)
    assert all(wait_until_settled(open_partition(real, name), 60).settled for name in names)
    assert not wait_until_settled(open_partition(real, "other"), 0).settled
    assert 'distq_waiters{partition="team-{é}"} 1.0' in fetch(port, "/metrics")

    second = start()
    wait_for(lambda: leaders() == {first.pid: 2, second.pid: 2})
    first.terminate()
    assert first.wait() == 0
    wait_for(lambda: leaders() == {second.pid: 4})


def test_a_hub_is_followed_in_one_partition(cli, url):
    result = cli("worker", "--redis", url, "--shadow", "--partition", "a*", code=2)
    assert "takes one partition" in result.stderr
