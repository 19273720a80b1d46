"""With no option set, a write is acknowledged only when the replicas have it."""

import asyncio
import signal
from contextlib import contextmanager

import pytest
import redis
import rq
from local_redis import HOST, LOOPBACK, Server, Watched, replica_pair
from rq.group import Group

import distq
from distq.redis import keyspace, primacy
from distq.redis.request import CheckFormat
from distq.redis.sentinels import View, agreed_primary, settled_primary
from tests.support import calls, just_before, wait_for


@pytest.fixture
def servers(stack):
    primary, replica = replica_pair(stack)
    primary.client.incr("mark")
    assert primary.client.wait(1, 30_000) == 1
    return primary, replica


def own_client(server):
    """As an application makes one. Its short time-out shortens each wait."""
    return redis.Redis.from_url(server.url, socket_timeout=0.4)


def impatient(server, **options):
    return distq.connect(server.url, socket_timeout=0.4, retry_for=0, **options)


@contextmanager
def frozen(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


def piped(client, enqueue):
    with client.pipeline() as pipeline:
        enqueue(pipeline)
        enqueue(pipeline)
        assert len(pipeline.ping().execute()) == 3


def is_waited_for_again(primary, write):
    """From 20 ms after the replica has caught up, by the primary's own clock."""
    primary.client.incr("mark")
    assert primary.client.wait(1, 30_000) == 1
    seconds, micros = primary.client.time()
    wait_for(lambda: primary.client.time() >= divmod(seconds * 10**6 + micros + 20_000, 10**6))
    waits = calls(primary.client, "wait")
    write()
    return calls(primary.client, "wait") > waits


WAYS = {
    "enqueue": lambda c: distq.Queue("q", c).enqueue("os.getpid"),
    "pipeline": lambda c: piped(c, lambda p: distq.Queue("q", c).enqueue("os.getpid", pipeline=p)),
    "group": lambda c: Group.create(c).enqueue_many(
        distq.Queue("q", c), [rq.Queue.prepare_data("os.getpid")]
    ),
    "apply": lambda c: distq.apply(c, [distq.throttle(f"t{c.incr('n')}", count=1)]),
    "add": lambda c: distq.WorkQueue(c, "q").add("a"),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_primary_whose_replica_was_promoted_acknowledges_nothing(servers, way):
    primary, replica = servers
    WAYS[way](own_client(primary))
    assert calls(primary.client, "wait") > 1
    replica.client.replicaof("NO", "ONE")
    with pytest.raises(redis.TimeoutError, match="0 of 1 replicas"):
        WAYS[way](impatient(primary))  # This client has never seen the replica.


@pytest.mark.parametrize("way", WAYS)
def test_a_lone_server_is_never_waited_for(stack, way):
    server = stack.enter_context(Server())
    WAYS[way](own_client(server))
    assert calls(server.client, "wait") == 0


def test_a_pipeline_that_a_failover_has_lost_raises(servers, monkeypatch):
    client, confirm = own_client(servers[0]), keyspace.Keyspace._confirm

    def after_a_loss(space, *arguments):
        client.delete(space.key("calls"))
        confirm(space, *arguments)

    monkeypatch.setattr(keyspace.Keyspace, "_confirm", after_a_loss)
    with pytest.raises(redis.ConnectionError, match="lost this pipeline"):
        WAYS["pipeline"](client)


def test_writes_go_on_without_a_dead_replica_and_wait_for_it_again(servers, caplog):
    primary, replica = servers
    client = own_client(primary)
    WAYS["enqueue"](client)
    replica.kill()
    WAYS["enqueue"](client)
    assert "writes go on with 0 of Redis's 1 replicas" in caplog.text
    assert "has lost 1 of its replicas" in str(distq.status(client).to_dict()["warnings"])
    waits = calls(primary.client, "wait")
    WAYS["enqueue"](own_client(primary))
    assert (calls(primary.client, "wait"), client.llen("rq:queue:q")) == (waits, 3)

    replica.start()
    replica.follow(primary)
    assert is_waited_for_again(primary, lambda: WAYS["enqueue"](client))
    assert "warnings" not in distq.status(client).to_dict()


def test_a_replica_that_cannot_be_asked_is_given_time_to_take_over(servers, monkeypatch):
    primary, replica = servers
    WAYS["add"](own_client(primary))
    client = impatient(primary)
    with frozen(replica):
        with pytest.raises(redis.TimeoutError):
            WAYS["add"](client)
        monkeypatch.setattr(primacy, "SLOW_FOR", 0)
        with pytest.raises(redis.TimeoutError):
            WAYS["add"](client)
        monkeypatch.setattr(primacy, "DEMOTED_WITHIN", 0)
        WAYS["add"](client)


def test_a_call_goes_on_if_another_reaches_the_replica_while_it_looks_into_the_silence(servers):
    primary, replica = servers
    client = own_client(primary)
    queue = distq.WorkQueue(client, "q")
    queue.add("first")

    def recover():
        replica.process.send_signal(signal.SIGCONT)
        queue.add("other")

    with frozen(replica), just_before(client, CheckFormat, recover):
        queue.add("own")
    assert len(queue) == 3


@pytest.mark.parametrize("way", ["add", "pipeline"])
def test_replicas_that_scripts_cannot_see_are_waited_for_however_slow(servers, way, monkeypatch):
    def write():  # On a connection that has said HELLO, Redis 7.0 counts only quick replicas.
        WAYS[way](impatient(primary, protocol=2))

    def is_waited_for():
        write()
        return primary.client.hexists(meta, "replicas")

    primary, replica = servers
    primary.client.execute_command("ACL", "SETUSER", "default", "-info")
    with frozen(replica):
        with pytest.raises(redis.TimeoutError, match="0 of 1 replicas"):
            write()
        (meta,) = primary.client.keys("distq:*:meta")
        with monkeypatch.context() as patch:
            patch.setattr(primacy, "DEMOTED_WITHIN", 0)
            write()
        assert not is_waited_for()  # It is still connected, but has not caught up.
    wait_for(is_waited_for)

    replica.kill()
    with pytest.raises(redis.TimeoutError, match="0 of 1 replicas"):
        write()


def test_a_call_goes_on_without_a_hidden_replica_that_it_has_just_counted(servers, monkeypatch):
    primary, replica = servers
    primary.client.execute_command("ACL", "SETUSER", "default", "-info")
    monkeypatch.setattr(primacy, "DEMOTED_WITHIN", 0)
    with frozen(replica):
        WAYS["add"](impatient(primary, protocol=2))
    assert primary.client.hget("distq:{queue:q}:meta", "replicas_lost") == b"1"


def test_a_promoted_replica_does_not_wait_for_the_primary_that_it_replaced(servers):
    primary, replica = servers
    WAYS["add"](own_client(primary))
    replica.client.replicaof("NO", "ONE")
    WAYS["add"](impatient(replica))
    assert calls(replica.client, "wait") == 0


def test_those_who_opt_out_wait_for_nothing(servers):
    primary, _ = servers
    WAYS["enqueue"](client := own_client(primary))
    distq.apply(own_client(primary), [], settings=distq.Settings(wait_for_replicas=False))
    WAYS["enqueue"](client)
    waits = calls(primary.client, "wait")
    WAYS["enqueue"](client)
    WAYS["pipeline"](own_client(primary))
    distq.WorkQueue(client, "quick", wait_for_replicas=False).add("a")
    assert calls(primary.client, "wait") == waits


def test_a_sentinels_planned_failover_loses_no_job(stack):
    watched = stack.enter_context(Watched())
    sentinel = redis.Sentinel([(HOST, watched.sentinel.port)])
    queue = distq.Queue("q", sentinel.master_for("main", socket_timeout=1))
    jobs = [queue.enqueue("os.getpid")]
    watched.fail_over()
    jobs += [queue.enqueue("os.getpid") for _ in range(5)]
    assert watched.primary.client.exists(*(job.key for job in jobs)) == 6


def test_a_sentinels_word_is_enough_to_go_on_without_a_frozen_replica(stack, monkeypatch):
    watched = stack.enter_context(Watched())
    WAYS["add"](distq.connect(watched.url))
    client = distq.connect(watched.url, socket_timeout=0.4, retry_for=0)
    primary = watched.primary
    with frozen(next(server for server in watched.servers if server is not primary)):
        with pytest.raises(redis.TimeoutError):  # It may only be slow.
            WAYS["add"](client)
        monkeypatch.setattr(primacy, "SLOW_FOR", 0)
        WAYS["add"](client)
        waits = calls(primary.client, "wait")
        WAYS["add"](client)
        assert calls(primary.client, "wait") == waits
    assert is_waited_for_again(primary, lambda: WAYS["add"](client))


def test_a_primary_whose_replica_was_promoted_renews_no_lease(servers):
    primary, replica = servers
    queue = distq.WorkQueue(impatient(primary), "q")
    queue.add("a")
    item = queue.pop(timeout=0)
    replica.client.replicaof("NO", "ONE")
    with pytest.raises(redis.TimeoutError, match="0 of 1 replicas"):
        queue.renew(item)


def without_its_replica(watched, url, way="add"):
    WAYS[way](patient := distq.connect(url, socket_timeout=0.4))
    watched.servers[1].kill()
    WAYS[way](patient)


@pytest.mark.parametrize("way", ["add", "pipeline"])
def test_writes_without_a_replica_go_on_only_while_the_sentinels_vouch(stack, way, monkeypatch):
    monkeypatch.setattr("distq.redis.sentinels._VOUCHED_FOR", 0)
    watched = stack.enter_context(Watched(down_after=30))
    without_its_replica(watched, watched.url, way)
    WAYS[way](client := impatient(watched))
    with frozen(watched.sentinel), pytest.raises(redis.TimeoutError, match="do not confirm"):
        WAYS[way](client)
    wait_for(lambda: watched.sentinel.client.sentinel_master("main")["last-ok-ping-reply"] < 200)
    WAYS[way](client)


def test_the_sentinels_that_a_url_leaves_out_have_their_say(stack):
    watched = stack.enter_context(Watched(sentinel_hosts=[LOOPBACK] * 3, down_after=30))
    first, second, third = watched.sentinels
    url = f"redis+sentinel://{HOST}:{first.port},{HOST}:{first.port}/main"
    third.kill()
    without_its_replica(watched, url)

    async def add():
        client = await distq.asyncio.connect(url, retry_for=0)
        try:
            await distq.asyncio.WorkQueue(client, "q").add("a")
        finally:
            for each in (client, *client.connection_pool.sentinel_manager.sentinels):
                await each.aclose()

    asyncio.run(add())
    second.kill()
    for write in (lambda: WAYS["add"](distq.connect(url, retry_for=0)), lambda: asyncio.run(add())):
        with pytest.raises(redis.TimeoutError, match="do not confirm"):
            write()


def test_a_client_leaves_a_sentinel_that_has_missed_a_failover(stack, servers):
    watched, (old, replica) = stack.enter_context(Watched()), servers
    watched.fail_over()
    config = f"sentinel monitor main {HOST} {old.port} 2\n"
    behind = stack.enter_context(Server("--sentinel", config=config))
    client = distq.connect(watched.url.replace("//", f"//{HOST}:{behind.port},"), socket_timeout=1)
    WAYS["add"](client)
    manager = client.connection_pool.sentinel_manager
    manager.sentinels[1] = manager.sentinels[0]  # As redis-py's threads can leave it.
    replica.client.replicaof("NO", "ONE")
    distq.WorkQueue(client, "q").add("later")
    assert distq.WorkQueue(watched.primary.client, "q").pop(timeout=0).key == "later"


WELL = View("a", epoch=1, fails_over=False, silent_for_ms=900, sentinels=3)
DEAF = WELL._replace(silent_for_ms=7000)


@pytest.mark.parametrize(
    ("views", "agreed", "settled"),
    [
        ([WELL, WELL], "a", "a"),
        ([WELL, WELL, DEAF], "a", "a"),
        ([WELL, WELL, WELL._replace(run_id="old", epoch=0)], "a", "a"),
        ([WELL, WELL, WELL._replace(fails_over=True)], "a", None),
        ([WELL, DEAF._replace(run_id="old", fails_over=True)], "a", None),
        ([WELL, DEAF._replace(fails_over=True)], None, None),
        ([], None, None),
        ([WELL], None, None),
        ([WELL._replace(sentinels=2)], None, None),
        ([WELL, DEAF, DEAF], None, None),
        ([WELL, WELL, WELL._replace(run_id="b")], None, None),
        ([WELL, WELL, WELL._replace(run_id="new", epoch=2)], None, None),
    ],
)
def test_most_sentinels_must_still_hear_the_newest_primary(views, agreed, settled):
    assert (agreed_primary(views), settled_primary(views)) == (agreed, settled)


def test_an_asyncio_client_waits_and_goes_on_too(servers):
    primary, replica = servers

    async def add_two():
        async with redis.asyncio.Redis.from_url(primary.url, socket_timeout=0.4) as client:
            queue = distq.asyncio.WorkQueue(client, "q")
            await queue.add("a")
            assert len(distq.WorkQueue(replica.client, "q")) == 1
            replica.kill()
            await queue.add("b")

    asyncio.run(add_two())
