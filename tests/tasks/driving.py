"""A partition on a manual clock, for the public calls to act on."""

import json
import os
from contextlib import ExitStack
from unittest import mock

import distq
from distq.queue.admin import Admin
from tests.support import SteppedScheduler


def seeds(count):
    """DISTQ_SEEDS=100:400 tries those instead."""
    return range(*map(int, os.environ.get("DISTQ_SEEDS", str(count)).split(":")))


def key_of(name):
    return f"Job/default/{name}"


def name_in(key):
    return key.decode().rpartition("/")[2]


class Partition(SteppedScheduler):
    """Inside its `with`, distq's public functions and jobs' callbacks go by its clock."""

    def __enter__(self):
        self._stack = ExitStack()
        self._stack.enter_context(self.callbacks())
        self._stack.enter_context(
            mock.patch("distq.partition.open_partition", return_value=self.space)
        )
        return self

    def __exit__(self, *error):
        self._stack.close()

    def configure(self, *objects, **settings):
        distq.apply(self.client, objects, settings=distq.Settings(**settings) if settings else None)

    def cancel(self, *names):
        return distq.delete(self.client, map(key_of, names))

    def set_paused(self, paused):
        Admin(self.space).set_paused(paused)

    def states(self):
        """The stored state of each task that has not ended."""
        stored = self.client.hgetall(self.space.key("tasks"))
        return {name_in(key): json.loads(text)["state"] for key, text in stored.items()}

    def admitted(self):
        """The jobs that have room, in the order in which they got it."""
        return list(map(name_in, self.client.zrange(self.space.key("admitted"), 0, -1)))

    def on_queue(self, name="p"):
        return [each.decode() for each in self.client.lrange(f"rq:queue:{name}", 0, -1)]

    def task(self, name):
        return json.loads(self.client.hget(self.space.key("tasks"), key_of(name)))
