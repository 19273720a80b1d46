import pytest

import distq
from tests.builders import pod
from tests.permits.driving import Process


def test_paused_work_keeps_its_place_and_says_since_when(shop):
    scheduler = shop.scheduler
    shop.apply(distq.throttle("all", count=2))
    shop.enqueue("a1", "a2", "a3", "b1", "b2")
    scheduler.start_jobs("a1")
    assert distq.pause(shop.client, {"customer": "a"})
    scheduler.advance(5)
    assert not distq.pause(shop.client, "customer=a")
    shop.enqueue("a4")
    assert shop.queued == ["b1"]
    said = "work with customer=a has been paused since 2026-01-01T00:00:00Z"
    explained = distq.explain(shop.client, "Job/a2").to_dict()
    for each in (scheduler["a2"], scheduler["a4"], explained):
        assert (each["reason"], each["message"]) == ("Paused", said)
    assert explained["waiting"]["wakesOn"] == "it is resumed"
    assert distq.resume(shop.client, "customer in (a)") and not distq.resume(
        shop.client, "customer=a"
    )
    assert shop.run(9) == ["b1", "a2", "a3", "b2", "a4"]


def test_it_holds_pods_permits_shares_and_jobs_that_fall_due_in_any_namespace(shop):
    scheduler, labels = shop.scheduler, {"customer": "a"}
    shop.apply(distq.share("s", guaranteed={"cpu": 1}))
    shop.enqueue("a-later", debounce=1), shop.enqueue("a-other", namespace="other")
    distq.pause(shop.client, labels)
    shop.enqueue("a-shared", share="s")
    scheduler.apply(pod("pod", labels=labels))
    (process := Process(scheduler)).take("permit", labels=labels)
    assert process.take(labels=labels, wait=False)["obstacle"] == {"why": "paused"}
    scheduler.advance(1)
    assert {each["reason"] for each in scheduler.report()["workloads"].values()} == {"Paused"}
    distq.resume(shop.client, labels)
    scheduler.settle()
    assert len(scheduler.named("scheduled")) == 5


def test_a_pause_is_no_throttle_where_one_is_required_and_is_not_pruned(shop):
    distq.apply(
        shop.client,
        [distq.throttle("t", selector="x")],
        settings=distq.Settings(require_throttle=True),
        prune="app",
    )
    distq.pause(shop.client, "customer=a")
    with pytest.raises(distq.InputError, match="no throttle selects"):
        shop.enqueue("a1")
    distq.apply(shop.client, [], prune="app", allow_empty=True)
    assert distq.resume(shop.client, "customer=a")


@pytest.mark.parametrize("selector", [None, {}, " ", "a==b==c", "custmer=a"])
def test_a_selector_that_would_pause_all_or_nothing_is_refused(shop, selector):
    shop.apply(distq.throttle("each", per="customer", count=1))
    with pytest.raises(distq.InputError):
        distq.pause(shop.client, selector)
