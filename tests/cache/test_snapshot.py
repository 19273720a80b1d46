"""A snapshot that was updated change by change answers as a fresh one does."""

import random

import pytest

from distq.cache.snapshot import Snapshot
from distq.manifests.parsing import parse_objects
from distq.visibility.explanation import explain_in
from tests.test_reference import SUITES, cases, context


@pytest.mark.parametrize("suite", SUITES)
def test_history_leaves_no_trace(suite):
    rng, worn, present = random.Random(1), Snapshot(), set()
    for case in cases(suite):
        now = int(context(case)["now"].timestamp() * 1000)
        manifests = parse_objects(case["objects"], context(case)["settings"])
        fresh = Snapshot()
        for key, manifest in manifests.items():
            fresh.put(key, manifest.resource, now)
        for key in rng.sample(keys := sorted(present | manifests.keys()), len(keys)):
            worn.put(key, manifests[key].resource if key in manifests else None, now)
        present = set(manifests)
        worn.recount()
        fresh.recount()
        answers = [explain_in(snapshot, case["key"], now).to_dict() for snapshot in (worn, fresh)]
        assert answers[0] == answers[1], case["id"]
