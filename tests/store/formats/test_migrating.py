"""A migration begins at the first call, survives a kill, and may be helped by anybody."""

import json
from itertools import count

import pytest
import redis

import distq
from distq.bridges.registry import open_partition
from distq.migrations import format_3
from distq.redis.keyspace import FORMAT, Keyspace
from distq.redis.request import CheckFormat
from tests.builders import pod
from tests.store.formats.fixtures import FIXTURES, load
from tests.support import SteppedScheduler

P = "distq:{partition:default}:"
PRESENT = [str(FORMAT).encode(), None]


class Killed(BaseException):
    pass


def format_of(client, prefix=P):
    return client.hmget(prefix + "meta", "format", "migrating")


def dump(client):
    return {key: client.dump(key) for key in client.scan_iter()}


def migrate(client, clock):
    open_partition(client, "default", clock).send(CheckFormat())


@pytest.fixture
def before_script(monkeypatch):
    """Has an action taken before the migration's script of some number, counted from 0."""
    monkeypatch.setattr(format_3, "OBJECTS_PER_BATCH", 8)
    call, actions, numbers = Keyspace.call, {}, [count()]

    async def interrupted(space, request, **options):
        if space.migrating and (action := actions.pop(next(numbers[0]), None)):
            action()
        return await call(space, request, **options)

    def arrange(number, action):
        actions.clear()
        actions[number], numbers[0] = action, count()
        return actions

    monkeypatch.setattr(Keyspace, "call", interrupted)
    return arrange


@pytest.mark.parametrize("event", ["killed", "overtaken"])
def test_it_may_be_interrupted_between_any_two_scripts(real, clock, before_script, event):
    def outcome():
        limits = real.hgetall(P + "limits")
        assert all(json.loads(schedule)[0][2] for schedule in limits.values())  # Each has a type.
        return format_of(real), limits, real.zrange(P + "selectors", 0, -1)

    def interrupt():
        if event == "killed":
            raise Killed
        migrate(real, clock)
        overtaken.update(dump(real))

    load(real, FIXTURES[0])
    untouched = dump(real)
    migrate(real, clock)
    expected = outcome()
    assert (expected[0], bool(expected[2])) == (PRESENT, True)

    for number in count():
        real.flushall()
        for key, value in untouched.items():
            real.restore(key, 0, value)
        overtaken, left = {}, before_script(number, interrupt)
        try:
            migrate(real, clock)
        except Killed:
            stamp, position = format_of(real)
            assert (stamp, bool(position)) == ((PRESENT[0], True) if number else (b"1", False))
            migrate(real, clock)
        if left:
            break
        assert outcome() == expected
        assert overtaken in ({}, dump(real))  # The one that fell behind wrote nothing more.
    assert (number > 10, SteppedScheduler(real, clock).violations()) == (True, [])


def test_what_is_empty_is_stamped_at_its_first_write(client):
    distq.status(client)
    assert format_of(client) == [None, None]
    distq.apply(client, [pod("a")])
    assert format_of(client) == PRESENT


def test_a_queue_needs_only_the_stamp(api, client, clock):
    load(client, FIXTURES[0])
    assert api.SchedulingQueue(client, "ranked", clock=clock).pop(timeout=0).key == "highest"
    assert (format_of(client, "distq:{queue:ranked}:"), format_of(client)[0]) == (PRESENT, b"1")


def test_a_pipeline_finds_the_partition_migrated(real):
    load(real, FIXTURES[0])
    with real.pipeline() as pipeline:
        job = distq.Queue("p", connection=real).enqueue("os.getpid", pipeline=pipeline)
        pipeline.execute()
    assert f"Job/default/{job.id}" in distq.status(real).to_dict()["workloads"]


def test_the_kinds_of_a_hubs_objects_count_as_listed(client):
    load(client, FIXTURES[0])
    distq.status(client, partition="live")
    assert client.smembers("distq:{partition:live}:listed") == {b"Throttle"}


def test_a_full_redis_is_left_to_the_older_release_but_a_queue_drains(real, clock):
    load(real, FIXTURES[0])
    before = dump(real)
    real.config_set("maxmemory", 1)
    try:
        with pytest.raises(distq.FormatError, match=r"migrated from format 1 .* memory is full"):
            distq.status(real)
        assert dump(real) == before
        assert distq.SchedulingQueue(real, "ranked", clock=clock).pop(timeout=0).key == "highest"
    finally:
        real.config_set("maxmemory", 0)


def test_a_user_who_may_only_read_is_told_to_have_it_migrated(url, real):
    load(real, FIXTURES[0])
    real.execute_command("ACL SETUSER reader on >secret ~* +@all -@write")
    try:
        with redis.Redis.from_url(url, username="reader", password="secret") as reader:
            with pytest.raises(distq.FormatError, match="must be migrated from format 1"):
                distq.status(reader)
            assert distq.status(real).to_dict()["throttles"]
            assert distq.status(reader).to_dict()["throttles"]
    finally:
        real.acl_deluser("reader")
