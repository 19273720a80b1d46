"""A migration begins at the first call, survives a kill, and may be helped by anybody."""

import json

import pytest
import redis
from rq.job import Job

import distq
from distq.redis.keyspace import FORMAT
from tests.builders import pod
from tests.store.formats.fixtures import FIXTURES, load
from tests.store.formats.interrupting import assert_survives_interruptions, dump
from tests.support import SteppedScheduler

P = "distq:{partition:default}:"
PRESENT = [str(FORMAT).encode(), None]


def format_of(client, prefix=P):
    return client.hmget(prefix + "meta", "format", "migrating")


@pytest.mark.parametrize("event", ["killed", "overtaken"])
@pytest.mark.parametrize(("number", "partition"), [(1, "default"), (3, "default"), (3, "later")])
def test_it_may_be_interrupted_between_any_two_scripts(real, clock, event, number, partition):
    load(real, FIXTURES[number - 1])
    assert_survives_interruptions(real, clock, event, partition)
    limits = real.hgetall(f"distq:{{partition:{partition}}}:limits")
    assert all(json.loads(schedule)[0][2] for schedule in limits.values())  # Each has a type.
    assert real.exists(f"distq:{{partition:{partition}}}:rules")
    assert not real.exists(f"distq:{{partition:{partition}}}:selectors")


def test_a_job_whose_manifest_is_damaged_fails_and_holds_up_no_other(client, clock):
    load(client, FIXTURES[2])
    client.hset(P + "objects", "Job/default/held", b"\xc1")
    scheduler = SteppedScheduler(client, clock)
    scheduler.advance(1)
    assert "submit it anew" in Job.fetch("held", client).latest_result().exc_string
    assert (scheduler["member"]["state"], scheduler.violations()) == ("waiting", [])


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
