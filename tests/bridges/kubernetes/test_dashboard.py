"""A live hub's warnings, in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.builders import binding, karmada_cluster
from tests.web.conftest import browse, chromium, serve  # noqa: F401

browser = pytest.fixture(chromium, name="browser")


def test_the_overview_has_a_hubs_warning_for_as_long_as_it_holds(live, serve, browse):  # noqa: F811
    live.create(karmada_cluster("x"), stranded := binding("b", 1, schedulerName="distq"))
    live.start("--karmada-scheduler=another")
    problems = browse(serve(live.client).url).get_by_label("What is wrong")
    expect(problems).to_contain_text("Some bindings name the scheduler distq, and nobody schedules")
    expect(problems).not_to_contain_text("Nothing is wrong.")
    live.delete(stranded)
    expect(problems).to_have_text("Nothing is wrong.")
