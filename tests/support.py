"""What the tests drive distq with."""

import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import redis

import distq
from distq.manifests.parsing import parse_objects
from distq.queue.leader import flush
from distq.queue.scripts import LOOK
from distq.runtime.follower import Follower
from distq.runtime.simulation import settle
from distq.runtime.worker import Worker
from distq.scripting.link import Link
from distq.store.audit import audit
from distq.store.mirror import Mirror
from distq.store.reading import report_on, wait_until_settled
from distq.store.scripts import TICK, open_partition
from distq.store.writing import write
from tests.builders import pod, throttle

ROOT = Path(__file__).parent.parent


class Hub:
    """The scheduler on a manual clock, stepped by hand. Worker and leader are as if apart."""

    def __init__(self, client, clock):
        self.client, self.clock = client, clock
        self.space = open_partition(client, "default", clock)
        self.worker = self.new_worker()
        self.follower = Follower(Mirror(self.space))

    def new_worker(self, **options):
        return Worker(Mirror(self.space), **options)

    def store(self, *objects, settings=None):
        return write(self.space, parse_objects(objects, settings))

    def remove(self, *keys):
        write(self.space, dict.fromkeys(keys))

    def settle(self):
        settle(self.space, self.worker, self.follower)

    def apply(self, *objects, settings=None):
        self.store(*objects, settings=settings)
        self.settle()

    def delete(self, *keys):
        self.remove(*keys)
        self.settle()

    def tick(self, seconds=0):
        self.clock.advance(seconds)
        flush(self.space, TICK)

    def advance(self, seconds):
        self.tick(seconds)
        self.settle()

    def submit(self, func="tests.rq.jobs.nothing", *args, **options):
        with mock.patch("distq.bridges.rq.submission.open_partition", return_value=self.space):
            return distq.submit(self.client, func, args, **options)

    def report(self):
        return report_on(Mirror(self.space)).to_dict()

    def __getitem__(self, name):
        (found,) = (w for key, w in self.report()["workloads"].items() if key.endswith(f"/{name}"))
        return found

    def named(self, state):
        workloads = self.report()["workloads"]
        return {key.rpartition("/")[2] for key, w in workloads.items() if w["state"] == state}

    def used(self, throttle="Throttle/default/t"):
        return self.report()["throttles"][throttle]["used"]

    @property
    def cycles(self):
        return self.worker.cycles

    @property
    def depth(self):
        return {place: n for place, n in self.space.send(LOOK()).data["depth"].items() if n}

    def breaches(self):
        return audit(self.space)


def wait_for(condition, timeout=60):
    give_up = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < give_up, "the condition never held"
        time.sleep(0.005)
    return result


def fetch(port, path):
    try:
        with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}{path}") as response:
            return response.read().decode()
    except HTTPError as error:
        return error.code
    except OSError:
        return None


def calls(client, command):
    return client.info("commandstats").get(f"cmdstat_{command}", {}).get("calls", 0)


def scheduled(client):
    """The names that are scheduled, once the running workers have settled."""
    assert wait_until_settled(open_partition(client, "default"), 90).settled
    workloads = distq.status(client).to_dict()["workloads"]
    return {key.rpartition("/")[2] for key, w in workloads.items() if w["state"] == "scheduled"}


def assert_schedules(client, partition="default"):
    report = distq.simulate(
        [throttle(pods=1), pod("a"), pod("b")], redis=client, partition=partition
    )
    assert [w["state"] for w in report.to_dict()["workloads"].values()] == [
        "scheduled",
        "throttled",
    ]


@contextmanager
def intercepting(client, script, handler):
    """Pass the first call of a script to `handler(send)`, which may send it any number of times."""
    exchange, calls = Link._exchange, []
    client.script_load(script.source)

    def wrapper(link, command, *rest):
        if link._client is not client or command[1] != script.sha or calls:
            return exchange(link, command, *rest)
        calls.append(command)
        return handler(lambda: exchange(link, command, *rest))

    with mock.patch.object(Link, "_exchange", wrapper):
        yield
    assert calls, "the script was never called"


def dropping_reply(client, script):
    def drop(send):
        send()
        raise redis.ConnectionError("the reply was dropped")

    return intercepting(client, script, drop)


def just_before(client, script, action):
    def act_then_send(send):
        action()
        return send()

    return intercepting(client, script, act_then_send)


@contextmanager
def cut_off(client, replies_only=False):
    """An outage that outlasts the retries. With `replies_only`, Redis still runs the scripts."""
    exchange = Link._exchange

    def wrapper(link, command, *rest):
        if link._client is not client:
            return exchange(link, command, *rest)
        if replies_only:
            exchange(link, command, *rest)
        raise redis.ConnectionError("cut off")

    with (
        mock.patch.object(Link, "_exchange", wrapper),
        mock.patch.object(Link, "_retry_for", return_value=0),
    ):
        yield
