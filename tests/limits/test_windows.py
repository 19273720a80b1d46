"""Limits that recur by the clocks of a time zone."""

import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

import distq
from distq.manifests.parsing import parse_objects
from tests.builders import pod, threshold

NIGHTS = {"days": "Mon-Fri", "from": "22:00", "to": "06:00", "timeZone": "Europe/Berlin"}
DAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
HOUR = 3600


def limits_at(time, *windows, overrides=(), **options):
    throttle = distq.throttle("t", windows=windows, **options)
    throttle["spec"]["temporaryThresholdOverrides"] = list(overrides)
    (manifest,) = parse_objects([throttle]).values()
    now = int(1000 * datetime.fromisoformat(time).timestamp())
    step = manifest.resource.schedule(now - 1000 * 50 * HOUR).at(now)
    limits = step.limits | {rate.resource: rate.most for rate in step.rates}
    return {name: amount // 1000 for name, amount in limits.items()}


@pytest.mark.parametrize(
    ("time", "count"),
    [
        ("2026-01-05T05:00+01:00", 4),  # Monday's morning is the end of Sunday's night.
        ("2026-01-05T21:59:59.999+01:00", 4),
        ("2026-01-05T22:00+01:00", 8),
        ("2026-01-10T05:59:59.999+01:00", 8),
        ("2026-01-10T06:00+01:00", 4),
        ("2026-01-10T23:00+01:00", 4),
        ("2026-07-06T22:00+02:00", 8),
    ],
)
def test_days_are_those_on_which_it_begins(time, count):
    assert limits_at(time, NIGHTS | {"count": 8}, count=4) == {"pods": count}


def test_it_replaces_only_what_it_names_and_the_first_to_name_a_limit_wins():
    windows = {"requests": {"cpu": 8}}, {"requests": {"cpu": 9, "memory": 7}, "rate": "6/m"}
    base = {"count": 1, "requests": {"cpu": 2}, "rate": "3/m"}
    time = "2026-01-01T12:00Z"
    assert limits_at(time, *windows, **base) == {"pods": 1, "cpu": 8, "memory": 7, "@rate": 6}
    override = {"begin": "2026-01-01T11:00:00Z", "threshold": threshold(pods=5)}
    assert limits_at(time, *windows, overrides=[override], **base) == {"pods": 5, "@rate": 6}


@pytest.mark.parametrize(
    ("zone", "change"),
    [
        ("Europe/Berlin", "2026-03-29"),
        ("Europe/Berlin", "2026-10-25"),
        ("America/Santiago", "2026-04-05"),  # At midnight.
        ("America/Santiago", "2026-09-06"),
        ("Australia/Lord_Howe", "2026-10-04"),  # By half an hour.
        ("Pacific/Apia", "2011-12-30"),  # A whole day was skipped.
    ],
)
def test_it_follows_the_clocks_when_they_change(zone, change):
    chance = random.Random(change)
    first = datetime.fromisoformat(change).replace(tzinfo=UTC) - timedelta(days=2)
    times = [first + timedelta(minutes=15 * n) for n in range(4 * 96)]
    for _ in range(40):
        start, end = (15 * chance.choice([*range(14), *range(88, 96), 48]) for _ in range(2))
        days = chance.sample(range(7), 4)
        window = {"days": [DAYS[day] for day in days], "timeZone": zone, "count": 1}
        window |= {"from": f"{start // 60}:{start % 60:02}", "to": f"{end // 60}:{end % 60:02}"}
        (manifest,) = parse_objects([distq.throttle("t", windows=[window])]).values()
        schedule = manifest.resource.schedule(int(1000 * first.timestamp()))
        for time in times:
            local = time.astimezone(ZoneInfo(zone))
            minute, today = 60 * local.hour + local.minute, local.weekday() in days
            if start < end:
                is_open = today and start <= minute < end
            else:
                is_open = (
                    today if minute >= start else minute < end and (local.weekday() - 1) % 7 in days
                )
            assert bool(schedule.at(int(1000 * time.timestamp())).limits) == is_open, (
                window,
                local,
            )


def test_waiters_start_when_it_opens_and_nothing_is_evicted_when_it_closes(scheduler):
    scheduler.apply(distq.throttle("t", count=1, windows=[NIGHTS | {"count": 3}]))
    scheduler.advance(12 * HOUR)  # Thursday, at 13:00 in Berlin.
    scheduler.apply(*(pod(f"p{n}") for n in range(5)))
    scheduler.advance(9 * HOUR - 0.001)
    assert scheduler.named("scheduled") == {"p0"}
    scheduler.advance(0.001)
    assert scheduler.named("scheduled") == {"p0", "p1", "p2"}
    scheduler.advance(8 * HOUR)
    scheduler.delete("Pod/default/p0")
    assert scheduler.named("scheduled") == {"p1", "p2"}


@pytest.mark.parametrize("weeks", [0, 1, 52])
@pytest.mark.parametrize(("hour", "admitted"), [(12, 2), (18, 4), (22, 1)])
def test_it_applies_on_time_with_no_leader_at_all(scheduler, weeks, hour, admitted):
    windows = {"from": "17:00", "to": "19:00", "count": 4}, NIGHTS | {"count": 1}
    scheduler.apply(distq.throttle("t", count=2, per="customer", windows=windows))
    scheduler.clock.advance((weeks * 168 + hour) * HOUR)
    scheduler.store(*(pod(f"p{n}", labels={"customer": "a"}) for n in range(5)))
    while scheduler.worker.step():
        pass
    assert len(scheduler.named("scheduled")) == admitted


def test_what_only_a_window_can_hold_is_told_when(scheduler):
    noon = {"days": "Sun", "from": "12:00", "to": "13:00", "requests": {"cpu": 8}}
    scheduler.apply(distq.throttle("t", requests={"cpu": 4}, windows=[noon]), pod("big", 8))
    assert "cannot fit before 2026-01-04T12:00:00Z" in scheduler["big"]["message"]
    scheduler.advance(600)
    scheduler.apply(pod("small", 1))
    scheduler.delete("Pod/default/small")
    scheduler.advance(84 * HOUR - 600)
    assert scheduler.named("scheduled") == {"big"}


def test_a_permit_keeps_them_going_with_no_worker(client, clock):
    hours = [{"from": f"{hour:02}:00", "to": f"{hour:02}:30", "count": 1} for hour in range(24)]
    clock.advance(3600 - clock.now() % 3600 + 60)
    with distq.testing.using(clock):
        distq.apply(client, [distq.throttle("half", count=0, windows=hours)])
        clock.advance(30 * 86400)
        with distq.permit(client, timeout=0):
            clock.advance(1800)
        with pytest.raises(distq.Throttled), distq.permit(client, timeout=0):
            pass
