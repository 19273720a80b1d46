"""Order and debouncing by what really ran, with racing producers and killed work horses."""

import random
from concurrent.futures import ThreadPoolExecutor

import rq

import distq
from tests.bridges.rq import jobs
from tests.support import wait_for


def test_order_and_the_latest_arguments_outlast_races_and_kills(real, url, spawn):
    distq.apply(real, [distq.throttle("each", per="customer", ordered=True)])
    spawn("-m", "distq", "worker", "--redis", url)
    for _ in range(3):
        spawn("-m", "rq.cli", "worker", "--quiet", "--url", url, "p")

    def produce(customer):
        chance, queue = random.Random(customer), distq.Queue("p", real)
        for n in range(12):
            own = {"labels": {"customer": customer}, "priority": chance.randint(0, 3)}
            harm, retry = chance.choice([None, None, None, "raise", "kill"]), rq.Retry(1, n % 2)
            queue.enqueue(jobs.note_run, customer, n, harm, retry=retry, meta={"distq": own})
            meta = {"distq": {"debounce": 0.01}}
            queue.enqueue(jobs.note_run, f"sync {customer}", n, job_id=customer, meta=meta)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(produce, "abc"))
    for customer in "abc":
        wait_for(lambda: real.llen(f"ended {customer}") == 12)  # noqa: B023
        started = list(map(int, real.lrange(f"started {customer}", 0, -1)))
        assert started == sorted(started) and len(started) > 12
        wait_for(lambda: real.lindex(f"ended sync {customer}", -1) == b"11")  # noqa: B023
        synced = list(map(int, real.lrange(f"started sync {customer}", 0, -1)))
        assert synced == sorted(set(synced))
