"""What the API's and the browser's tests look at."""

import distq
from distq.bridges.kubernetes.requests import Register
from distq.queue.consumer import Consumer
from distq.queue.requests import Ending
from distq.redis.runtime import complete
from tests import builders as b
from tests.bridges.rq.stepping import work
from tests.support import SteppedScheduler

ODD = '<img src=x onerror="alert(1)"> a/../b?c#d&e%20+ 客户'


def fail(text):
    raise ValueError(text)


def hold_jobs(scheduler):
    """One job is released, one waits for the pool, and one for its customer's limit."""
    each = distq.throttle("each", per="customer", count=1, rate="60/m", windows=[{"count": 1}])
    scheduler.apply(distq.pool("p", slots=1), each)
    for name, customer in {"runs": ODD, "held": ODD, "next": "other"}.items():
        scheduler.submit(job_id=name, labels={"customer": customer})
        scheduler.settle()


def end_jobs(scheduler, error=ODD):
    queue = scheduler.queue("q", labels={"customer": "acme"})
    queue.enqueue(len, "", job_id="good"), queue.enqueue(fail, error, job_id="bad")
    scheduler.settle()
    work(scheduler, "q", 2)
    scheduler.settle()


def fill_queue(client):
    queue = distq.WorkQueue(client, ODD, leader=False)
    queue.add_many([f"dead {ODD}", "also dead", f"leased {ODD}", "ready"])
    for item in queue.pop_many(3, timeout=0)[:2]:
        queue.fail(item, f"because {ODD}")
    return queue


def kill(scheduler, name):
    scheduler.store(b.pod(name))
    consumer = Consumer(scheduler.space, 30_000)
    items = complete(consumer.pop(1, 0))
    complete(consumer.leases.end(items, Ending("dead", reason="it hangs")))


def shadow_a_hub(client):
    shadow = SteppedScheduler(client, None, "shadow")
    shadow.space.send(Register("shadow", "1"))
    shadow.store(*b.ocm_hub("x", "y"), b.placement("p", 2), b.placement_decision("p", "x"))


def as_in_the_readme(scheduler):
    """Three jobs are on a queue that no worker serves, and a limit holds 48."""
    scheduler.apply(distq.throttle("each", per="customer", count=2, rate="100/m"))
    queue = scheduler.queue("exports")
    for number, customer in enumerate(["acme"] * 50 + ["zeta"]):
        meta = {"distq": {"labels": {"customer": customer}}}
        queue.enqueue("tasks.export", job_id=f"j{number}", meta=meta)


def two_pools(scheduler, waiting=101):
    """Many wait for the pool a, and then b1 alone for the pool b."""
    scheduler.apply(*(distq.pool(name, slots=1, labels={"is": name}) for name in "ab"))
    for pool, count in {"a": waiting + 1, "b": 2}.items():
        queue = scheduler.queue(pool)
        queue.enqueue_many(
            [queue.prepare_data(len, [""], job_id=f"{pool}{n}") for n in range(count)]
        )


def short_of_clusters(system):
    """Of four clusters, two lack the label that the workload w selects, and one has a taint."""
    effect = "NoSelect" if system == "ocm" else "NoSchedule"
    prod, taints = {"env": "prod"}, [{"key": "repair", "value": "disk", "effect": effect}]
    cluster = {"ocm": b.managed_cluster, "fleet": b.member, "karmada": b.karmada_cluster}[system]
    clusters = [cluster("x"), cluster("y"), cluster("tainted", labels=prod, taints=taints)]
    if system == "karmada":  # A binding is never partial, so it has no fourth.
        affinity = {"clusterAffinity": {"labelSelector": {"matchLabels": prod}}}
        return [*clusters, b.binding("w", 1, placement=affinity)]
    clusters.append(cluster("good", labels=prod))
    if system == "ocm":
        return [*b.ocm_hub(*clusters), b.placement("w", 2, match=prod)]
    return [*clusters, b.crp("w", 2, match=prod)]
