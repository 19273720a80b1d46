"""The asyncio queues on each topology."""

import asyncio

import pytest
import redis.asyncio
from local_redis import HOST, Cluster, Watched

import distq
from tests.builders import pod


async def handle_through(client, fault):
    queue, seen = distq.asyncio.WorkQueue(client, "q"), asyncio.Queue()
    running = asyncio.create_task(queue.process(seen.put, concurrency=4))
    await queue.add("before")
    assert (await seen.get()).key == "before"
    await asyncio.to_thread(fault)
    await queue.add_after("after", 0.01)
    while (await seen.get()).key != "after":
        pass
    await queue.close()
    await running
    assert await distq.asyncio.apply(client, [pod("a")]) == {"Pod/default/a": "created"}
    await client.aclose()


@pytest.mark.parametrize("made_by", ["distq", "user"])
def test_a_sentinels_primary_crashes(stack, made_by):
    watched = stack.enter_context(Watched())

    async def main():
        client = await distq.asyncio.connect(f"{watched.url}?retry_for=100")
        sentinels = client.connection_pool.sentinel_manager
        if made_by == "user":
            client = sentinels.master_for(client.connection_pool.service_name)
        await handle_through(client, watched.primary.kill if made_by == "distq" else lambda: None)
        for sentinel in sentinels.sentinels:
            await sentinel.aclose()

    asyncio.run(main())


@pytest.mark.parametrize("made_by", ["distq", "user"])
def test_a_clusters_connections_are_cut(stack, made_by):
    cluster = stack.enter_context(Cluster())

    def cut():
        for node in cluster.nodes:
            node.client.client_kill_filter(_type="normal", skipme=True)

    async def main():
        if made_by == "user":
            await handle_through(redis.asyncio.RedisCluster(HOST, cluster.nodes[0].port), cut)
        else:
            await handle_through(await distq.asyncio.connect(cluster.nodes[0].url), cut)

    asyncio.run(main())


def test_the_durability_option_holds(server):
    async def main():
        url = f"{server.url}?wait_replicas=1&retry_for=0&socket_timeout=1"
        async with await distq.asyncio.connect(url) as client:
            await distq.asyncio.WorkQueue(client, "q").add("a")

    with pytest.raises(redis.TimeoutError, match="0 of 1 replicas"):
        asyncio.run(main())
