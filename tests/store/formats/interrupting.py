"""Interrupt a migration before each of its scripts in turn."""

import json
from itertools import count
from unittest import mock

from distq.bridges.registry import open_partition
from distq.migrations import format_3, jobs
from distq.redis.keyspace import FORMAT, Keyspace
from distq.redis.request import CheckFormat
from distq.visibility.audit import audit


class Killed(BaseException):
    pass


def dump(client):
    return {key: client.dump(key) for key in client.scan_iter()}


def outcome(space):
    """All that does not depend on nonces, or on how often the counter has been raised."""
    client, key = space.client, space.key
    tasks = {name: json.loads(text) for name, text in client.hgetall(key("tasks")).items()}
    fields = "state", "spec", "pool", "queue", "devices", "timer", "since", "error"
    records = client.scan_iter("rq:job:*", _type="hash")
    return {
        "format": client.hmget(key("meta"), "format", "migrating"),
        "keys": set(client.scan_iter()) - {key("calls"), key("bell"), key("marker")},
        "tasks": {name: [task.get(field) for field in fields] for name, task in tasks.items()},
        "order": sorted(tasks, key=lambda name: (tasks[name].get("arrival", 0), name)),
        "hashes": [client.hgetall(key(name)) for name in ("limits", "usage", "devices")],
        "rules": sorted(client.hkeys(key("rules"))),
        "statuses": {record: client.hget(record, "status") for record in records},
        "queues": {name: client.lrange(name, 0, -1) for name in client.scan_iter("rq:queue:*")},
        "violations": audit(space),
    }


@mock.patch.object(format_3, "OBJECTS_PER_BATCH", 8)
@mock.patch.object(jobs, "JOBS_PER_CALL", 2)
def assert_survives_interruptions(client, clock, event, partition="default"):
    """``event`` is "killed", or "overtaken" by a process that does all the rest."""
    space, call, untouched = open_partition(client, partition, clock), Keyspace.call, dump(client)
    space.send(CheckFormat())
    expected = outcome(space)
    assert (expected["format"], expected["violations"]) == ([str(FORMAT).encode(), None], [])

    async def interrupted(own, request, **options):
        if own.migrating and next(numbers) == number:
            if event == "overtaken":
                space.send(CheckFormat())
            seen.update(dump(client))
            if event == "killed":
                raise Killed
        return await call(own, request, **options)

    for number in count():
        client.flushall()
        for key, value in untouched.items():
            client.restore(key, 0, value)
        numbers, seen = count(), {}
        with mock.patch.object(Keyspace, "call", interrupted):
            try:
                space.send(CheckFormat())
            except Killed:
                stamp, position = client.hmget(space.key("meta"), "format", "migrating")
                assert (int(stamp) == FORMAT, bool(position)) == (number > 0, number > 0)
                space.send(CheckFormat())
        if not seen:
            break
        assert event == "killed" or seen == dump(client)  # Who fell behind wrote nothing more.
        assert outcome(space) == expected
    assert number > 10
