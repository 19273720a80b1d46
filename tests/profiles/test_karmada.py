import json
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import distq
from distq.profiles.karmada.regions import Region, best_regions
from distq.profiles.karmada.webster import share
from tests.builders import DUPLICATED, STATIC, binding, karmada_cluster, throttle


def test_divided_replicas_stay_put_while_duplicated_ones_follow_the_clusters(scheduler):
    scheduler.apply(
        karmada_cluster("x"),
        binding("divided", 4, scheduling=STATIC),
        binding("copied", 2, scheduling=DUPLICATED),
    )
    scheduler.apply(karmada_cluster("y"))
    scheduler.apply(binding("divided", 4, scheduling=STATIC, labels={"an": "edit"}))
    assert (scheduler["divided"]["replicas"], scheduler["copied"]["replicas"]) == (
        {"x": 4},
        {"x": 2, "y": 2},
    )


def test_a_reschedule_a_departure_and_an_eviction_each_move_replicas(scheduler):
    scheduler.apply(karmada_cluster("x"), binding("web", 4, scheduling=STATIC))
    scheduler.apply(karmada_cluster("y"), karmada_cluster("z"))
    scheduler.advance(60)
    scheduler.apply(
        binding("web", 6, scheduling=STATIC, rescheduleTriggeredAt="2026-01-01T00:00:30Z")
    )
    assert scheduler["web"]["replicas"] == {"x": 2, "y": 2, "z": 2}
    scheduler.delete("Cluster/z")
    assert scheduler["web"]["replicas"] == {"x": 3, "y": 3}
    scheduler.apply(
        binding("web", 6, scheduling=STATIC, gracefulEvictionTasks=[{"fromCluster": "x"}])
    )
    assert scheduler["web"]["replicas"] == {"y": 6}


def test_spec_clusters_count_when_they_change_and_not_when_they_are_merely_old(scheduler):
    def web(replicas, on):
        return binding("web", replicas, clusters=[{"name": on, "replicas": 2}])

    scheduler.apply(karmada_cluster("x", 2, 2), karmada_cluster("y"), web(3, "x"))
    assert scheduler["web"]["replicas"] == {"x": 2, "y": 1}
    scheduler.apply(karmada_cluster("z", 1000), web(4, "x"))
    assert scheduler["web"]["replicas"] == {"x": 2, "y": 1, "z": 1}
    scheduler.apply(web(2, "y"))
    assert scheduler["web"]["replicas"] == {"y": 2}


def test_the_applied_placement_annotation_keeps_an_exported_binding_as_it_is():
    applied = {"policy.karmada.io/applied-placement": json.dumps({"replicaScheduling": STATIC})}
    for annotations, replicas in [(applied, {"x": 4}), ({}, {"x": 2, "y": 2})]:
        on_x = [{"name": "x", "replicas": 4}]
        web = binding("web", 4, scheduling=STATIC, clusters=on_x, annotations=annotations)
        objects = [karmada_cluster("x"), karmada_cluster("y"), web]
        assert distq.explain(objects, "ResourceBinding/web").to_dict()["replicas"] == replicas


def test_schedule_priority_orders_bindings_and_a_suspended_one_is_left_alone(scheduler):
    scheduler.apply(
        karmada_cluster("x"),
        throttle(pods=1),
        binding("first", 1),
        binding("urgent", 1, schedulePriority={"priority": 10}),
        binding("held", 1, schedulePriority={"priority": 99}, suspension={"scheduling": True}),
    )
    assert (scheduler.named("scheduled"), scheduler["held"]["reason"]) == ({"urgent"}, "Suspended")


def test_capacity_that_returns_in_status_alone_wakes_a_binding(scheduler):
    scheduler.apply(karmada_cluster("x", 8, used=6), binding("web", 4))
    assert scheduler["web"]["state"] == "unschedulable"
    scheduler.apply(karmada_cluster("x", 8, used=2))
    scheduler.advance(1)
    assert scheduler["web"]["replicas"] == {"x": 4}


@given(st.integers(0, 60), st.lists(st.integers(0, 12), min_size=1, max_size=8).filter(any))
def test_websters_shortcut_equals_one_seat_at_a_time(seats, weights):
    given_out = [0] * len(weights)
    for _ in range(seats):
        parties = range(len(weights))
        winner = min(parties, key=lambda p: (-weights[p] / (2 * given_out[p] + 1), given_out[p], p))
        given_out[winner] += 1
    assert share(seats, np.array(weights), np.arange(len(weights))).tolist() == given_out


def test_two_billion_replicas_need_no_loop_over_them():
    assert share(2 * 10**9, np.array([3, 1]), np.arange(2)).tolist() == [15 * 10**8, 5 * 10**8]


def best_of_every_subset(regions, fewest, most, clusters):
    def size(subset):
        return sum(len(region.members) for region in subset)

    def is_enough(subset):
        return len(subset) >= fewest and size(subset) >= clusters

    listed = sorted(regions, key=lambda r: (len(r.members), -r.weight, r.name))
    places = sorted(c for n in range(most + 1) for c in combinations(range(len(listed)), n))
    subsets = ([listed[place] for place in some] for some in places)
    tried = [s for s in subsets if is_enough(s) and not (s and is_enough(s[:-1]))]
    ranked = [sorted(subset, key=lambda r: (-r.weight, r.name)) for subset in tried]
    ranked.sort(key=lambda subset: (-sum(r.weight for r in subset), -size(subset)))
    best = ranked[0] if ranked else []
    for subset in ranked:
        best = subset if subset == best[: len(subset)] else best
    return best


@settings(max_examples=500)
@given(
    st.lists(st.tuples(st.sampled_from([0, 1, 2, 5, -1, 2**61]), st.integers(1, 4)), max_size=7),
    *(st.integers(0, most) for most in (4, 7, 12)),
)
def test_regions_are_chosen_as_if_every_subset_were_tried(regions, fewest, most, clusters):
    regions = [Region(f"r{n}", weight, range(size)) for n, (weight, size) in enumerate(regions)]
    limits = fewest, most, clusters
    assert best_regions(regions, *limits) == best_of_every_subset(regions, *limits)


@pytest.mark.parametrize(
    ("count", "regions", "clusters", "expected"),
    [
        (40, (5, 5), 5, ("scheduled", 5)),
        (40, (2, 12), 14, ("unschedulable", 0)),
        (200, (2, 150), 100, ("scheduled", 100)),
        (400, (2, 400), 300, ("misconfigured", 0)),
    ],
)
def test_a_spread_over_many_regions_ends(count, regions, clusters, expected):
    spread = [
        {"spreadByField": field, "minGroups": fewest, "maxGroups": most}
        for field, (fewest, most) in {"region": regions, "cluster": (clusters, clusters)}.items()
    ]
    web = binding("web", 1, scheduling=DUPLICATED, placement={"spreadConstraints": spread})
    objects = [*(karmada_cluster(f"c{n}", region=f"r{n}") for n in range(count)), web]
    result = distq.explain(objects, "ResourceBinding/web").to_dict()
    assert (result["state"], len(result["clusters"])) == expected
