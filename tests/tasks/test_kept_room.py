"""Room is kept for a job that has waited long, and no longer than that job has a claim to it."""

import distq
from tests.builders import pod


def test_a_tenant_that_has_had_its_turn_keeps_no_room_against_the_next(partition):
    partition.configure(distq.pool("p", slots=1), fair_by="customer", keep_room_after=10)
    holder, first, _, second = (
        partition.submit(labels={"customer": customer}, requests={"cpu": cpu})
        for customer, cpu in (("h", 0), ("a", 0), ("a", 1), ("b", 1))
    )
    partition.tick(10)
    partition.end_jobs(holder, first)
    assert partition.admitted() == [second.id]


def test_the_room_is_free_again_as_soon_as_its_keeper_goes_to_the_back(partition):
    partition.configure(distq.pool("p", capacity={"cpu": 4}), fair_by="customer", keep_room_after=1)
    partition.configure(distq.throttle("t", count=0, selector={"shut": "y"}))
    partition.submit(job_id="holder", requests={"cpu": 2})
    partition.submit(job_id="shut", labels={"customer": "a", "shut": "y"})
    partition.submit(job_id="large", labels={"customer": "a"}, requests={"cpu": 4})
    partition.tick(1)
    partition.submit(job_id="small", labels={"customer": "b"}, requests={"cpu": 1})
    assert partition.admitted() == ["holder"]
    partition.configure(distq.throttle("t", count=1, selector={"shut": "y"}))
    assert partition.admitted() == ["holder", "shut", "small"]


def test_no_slot_stays_empty_for_a_customer_whose_backlog_is_larger_than_the_pools(partition):
    each = distq.throttle("each", per="customer", count=1)
    partition.configure(distq.pool("p", slots=1), each, keep_room_after=10)
    for queue in "qqqp":
        partition.queue(queue, labels={"customer": "a"}).enqueue("os.getpid")
    partition.tick(10)
    other = partition.queue("p", labels={"customer": "b"}).enqueue("os.getpid")
    assert other.get_status() == "queued"


def test_a_job_behind_a_larger_one_gets_the_room_that_a_pod_is_offered_in_vain(partition):
    limits = distq.throttle("t", count=9), distq.throttle("shut", count=0, selector={"shut": "y"})
    partition.apply(distq.pool("p", capacity={"cpu": 4}), *limits, pod("a", labels={"shut": "y"}))
    holder, ending, _, small = (partition.submit(requests={"cpu": cpu}) for cpu in (3, 1, 4, 1))
    partition.end_jobs(ending)
    partition.settle()
    assert partition.admitted() == [holder.id, small.id]


def test_a_job_keeps_no_room_against_itself_once_its_tenant_has_had_a_turn(partition):
    each = distq.throttle("each", per="customer", count=1)
    partition.configure(distq.pool("p"), each, fair_by="customer", keep_room_after=1)
    holder, first, second = (
        partition.submit(labels={"customer": "a"}, requests=requests)
        for requests in ({}, {"cpu": 1}, {"memory": 1})
    )
    partition.tick(2)
    partition.end_jobs(holder, first)
    assert partition.admitted() == [second.id]
