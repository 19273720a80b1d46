"""A forecast is held against when the job really starts."""

from datetime import UTC, datetime
from unittest import mock

import pytest

import distq
from distq.bridges.registry import open_partition
from distq.forecasts import future, present, reading
from tests import builders as b
from tests.forecasts.driving import Works

EACH = distq.throttle("each", per="customer", count=1)


def assert_comes_true(works, *ids, within=0.1):
    now, expected = works.clock.now(), {job_id: works.expected(job_id) for job_id in ids}
    works.run(until=lambda: set(ids) <= set(works.started))
    for job_id, waiting in expected.items():
        wait = works.started[job_id] - now
        assert waiting["startsInSeconds"] == pytest.approx(wait, rel=within, abs=1), job_id
        assert waiting["startsInRange"][0] <= wait <= waiting["startsInRange"][1] + 1


def experienced(shop, workers, **lengths):
    works = Works(shop, workers)
    for customer, length in lengths.items():
        works.enqueue(customer, *[length] * 8)
    works.run()
    return works


def test_it_follows_limits_turns_weights_and_priorities(shop):
    limits = distq.throttle("each", per="customer", count=2)
    shop.apply(limits, distq.tenant("customer", "a", weight=3), fair_by="customer")
    works = experienced(shop, 3, a=2, b=3)
    a, b = works.enqueue("a", *[2] * 14), works.enqueue("b", *[3] * 10)
    (urgent,) = works.enqueue("b", 3, priority=5)
    assert_comes_true(works, a[8], a[-1], b[4], b[-1], urgent)


def test_a_rate_counts_what_it_has_spent_and_a_window_when_it_opens(shop, clock):
    opens = datetime.fromtimestamp(clock.now() + 180, UTC).strftime("%H:%M")
    closes = datetime.fromtimestamp(clock.now() + 7200, UTC).strftime("%H:%M")
    window = {"from": opens, "to": closes, "count": 1}
    shop.apply(
        distq.throttle("api", selector="customer=a", rate="2/20s"),
        distq.throttle("night", selector="customer=b", count=0, windows=[window]),
    )
    works = Works(shop, 4)
    a = works.enqueue("a", *[1] * 9)
    works.run(until=lambda: len(works.started) > 3)
    assert_comes_true(works, a[4], a[-1], *works.enqueue("b", 1))


def test_an_ordered_tenants_first_job_is_not_behind_the_others(shop):
    shop.apply(distq.throttle("one", per="customer", ordered=True))
    works = experienced(shop, 1, a=2)
    works.enqueue("b", 2)
    assert_comes_true(works, *works.enqueue("a", 2, 2, 2, 2))


def test_a_far_window_is_found_while_other_work_keeps_coming(shop, clock):
    opens = datetime.fromtimestamp(clock.now() + 36_000, UTC)
    window = {"from": opens.strftime("%H:00"), "to": opens.strftime("%H:59"), "count": 1}
    shop.apply(distq.throttle("night", selector="customer=b", count=0, windows=[window]))
    works = Works(shop, 2)
    for _ in range(20):
        works.enqueue("u", 0.5)
        works.run()
    wait = opens.replace(minute=0, second=0).timestamp() - clock.now()
    assert works.expected(*works.enqueue("b", 1))["startsInSeconds"] == pytest.approx(wait, abs=20)


def test_a_tenants_backlog_has_an_expected_end(shop, clock):
    shop.apply(EACH)
    works = experienced(shop, 2, a=2)
    works.enqueue("a", *[2] * 10)
    began, expected = clock.now(), distq.forecast(shop.client, {"customer": "a"})
    works.run()
    assert (expected["waiting"], expected["noForecast"]) == (9, None)
    assert expected["endsInSeconds"] == pytest.approx(clock.now() - began, abs=0.5)
    assert "none of it waits" in distq.forecast(shop.client, "customer=a")["noForecast"]


def test_a_long_backlog_goes_in_batches_and_comes_to_the_same(shop, monkeypatch):
    shop.apply(distq.throttle("each", per="customer", count=2), fair_by="customer")
    works = experienced(shop, 3, a=1, b=1, c=1)
    for customer, count in {"a": 400, "b": 100, "c": 3}.items():
        queue = distq.Queue("p", shop.client, labels={"customer": customer})
        queue.enqueue_many(
            [queue.prepare_data(print, job_id=f"{customer}-{n}") for n in range(count)]
        )
    ids = "a-399", "a-150", "b-99", "c-2"
    exact = [works.expected(job_id)["startsInSeconds"] for job_id in ids]
    assert exact[0] == pytest.approx(103 / 1.5 + 297 / 2, rel=0.05)
    for module in (future, distq.forecasts.forecast):
        monkeypatch.setattr(module, "MOST_STEPS", 200)
    batched = [works.expected(job_id)["startsInSeconds"] for job_id in ids]
    assert batched == pytest.approx(exact, rel=0.1, abs=3)


def test_a_few_lines_stand_for_very_many(shop, monkeypatch):
    shop.apply(EACH, fair_by="customer")
    works = experienced(shop, 3, a=1)
    jobs = [
        shop.queue.prepare_data(
            print, job_id=f"{c}-{n}", meta={"distq": {"labels": {"customer": c}}}
        )
        for c in range(90)
        for n in range(3)
    ]
    shop.queue.enqueue_many(jobs)
    monkeypatch.setattr(present, "_LINES_KEPT", 2)
    monkeypatch.setattr(present, "_STAND_INS", 22)
    expected = [works.expected(job_id)["startsInSeconds"] for job_id in ("89-0", "45-1", "10-2")]
    assert expected == pytest.approx([89 / 3, (90 + 45) / 3, (180 + 10) / 3], rel=0.1)


def test_work_that_keeps_arriving_ahead_of_it_counts(shop, clock):
    shop.apply(distq.throttle("all", count=1))
    works = Works(shop, 2)
    for _ in range(20):
        works.enqueue("u", 1, priority=1)
        works.run()
        clock.advance(1)
    last = works.enqueue("a", *[1] * 21)[-1]
    assert works.expected(last)["startsInSeconds"] == pytest.approx(40, rel=0.1)


def test_a_job_in_a_share_goes_by_the_pace_of_its_line(shop, clock):
    shop.apply(distq.share("team", guaranteed={"cpu": 1}))
    ids = [f"a{n}" for n in range(12)]
    shop.enqueue(*ids, share="team", requests={"cpu": 1})
    for _ in range(7):
        shop.scheduler.settle()
        clock.advance(10)
        shop.run(1)
    shop.scheduler.settle()
    waiting = distq.explain(shop.client, "Job/default/a11").to_dict()["waiting"]
    assert waiting["startsInRange"][0] < 40 < waiting["startsInRange"][1]
    assert waiting["startsInSeconds"] == pytest.approx(40, rel=0.2)


def test_it_says_why_it_cannot_tell(shop):
    def why(key):
        waiting = distq.explain(shop.client, key).to_dict()["waiting"]
        assert waiting["startsInSeconds"] is None
        return waiting["noForecast"]

    shop.apply(EACH, distq.throttle("never", selector="customer=n", count=0))
    shop.enqueue("z1", "z2")
    assert why("Job/default/z2") == "no worker serves the queue p"
    works = Works(shop, 3)
    shop.scheduler.advance(1)
    shop.enqueue("a1", "a2", "n1")
    assert why("Job/default/a2").startswith("too little work like it")
    assert why("Job/default/n1").startswith("it does not start within 60 days")
    distq.pause(works.client, "customer=a")
    assert why("Job/default/a2") == "it is paused"
    shop.scheduler.apply(b.throttle(pods=0), b.pod("waits"))
    assert "only jobs" in why("Pod/default/waits")


def test_too_many_lines_are_refused_from_the_first_page(real, monkeypatch):
    distq.apply(real, [distq.pool("p"), distq.throttle("each", per="customer", count=0)])
    distq.submit_many(real, [{"labels": {"customer": n}} for n in range(1500)], func=print)
    space = mock.Mock(wraps=open_partition(real, "default"))
    monkeypatch.setattr(reading, "MOST_LINES", 3000)
    assert len(reading.read_lines(space, None)[0]) == 1500
    monkeypatch.setattr(reading, "MOST_LINES", 750)
    space.reset_mock()
    with pytest.raises(reading.NoForecast, match="over 750 lines"):
        reading.read_lines(space, None)
    assert space.send.call_count == 1
