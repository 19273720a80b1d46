import json
import os
import secrets
from itertools import count

import pytest
from celery.concurrency.gevent import TaskPool as GeventPool
from local_rabbitmq import PROGRAM, RabbitMq

import distq
from distq.bridges.registry import open_partition
from distq.visibility.audit import audit
from tests.bridges.celery.app import make_app
from tests.support import ROOT, wait_for


class Shop:
    """An application, as its producer sees it."""

    def __init__(self, url, client, broker, pool, spawn):
        self.client, self.pool, self._spawn, self._numbers = client, pool, spawn, count()
        self.queue = f"q{secrets.token_hex(3)}"
        self.settings = {"redis_url": url, "broker": broker, "queue": self.queue}
        self.configure()

    def configure(self, **settings):
        self.settings |= settings
        self.app = make_app(**self.settings)

    def __getattr__(self, name):
        return self.app.tasks[name]

    def limit(self, *objects, **settings):
        distq.apply(self.client, objects, settings=distq.Settings(**settings) if settings else None)

    def worker(self, concurrency=4, *options):
        name = f"w{next(self._numbers)}@{self.queue}"
        command = "-m", "celery", "-A", "tests.bridges.celery.app", "-q", "worker", "-n", name
        command += "-P", self.pool, "-c", str(concurrency), "--without-mingle", "--without-gossip"
        environment = os.environ | {"SHOP": json.dumps(self.settings), "C_FORCE_ROOT": "1"}
        process = self._spawn(*command, *options, cwd=ROOT, env=environment)
        wait_for(lambda: name in self.seen("ready"))
        return process

    def seen(self, what="started"):
        return [each.decode() for each in self.client.lrange(what, 0, -1)]

    def starts(self, count):
        """Wait for so many, and return them all."""
        return wait_for(lambda: len(seen := self.seen()) >= count and seen)

    def end(self, *names):
        for name in names:
            self.client.rpush(f"end:{name}", 1)

    def pid(self, name):
        return int(self.client.hget("pids", name))

    def time(self, name):
        return float(self.client.hget("times", name))

    def states(self):
        workloads = distq.status(self.client).to_dict()["workloads"]
        return {key.rpartition("/")[2]: each["state"] for key, each in workloads.items()}

    def on_broker(self):
        with self.app.connection_for_write() as connection:
            queue = self.app.amqp.queues[self.queue](connection.default_channel)
            return queue.queue_declare().message_count

    def drained(self):
        wait_for(lambda: not self.states())
        return audit(open_partition(self.client, "default")) == []


@pytest.fixture(scope="session")
def rabbitmq():
    if PROGRAM is None:
        pytest.skip("rabbitmq-server is not installed")
    with RabbitMq() as server:
        yield server


@pytest.fixture
def shop(request, url, real, spawn):
    broker, pool = getattr(request, "param", "redis-prefork").split("-")
    address = request.getfixturevalue("rabbitmq").url if broker == "rabbitmq" else url
    shop = Shop(url, real, address, pool, spawn)
    yield shop
    # A result that is collected later would wait for minutes for a Redis that has stopped.
    shop.app.backend.remove_pending_result = lambda result: result
    shop.app.close()


def on(*setups):
    return pytest.mark.parametrize("shop", setups, indirect=True)


EVERYWHERE = "redis-prefork", "redis-threads", "rabbitmq-prefork", "rabbitmq-threads"
everywhere = on(*EVERYWHERE)
with_children = on("redis-prefork", "rabbitmq-prefork")
crosswise = on("redis-threads", "rabbitmq-prefork")
_if_killable = pytest.mark.skipif(
    "terminate_job" not in vars(GeventPool), reason="this Celery cannot kill gevent's greenlets"
)
GREEN = "redis-eventlet", pytest.param("redis-gevent", marks=_if_killable)
