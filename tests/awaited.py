"""Drive a queue of ``distq.asyncio`` from blocking code, so that one test serves both kinds."""

import asyncio
import inspect
from functools import partial

import fakeredis
import redis.asyncio

import distq.asyncio


def asyncio_client(client, **options):
    """For the same Redis."""
    settings = client.get_connection_kwargs()
    if isinstance(client, fakeredis.FakeRedis):
        return fakeredis.FakeAsyncRedis(server=settings["server"], **options)
    address = {name: settings[name] for name in ("host", "port", "db") if name in settings}
    return redis.asyncio.Redis(**address, **options)


class AwaitedQueue:
    def __init__(self, runner, queue):
        self._runner, self._queue = runner, queue

    def __len__(self):
        return self.size()

    def __getattr__(self, name):
        found = getattr(self._queue, name)
        if not inspect.iscoroutinefunction(found):
            return found
        return lambda *args, **options: self._runner.run(found(*args, **options))


class Awaited(asyncio.Runner):
    """Stands in for the module ``distq``, as far as its queues go."""

    def __init__(self, client):
        super().__init__()
        self._client = asyncio_client(client)

    def __getattr__(self, name):
        return partial(self._open, getattr(distq.asyncio, name))

    def _open(self, kind, client, *args, **options):
        return AwaitedQueue(self, kind(self._client, *args, **options))

    def close(self):
        self.run(self._client.aclose())
        super().close()
