"""What the tests' RQ workers run."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

from rq import Callback, Retry, get_current_job

import distq


def nothing(*args):
    return list(args)


def fail(times=99):
    job = get_current_job()
    if job.connection.incr(f"tries:{job.id}") <= times:
        raise ValueError("on purpose")


def ask_for_retry():
    return Retry(max=9)


def record(seconds):
    """Log its start and its end. The list's order is the order in time."""
    job = get_current_job()
    job.connection.rpush("records", json.dumps([job.id, job.origin, 1]))
    time.sleep(seconds)  # The job's own work, so that jobs overlap.
    job.connection.rpush("records", json.dumps([job.id, job.origin, -1]))


def block():
    """Announce its process, and run until told to end, or how to fail."""
    job = get_current_job()
    job.connection.rpush(f"started:{job.id}", os.getpid())
    while not (order := job.connection.blpop([f"end:{job.id}"], timeout=1)):
        pass
    if order[1] == b"fail":
        raise ValueError("on purpose")


def note(job, connection, *details):
    connection.rpush(f"callbacks:{job.id}", len(details))


def object_to_result(job, connection, result):
    raise ValueError("on purpose")


def devices(seconds=0):
    """Claim its GPUs for as long as it runs, and count any that another job has."""
    job, indices = get_current_job(), distq.assigned()["nvidia.com/gpu"]
    for index in indices:
        holder = job.connection.set(f"gpu:{index}", os.getpid(), get=True)
        if holder and Path(f"/proc/{int(holder)}/cwd").exists():
            job.connection.incr("shared")
    job.connection.rpush("horses", os.getpid())
    time.sleep(seconds)  # The job's own work, so that jobs overlap.
    job.connection.delete(*(f"gpu:{index}" for index in indices))
    return indices


def assigned():
    return distq.assigned()


def note_error(job, connection, kind, error, traceback):
    connection.rpush(f"errors:{job.id}", kind.__name__)


def chain(where, runs, fails, **options):
    """Log its run, and enqueue its own id again until it has run so often."""
    job = get_current_job()
    job.connection.rpush("runs", runs)
    job.meta["next"] = where, runs - 1, fails, options
    if where == "body":
        chain_on(job, job.connection)
    if fails:
        raise ValueError("on purpose")


def chain_on(job, connection, *details):
    where, runs, fails, options = job.meta.pop("next", (None, 0, None, None))
    if runs:
        enqueue_chain(distq.Queue("p", connection), where, runs, fails, **options)


def enqueue_chain(queue, *arguments, **options):
    callback = Callback(chain_on)
    more = {"job_id": "same", "on_success": callback, "on_failure": callback}
    return queue.enqueue(chain, args=arguments, kwargs=options, **more, **options)


def cancel_itself():
    get_current_job().cancel()


def reschedule_itself():
    job = get_current_job()
    if job.connection.incr("runs") == 1:
        distq.Queue("p", job.connection).schedule_job(job, datetime.now(UTC) + timedelta(hours=1))


def spend(tokens, backs_off=None):
    """It backs off in its first run, with these arguments."""
    job = get_current_job()
    runs = job.connection.incr(f"runs:{job.id}")
    distq.settle({"tokens": tokens})
    if backs_off and runs == 1:
        raise distq.BackOff(*backs_off)
    return runs


def with_permits(count, **options):
    """Returns the most of its permits that were held at once."""
    client, inside, most = get_current_job().connection, [], []

    @distq.permit(client, timeout=20, **options)
    def work():
        inside.append(None)
        most.append(len(inside))
        client.ping()
        inside.pop()

    with ThreadPoolExecutor(count) as pool:
        for done in [pool.submit(work) for _ in range(count)]:
            done.result()
    return max(most)


def note_run(name, number, harm=None):
    """Its first attempt comes to that harm."""
    job = get_current_job()
    job.connection.rpush(f"started {name}", number)
    if harm and job.connection.incr(f"runs:{job.id}") == 1:
        if harm == "kill":
            os.kill(os.getpid(), 9)
        raise RuntimeError(harm)
    job.connection.rpush(f"ended {name}", number)
