import random

from benchmarks.make_fleet import LABELS, make_fleet
from distq.admission.requeue import requeue_action
from distq.store.informer import Informer
from tests.support import SteppedScheduler


def test_no_placement_that_a_relabelling_outdates_is_passed_over(real, clock):
    scheduler, chance, objects = (
        SteppedScheduler(real, clock),
        random.Random(1),
        make_fleet(8, 150, 1),
    )
    scheduler.apply(*objects)
    clusters = [each for each in objects if each["kind"] == "ManagedCluster"]
    informer, before = Informer(scheduler.space), scheduler.cycles
    for _ in range(25):
        for cluster in chance.sample(clusters, chance.randint(1, 2)):
            labels = cluster["metadata"]["labels"]
            label = chance.choice([*LABELS, "cluster.open-cluster-management.io/clusterset"])
            labels[label] = chance.choice(clusters)["metadata"]["labels"].get(label, "other")
            scheduler.store(cluster)
        scheduler.advance(10), scheduler.advance(10), informer.sync()
        snapshot = informer.snapshot
        assert [
            key for key in snapshot.workloads if requeue_action(snapshot, key, informer.now)
        ] == []
    assert scheduler.cycles > before + 100
