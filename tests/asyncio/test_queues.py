"""What is particular to asyncio. The traces and the model in tests/queue run through it too."""

import asyncio
import itertools
import threading
import types
from contextlib import aclosing, suppress

import pytest

import distq
from tests.asyncio.conftest import until
from tests.awaited import asyncio_client


def busy(client):
    return {state: n for state, n in distq.WorkQueue(client, "q").stats().items() if n}


async def stop(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


@types.coroutine
def cancelled_at(coroutine, step):
    """Cancels the task as the coroutine suspends for that time."""
    resume, value = coroutine.send, None
    for suspensions in itertools.count():
        try:
            future = resume(value)
        except StopIteration as end:
            return end.value
        if suspensions == step:
            asyncio.current_task().cancel()
        try:
            resume, value = coroutine.send, (yield future)
        except BaseException as error:
            resume, value = coroutine.throw, error


@pytest.mark.parametrize("situation", ["ready", "lapsed", "waiting", "loop"])
async def test_a_pop_that_is_cancelled_at_any_await_costs_the_key_nothing(client, clock, situation):
    other = distq.WorkQueue(client, "q", clock=clock)

    async def take(queue, loop, step):
        if situation == "waiting":
            asyncio.get_running_loop().call_later(0.02, other.add, "a")
        return await cancelled_at(anext(loop) if situation == "loop" else queue.pop(), step)

    for step in itertools.count():
        client.flushall()
        if situation != "waiting":
            other.add("a")
        if situation == "lapsed":
            other.pop()
            clock.advance(30)
            other.flush()
        async with asyncio_client(client) as aclient:
            queue = distq.asyncio.WorkQueue(aclient, "q", clock=clock, leader=False)
            # A loop that is dropped gives up its item, so this one is kept for the assertion.
            async with aclosing(aiter(queue)) as loop:
                await asyncio.wait([task := asyncio.create_task(take(queue, loop, step))])
                assert await queue.close_with_drain(0) == task.cancelled()
            if not task.cancelled():
                break
            await until(lambda: busy(client) == {"ready": 1})
            assert other.pop().attempts == 1 + (situation == "lapsed")
    assert step > 2


async def test_a_done_that_is_cancelled_at_any_await_still_ends_the_lease(client, aclient):
    queue = distq.asyncio.WorkQueue(aclient, "q")
    for step in itertools.count():
        await queue.add("a")
        item = await queue.pop()

        async def finish(item=item, step=step):
            await cancelled_at(queue.done(item), step)

        await asyncio.wait([task := asyncio.create_task(finish())])
        assert (busy(client), item.lost) == ({}, False)
        if not task.cancelled():
            break
    assert step > 0


async def test_both_kinds_share_a_queue_and_closing_leaves_no_task_or_thread(client, aclient):
    queue, seen = distq.asyncio.WorkQueue(aclient, "q"), []
    threads = {t for t in threading.enumerate() if t.name.startswith("distq")}
    distq.WorkQueue(client, "q").add_after("a", 0.01)
    async for item in queue:
        seen.append(item.key)
        assert {t for t in threading.enumerate() if t.name.startswith("distq")} <= threads
        queue.close()
    await queue.close()
    assert (seen, busy(client), client.exists("distq:{queue:q}:leader")) == (["a"], {}, 0)
    assert [task for task in asyncio.all_tasks() if task.get_name().startswith("distq")] == []


async def test_a_loop_retries_on_a_break_and_hands_back_on_a_cancel(client, aclient):
    queue = distq.asyncio.SchedulingQueue(aclient, "q", leader=False)
    await queue.push("a")
    with suppress(TimeoutError):
        async with asyncio.timeout(None) as limit:
            async for _ in queue:
                limit.reschedule(0)
                await asyncio.Event().wait()
    await until(lambda: busy(client) == {"ready": 1})
    async for item in queue:
        assert item.attempts == 1
        break
    await until(lambda: busy(client) == {"backoff": 1})


@pytest.mark.parametrize("style", ["process", "loop", "hold"])
def test_a_program_that_just_ends_hands_its_keys_back(client, style):
    async def main():
        queue, started = distq.asyncio.WorkQueue(aclient, "q"), asyncio.Event()

        async def handle(item):
            started.set()
            await asyncio.Event().wait()

        async def consume():
            if style == "process":
                await queue.process(handle, 2)
            elif style == "hold":
                async with queue.hold(item := await queue.pop()):
                    await handle(item)
            async for item in queue:
                await handle(item)

        await queue.add_many(list("abc"))
        tasks.append(asyncio.create_task(consume()))
        await started.wait()

    aclient, tasks = asyncio_client(client), []
    with asyncio.Runner() as runner:
        runner.run(main())
        loop = runner.get_loop()
        # As the runner will, but the client must be closed afterwards.
        for task in (everything := asyncio.all_tasks(loop)):
            task.cancel()
        loop.run_until_complete(asyncio.wait(everything))
        assert busy(client) == {"ready": 3}
        runner.run(aclient.aclose())


async def test_process_runs_so_many_at_once_retries_and_drains(client, aclient, clock):
    queue, release, seen = (
        distq.asyncio.SchedulingQueue(aclient, "q", clock=clock),
        asyncio.Event(),
        [],
    )

    async def handle(item):
        seen.append(item.key)
        await release.wait()
        if item.key == "k0":
            raise RuntimeError

    running = asyncio.create_task(queue.process(handle, concurrency=50))
    await queue.push_many({f"k{n}": 0 for n in range(60)})
    await until(lambda: len(seen) == 50)
    for _ in range(3):
        clock.advance(20)
        await queue.flush()
    assert busy(client) == {"ready": 10, "leased": 50}
    await queue.close()
    release.set()
    await running
    assert busy(client) == {"ready": 10, "backoff": 1}


async def test_a_cancelled_process_hands_back_what_runs_and_finishes_what_is_done(client, aclient):
    queue, seen = distq.asyncio.WorkQueue(aclient, "q"), []

    async def handle(item):
        seen.append(item.key)
        if item.key != "quick":
            await asyncio.Event().wait()

    await queue.add_many(["slow", "quick", "slower"])
    running = asyncio.create_task(queue.process(handle, concurrency=3))
    await until(lambda: len(seen) == 3)
    await stop(running)
    assert [(i.key, i.attempts) for i in await queue.pop_many(9, 0)] == [("slow", 1), ("slower", 1)]


@pytest.mark.parametrize("cause", ["removed", "lapsed"])
async def test_a_lost_lease_cancels_its_handler_and_the_rest_goes_on(aclient, clock, cause):
    queue, events = distq.asyncio.WorkQueue(aclient, "q", clock=clock, leader=False), []

    async def handle(item):
        events.append(item.key)
        try:
            await asyncio.sleep(0 if "cancelled" in events else 60)
        except asyncio.CancelledError:
            events.append("cancelled")
            raise

    await queue.add_many(list("ab"))
    running = asyncio.create_task(queue.process(handle))
    await until(lambda: events)
    if cause == "removed":
        await queue.remove("a")
    clock.advance(1 if cause == "removed" else 30)
    await until(lambda: "b" in events)
    assert events == ["a", "cancelled", *["a"] * (cause == "lapsed"), "b"]
    await stop(running)


async def test_a_thousand_tasks_share_a_small_pool(real):
    async with asyncio_client(real, max_connections=4) as aclient:
        queue = distq.asyncio.WorkQueue(aclient, "q")
        waiters = asyncio.gather(*(queue.pop(60) for _ in range(500)))
        await asyncio.gather(*(queue.add(str(n)) for n in range(500)))
        assert len({item.key for item in await waiters}) == 500
        await queue.close()


async def test_the_renewals_of_many_queues_leave_connections_to_the_program(real, monkeypatch):
    async with asyncio_client(real, max_connections=8) as aclient:
        queues = [distq.asyncio.WorkQueue(aclient, f"q{n}", leader=False) for n in range(40)]
        await asyncio.gather(*(queue.add("k") for queue in queues))
        items = await asyncio.gather(*(queue.pop(30) for queue in queues))
        pool, in_use = aclient.connection_pool, []
        release = pool.release

        async def count_and_release(connection):
            in_use.append(len(pool._in_use_connections))
            await release(connection)

        monkeypatch.setattr(pool, "release", count_and_release)
        await asyncio.gather(
            *(queue.renew(item) for queue, item in zip(queues, items, strict=True)),
            *(queue.add("more") for queue in queues),
        )
        assert max(in_use) <= 6
        await asyncio.gather(*(queue.close() for queue in queues))


async def test_the_wrong_kind_of_client_or_handler_is_named(client, aclient):
    with pytest.raises(TypeError, match=r"use distq\.asyncio\.BinderQueue"):
        distq.BinderQueue(aclient, "q")
    with pytest.raises(TypeError, match=r"use distq\.WorkQueue"):
        distq.asyncio.WorkQueue(client, "q")
    with pytest.raises(TypeError, match=r"distq\.asyncio"):
        distq.status(aclient)
    with pytest.raises(TypeError, match=r"use distq\.status"):
        await distq.asyncio.status(client)
    await (queue := distq.asyncio.WorkQueue(aclient, "q", leader=False)).add("a")
    with pytest.raises(TypeError, match="async def"):
        await queue.process(lambda item: None)
    assert busy(client) == {"ready": 1}


@pytest.mark.parametrize("name", ["WorkQueue", "SchedulingQueue", "BinderQueue"])
def test_both_kinds_have_the_same_calls(name):
    blocking, awaited = (dir(getattr(home, name)) for home in (distq, distq.asyncio))
    assert {n for n in blocking if n[0] != "_"} == {n for n in awaited if n[0] != "_"}
