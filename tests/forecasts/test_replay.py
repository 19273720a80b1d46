"""A replay gives the waits that real admission gives."""

import random

import pytest
from click.testing import CliRunner

import distq
from distq.cli import main
from distq.testing import using
from tests.forecasts.driving import Works

LIMITS = [
    distq.throttle("each", per="customer", count=2),
    distq.throttle("api", selector="customer=c", rate="2/10s"),
    distq.tenant("customer", "b", weight=2),
]


def a_morning(shop, works, *limits):
    shop.apply(*LIMITS, *limits, fair_by="customer")
    chance = random.Random(3)
    for customer in "abca":
        works.enqueue(customer, *(chance.randrange(500, 5000) / 1000 for _ in range(7)))
        works.run_for(3)
    works.run()


def means(found, column):
    return {value: row[column]["meanSeconds"] for value, row in found["tenants"].items()}


def test_it_gives_the_real_waits_and_those_that_a_change_then_really_brings(shop, clock):
    a_morning(shop, works := Works(shop, 3, tick=0.2))
    more = distq.tenant("customer", "a", count=3, weight=4)
    before = distq.replay(shop.client, [more])
    assert means(before, "present") == pytest.approx(means(before, "real"), rel=0.03)
    assert means(before, "proposed")["a"] < 0.8 * means(before, "real")["a"]
    assert distq.apply(shop.client, [more], dry_run=True) == {"Tenant/customer/a": "created"}
    clock.advance(60)
    since = clock.now()
    a_morning(shop, works, more)
    after = distq.replay(shop.client, since=since)
    assert means(before, "proposed") == pytest.approx(means(after, "real"), rel=0.03)


def test_workers_can_be_added_and_limits_removed_or_closed(shop):
    a_morning(shop, Works(shop, 3))
    without = ["Throttle/default/each", "Throttle/default/api"]
    free = distq.replay(shop.client, without=without, workers={"p": 50})
    assert free["all"]["proposed"] == {"meanSeconds": 0, "p95Seconds": 0, "never": 0}
    closed = distq.replay(shop.client, [distq.tenant("customer", "b", count=0)])
    assert closed["tenants"]["b"]["proposed"]["never"] == 7
    for bad, why in (
        ({"objects": [distq.share("s", guaranteed={"cpu": 1})]}, "cannot be replayed"),
        ({"objects": [distq.throttle("t", per="custmer", count=1)]}, "custmer"),
        ({"by": ""}, "key of a label"),
        ({"without": "Throttle/default/absent"}, "not a limit"),
        ({"workers": {"q": 2}}, "no recorded work ran on 'q'"),
        ({"without": ["Throttle/default/absent"]}, "not a limit"),
    ):
        with pytest.raises(distq.InputError, match=why):
            distq.replay(shop.client, **bad)


def test_a_tenant_that_no_record_has_gets_a_warning(real, caplog):
    distq.apply(real, [distq.throttle("each", per="customer", count=1)])
    with distq.permit(real, {"customer": "acme"}):
        pass
    distq.replay(real, [distq.tenant("customer", name, count=2) for name in ("acme", "amce")])
    assert [text.split()[0] for text in caplog.messages] == ["Tenant/customer/amce"]


def test_the_tables_keep_long_times_and_an_empty_value_apart(real, url, clock):
    with using(clock):
        distq.apply(real, [distq.throttle("all", count=1)])
        with distq.permit(real, {"customer": ""}, lease=86400):
            clock.advance(2.9 * 3600)
        usage, replay = (CliRunner().invoke(main, [c, "--redis", url]) for c in ("usage", "replay"))
    assert "2.9h" in usage.output
    assert "(all)" in replay.output
    assert "(none)" not in replay.output


def test_the_commands_show_the_past_and_the_future(real, url, tmp_path):
    def run(*arguments):
        result = CliRunner().invoke(main, [*arguments, "--redis", url])
        assert result.exit_code == 0, result.output
        return result.output

    assert "nothing to replay" in run("replay")
    distq.apply(real, [distq.throttle("each", per="customer", count=1)])
    with distq.permit(real, {"customer": "=a\x1b[2J"}, {"tokens": 5}):
        pass
    (tmp_path / "none.yaml").write_text(
        "{apiVersion: distq/v1, kind: Tenant, spec: {count: 0},"
        " metadata: {namespace: customer, name: '%3Da%1B%5B2J'}}"
    )
    shown = run("replay", str(tmp_path / "none.yaml")), run("history"), run("usage")
    assert all("=a\\x1b[2J" in text for text in shown)
    assert "1 never start" in shown[0]
    assert "\"'=a" in run("usage", "-o", "csv")
    assert "There is no forecast" in run("forecast", "customer=b")
