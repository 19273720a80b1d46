"""A job that may start with fewer Pods than it asks for."""

import pytest

from distq.model.quantity import PODS, UNIT
from distq.store.informer import Informer
from tests.builders import KUEUE, cluster_queue, in_share, manifest, pod

KEY = "Job.batch/default/j"


def elastic(least, most):
    """As the reflector stores it."""
    annotations = {f"{KUEUE}/job-min-parallelism": str(least)}
    body = manifest("distq/v1", "Job.batch", "j", annotations=annotations, **in_share("a"))
    part = {"name": "main", "size": most, "left": most, "spec": pod("", 1)["spec"]}
    del body["spec"]
    return body | {"parts": [part], "suspended": True}


def size(scheduler):
    (informer := Informer(scheduler.space)).sync()
    return informer.snapshot.holding(KEY).get(PODS, 0) // UNIT


@pytest.mark.parametrize(("cpu", "pods"), [(1, 0), (2, 2), (3, 3), (7, 7), (8, 8), (99, 8)])
def test_it_takes_the_largest_size_that_fits(scheduler, cpu, pods):
    scheduler.apply(*cluster_queue("a", cpu=cpu), elastic(2, 8))
    assert size(scheduler) == pods


def test_it_takes_what_is_left_by_those_ahead_of_it(scheduler):
    ahead = (pod(name, 2, **in_share("a")) for name in "xy")
    scheduler.apply(*cluster_queue("a", cpu=7), *ahead, elastic(2, 8))
    assert size(scheduler) == 3


def test_it_waits_at_its_smallest_size_when_it_has_to_take_its_turn(scheduler):
    scheduler.apply(*cluster_queue("a", cpu=5), pod("large", 9, **in_share("a")))
    scheduler.store(elastic(2, 8))
    scheduler.worker.step()
    scheduler.apply(pod("intruder", 2, nodeName="n", **in_share("a")))
    assert size(scheduler) == 3
