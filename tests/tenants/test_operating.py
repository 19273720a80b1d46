"""Selectors, pruning and dry runs in Python."""

import pytest

import distq
from distq.testing import drain
from tests.bridges.rq import jobs


def test_selectors_change_the_work_that_has_those_labels(shop):
    shop.apply(distq.throttle("all", count=1, namespace=None))
    shop.queue.enqueue(jobs.fail, 1, job_id="a1", meta={"distq": {"labels": {"customer": "a"}}})
    (
        shop.enqueue("a2", "b1", "c1"),
        shop.enqueue("c2", debounce=9),
        shop.enqueue("c3", namespace="n"),
    )
    assert shop.scheduler["c2"]["labels"] == shop.scheduler["c1"]["labels"] == {"customer": "c"}
    assert distq.set_priority(shop.client, selector="customer=b", priority=5) == ["Job/default/b1"]
    assert len(distq.delete(shop.client, selector={"customer": "c"})) == 2
    assert distq.delete(shop.client, selector="customer=c", namespace=None) == ["Job/n/c3"]
    assert drain(shop.client) == ["b1", "a1", "a2"]
    assert distq.requeue(shop.client, selector={"customer": "a"}) == ["Job/default/a1"]
    for call in (distq.delete, distq.requeue, distq.set_priority):
        for options in ({}, {"selector": {}}):
            with pytest.raises(distq.InputError):
                call(shop.client, **options)


def test_pruning_removes_only_what_that_name_stored_and_a_dry_run_nothing(client):
    def apply(*names, **options):
        results = distq.apply(client, [distq.throttle(n, count=1) for n in names], **options)
        return {key.rpartition("/")[2]: result for key, result in results.items()}

    apply("kept", "dropped", "moved", prune="shop"), apply("moved", prune="other"), apply("loose")
    expected = {"kept": "unchanged", "new": "created", "dropped": "deleted"}
    assert apply("kept", "new", prune="shop", dry_run=True) == expected
    assert apply("kept", "new", prune="shop") == expected
    with pytest.raises(distq.InputError, match="would delete all of 'shop'"):
        apply(prune="shop", settings=distq.Settings())
    assert apply(prune="shop", allow_empty=True) == {"kept": "deleted", "new": "deleted"}
    assert [key[17:] for key in distq.status(client).to_dict()["throttles"]] == ["loose", "moved"]
    for name in (True, "--dry-run"):
        with pytest.raises(distq.InputError, match="prune must be a name"):
            apply("a", prune=name)


def test_a_producer_warns_once_that_its_work_needs_a_worker(shop, caplog, request):
    queue = distq.Queue("p", shop.client, partition=request.node.name)
    queue.enqueue("os.getpid")
    assert "needs `distq worker`" not in caplog.text
    for job_id in "ab":
        queue.enqueue("os.getpid", job_id=job_id, meta={"distq": {"debounce": 1}})
    assert caplog.text.count("needs `distq worker`") == 1
