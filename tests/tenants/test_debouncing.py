import random

import pytest

import distq
from tests.tasks.driving import seeds


def test_enqueues_become_one_run_with_the_latest_arguments(shop):
    for n in range(3):
        job = shop.enqueue("a", args=[n], debounce=5)
        shop.scheduler.advance(4.999)
        assert (job.get_status(), shop.queued) == ("scheduled", [])
    shop.scheduler.advance(0.001)
    assert (shop.queued, list(shop.queue.fetch_job("a").args)) == (["a"], [2])


def test_submit_takes_the_latest_too_and_one_that_is_overdue_keeps_its_place(shop):
    shop.apply(distq.pool("p", slots=1))
    shop.enqueue("b1")
    jobs = [{"args": [n]} for n in range(2)]
    distq.submit_many(shop.client, jobs, func="os.getpid", job_id="a", debounce=1, max_delay=1)
    assert list(shop.queue.job_class.fetch("a", shop.client).args) == [1]
    shop.scheduler.advance(1)
    shop.enqueue("b2")
    job = distq.submit(shop.client, "os.getpid", [2], job_id="a", debounce=1)
    shop.end("b1")
    assert (shop.queued, list(job.args)) == (["a"], [2])


@pytest.mark.parametrize("seed", seeds(4))
def test_runs_are_as_a_plain_model_has_them(shop, seed):
    """The quiet time is 3 s, and the longest delay 7 s. A run lasts until it is told to end."""
    chance, scheduler = random.Random(seed), shop.scheduler
    now, first, last, latest, is_running, runs = 0, None, None, None, False, 0
    for step in range(120):
        action = chance.choice(["enqueue", "wait", "wait", "end"])
        if action == "enqueue":
            shop.enqueue("a", args=[step], debounce=3, max_delay=7)
            first, last, latest = now if first is None else first, now, step
        elif action == "end" and is_running:
            job, is_running = shop.queue.fetch_job("a"), False
            with shop.client.pipeline() as pipeline:
                for execution in job.get_executions():
                    execution.delete(job, pipeline)
                pipeline.execute()
            shop.end("a")
            scheduler.look_at("a")
        elif action == "wait":
            now += (seconds := chance.choice([1, 2]))
            scheduler.clock.advance(seconds)
        scheduler.advance(0)
        is_due = first is not None and not is_running and now >= min(last + 3, first + 7)
        assert shop.queued == ["a"] * is_due
        if is_due:
            assert list(shop.queue.fetch_job("a").args) == [latest]
            scheduler.start_jobs("a")
            first, is_running, runs = None, True, runs + 1
    assert runs > 3


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"debounce": 5, "job_id": None}, "needs a job_id"),
        ({"debounce": 5, "unique": True}, "unique"),
        ({"debounce": 0}, "more than zero"),
        ({"debounce": "5s"}, "must be seconds"),
        ({"max_delay": 5}, "debounce must be"),
        ({"debounce": 5, "max_delay": 4}, "cannot be shorter"),
        ({"debounce": 5, "gang": distq.Gang("g", 2)}, "does not go with"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(client, options, cause):
    with pytest.raises(distq.InputError, match=cause):
        distq.submit(client, "os.getpid", **{"job_id": "a"} | options)
    assert client.keys("rq:*") == []
