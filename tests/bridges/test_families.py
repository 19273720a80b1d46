"""Each kind has a watch of its own, so Pods and their owners are heard of in any order."""

from itertools import permutations

import pytest

from distq.bridges.kubernetes.families import Families
from distq.bridges.kubernetes.intake import GATE, Endpoint, Options, endpoints
from distq.bridges.kubernetes.watcher import Changed
from distq.manifests.parsing import parse_manifest
from distq.model.settings import Settings
from tests.builders import controller, in_share, pod


def served(body, owner=None):
    name = body["metadata"]["name"]
    metadata = body["metadata"] | {"namespace": "ml", "uid": name, "resourceVersion": "1"}
    if owner:
        named = {field: owner["metadata"][field] for field in ("name", "uid")}
        typed = {field: owner[field] for field in ("apiVersion", "kind")}
        metadata["ownerReferences"] = [named | typed | {"controller": True}]
    return body | {"metadata": metadata}


class Partition(dict):
    def __init__(self):
        options = Options(kueue=True)
        self._families = Families(options, endpoints(options), self.get)

    def hear(self, body, *, exists=True):
        endpoint = Endpoint(body["apiVersion"], body["kind"])
        key = f"{endpoint.type.key_kind()}/ml/{body['metadata']['name']}"
        for each, change in self._families.follow(
            {key: Changed(endpoint, body, exists)}, (), 0
        ).items():
            self.pop(each, None)
            if change:
                self[each] = parse_manifest(change.item, "", each, served=True).resource

    def charged(self):
        running = (each for each in self.values() if each.running and each.counts(Settings()))
        return {each.key: each.local_queue for each in running}


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_a_pod_waits_until_all_its_owners_are_heard_of(order):
    web = served(controller("Deployment", "web", **in_share("a")))
    replicas = served(controller("ReplicaSet", "web-1"), web)
    bodies = web, replicas, served(pod("p", 1, schedulingGates=[{"name": GATE}]), replicas)
    partition = Partition()
    for index in order:
        assert all(each.paused for each in partition.values())
        partition.hear(bodies[index])
    (stored,) = partition.values()
    assert (stored.paused, stored.local_queue) == (None, "LocalQueue/ml/a")


def test_the_pods_that_a_deleted_job_leaves_are_charged_in_its_place():
    job, partition = served(controller("Job", "j", **in_share("a"))), Partition()
    partition.hear(job)
    partition.hear(served(pod("p", 1), job))
    assert partition.charged() == {"Job.batch/ml/j": "LocalQueue/ml/a"}
    partition.hear(job, exists=False)
    assert partition.charged() == {"Pod/ml/p": "LocalQueue/ml/a"}


@pytest.mark.parametrize(("uid", "must_stop"), [("j", ""), ("another", "NotAdmitted")])
def test_a_copy_of_an_admitted_job_is_not_admitted(uid, must_stop):
    admitted = {"distq/admitted": f'{{"uid": "{uid}", "queue": "a", "at": 0, "sizes": [1]}}'}
    partition = Partition()
    partition.hear(served(controller("Job", "j", annotations=admitted, **in_share("a"))))
    assert partition["Job.batch/ml/j"].must_stop == must_stop
