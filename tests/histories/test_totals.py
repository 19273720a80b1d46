"""Totals by tenant and day are exact, bounded, and safe in a spreadsheet."""

import csv
import io
import random
from collections import Counter
from datetime import timedelta

import pytest

import distq
from distq.histories.spreadsheet import as_text
from distq.visibility.totals import ActivityQuery, Period, activity, usage_csv

DAY = 86400


def spend(client, customer, **labels):
    with distq.permit(client, {"customer": customer, **labels}, {"tokens": 2}):
        pass


def counts(client, *arguments, **options):
    return {
        value: row["count"] for value, row in distq.usage(client, *arguments, **options).items()
    }


def test_a_tenants_totals_add_up_its_tasks(shop, clock):
    shop.apply(distq.throttle("each", per="customer", count=1))
    shop.enqueue("a1", "a2", "a3", "b1", requests={"gpu": 2})
    clock.advance(10)
    shop.end("a1")
    clock.advance(5)
    distq.delete(shop.client, ["Job/default/a3"])
    shop.end("a2", "failed")
    assert distq.usage(shop.client) == {
        "a": {
            "count": 3,
            "failed": 1,
            "canceled": 1,
            "ranSeconds": 15,
            "waitedSeconds": 25,
            "resources": {"gpu": 4},
            "resourceSeconds": {"gpu": 30},
        }
    }


def test_a_period_that_ends_before_it_begins_is_refused(real):
    assert distq.usage(real, since="2027-01-31T09:00Z", until="2027-01-31") == {}
    with pytest.raises(distq.InputError, match="later day"):
        distq.usage(real, since="2027-02-01", until="2027-01-31")


def test_each_day_is_counted_once_for_13_months(shop, clock):
    chance, days = random.Random(1), []
    for _ in range(6):
        days.append(Counter(chance.choices("abc", k=4)))
        for customer in days[-1].elements():
            spend(shop.client, customer)
        clock.advance(DAY)
    assert counts(shop.client) == sum(days, Counter())
    assert (
        counts(shop.client, since=timedelta(days=3), until=timedelta(days=2)) == days[3] + days[4]
    )
    month = activity(shop.scheduler.space, ActivityQuery(period="month", label="customer=a"))
    assert [step.count for step in month.steps[-8:]] == [0, *(day["a"] for day in days), 0]
    clock.advance((396 - 5) * DAY)
    spend(shop.client, "z")
    assert counts(shop.client) == sum(days[1:], Counter("z"))


def test_the_last_day_is_charted_by_the_hour(shop, clock):
    for count, hours in ((5, 22), (2, 2), (1, 0)):
        for _ in range(count):
            spend(shop.client, "a")
        clock.advance(3600 * hours)
    day = activity(shop.scheduler.space, ActivityQuery())
    assert ([step.count for step in day.steps], day.total.count) == ([0] * 21 + [2, 0, 1], 3)


def test_a_read_while_a_day_is_being_closed_counts_nothing_twice(real, clock):
    with distq.testing.using(clock):
        distq.apply(real, [distq.throttle("each", per="customer", rate="9/s")])
        for customer in range(2500):
            spend(real, customer)
        clock.advance(DAY)
        send, pages = distq.redis.keyspace.Keyspace.send, []

        def with_an_end_between(space, request, **options):
            pages.append(request)
            if len(pages) == 2:
                spend(real, "new")
            return send(space, request, **options)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(distq.redis.keyspace.Keyspace, "send", with_an_end_between)
            assert counts(real) == dict.fromkeys([*map(str, range(2500)), "new"], 1)


def test_a_label_that_no_limit_uses_cannot_crowd_the_tenants_out(real):
    distq.apply(real, [distq.throttle("each", per="customer", count=1)])
    for n in range(210):
        spend(real, n, request=n)
    assert len(counts(real)) == 210
    assert counts(real, "request") == dict.fromkeys(map(str, range(200)), 1) | {None: 10}


def test_days_that_are_dropped_for_their_size_are_not_missed_in_silence(real, clock, caplog):
    with distq.testing.using(clock):
        distq.apply(real, [], settings=distq.Settings(usage_megabytes=1))
        for day in "abc":
            spend(real, day * 400_000)
            clock.advance(DAY)
        spend(real, "d")
        assert [value[0] for value in sorted(counts(real, since=timedelta(days=2)))] == [*"bcd"]
        assert not caplog.text
        assert len(counts(real)) == 3
    assert "usage_megabytes" in caplog.text


def test_a_damaged_row_stops_no_task_from_ending(shop):
    spend(shop.client, "a")
    totals = shop.scheduler.space.key("totals")
    (row,) = (field for field in shop.client.hkeys(totals) if field.endswith(b"\xffa"))
    shop.client.hset(totals, row, "{")
    spend(shop.client, "a")
    assert (counts(shop.client), len(distq.history(shop.client))) == ({"a": 1}, 2)


def test_csv_keeps_text_as_text(shop):
    for customer in ("=1+1", 'a,"b"\n客户', 42):
        spend(shop.client, customer)
    header, *rows = csv.reader(io.StringIO(usage_csv(shop.scheduler.space, Period()), newline=""))
    assert (header[:3], header[-1]) == (["day", "customer", "count"], "tokens")
    assert [(row[1], row[-1]) for row in rows] == [
        ("42", "2"),
        ("'=1+1", "2"),
        ('a,"b"\n客户', "2"),
    ]


def test_whatever_a_spreadsheet_would_change_is_marked():
    changed = ["+1", "-a", "@x", " =x", "\t1", "'a", "007", "1e5", "1.10", "3/4", "1" * 16]
    assert list(map(as_text, changed)) == [f"'{text}" for text in changed]
    assert list(map(as_text, same := ["0", "42", "acme", "3m", "a=b"])) == same
