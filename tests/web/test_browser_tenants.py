"""The list of tenants, and one tenant's page."""

from playwright.sync_api import expect

import distq
from tests.web import scenes
from tests.web.pages import act, link, region, row
from tests.web.scenes import ODD


def test_a_tenant_is_found_paused_and_resumed(stepped, visit):
    scenes.hold_jobs(stepped)
    plans = (distq.tenant("customer", f"c{n:02}", count=20, rate="5/s") for n in range(60))
    stepped.apply(*plans)
    page = visit("tenants")
    names = page.locator("tbody a.key")
    expect(row(page, ODD).get_by_role("img", name="count: 100% used")).to_be_visible()
    expect(row(page, "c07")).to_contain_text("Its own: 20 at once, 5/s starts")
    link(page, "Next page").click()
    expect(names).to_have_count(12)
    page.get_by_label("Search").fill("nobody")
    expect(link(page, "customer=nobody")).to_be_visible()
    page.get_by_label("Search").fill("OTH")
    expect(names).to_have_text(["other"])
    page.get_by_label("Search").fill("")
    link(page, ODD).click()
    page.reload()
    expect(region(page, "Its work now")).to_contain_text("Waiting1Running1")
    expect(region(page, "Its work now")).to_contain_text("Job/default/held has waited longest")
    expect(region(page, "Its limits")).to_contain_text("A rate of 60/m")

    act(page, "Pause")
    stepped.apply(distq.pool("p", slots=9), distq.tenant("customer", ODD, count=9))
    assert stepped.named("scheduled") == {"next"}  # No RQ worker had started the other yet.
    link(page, "← Tenants").click()
    link(page, "Paused").click()
    expect(names).to_have_text([ODD])
    link(page, ODD).click()
    act(page, "Resume")
    stepped.settle()
    assert stepped.named("scheduled") == {"runs", "next", "held"}
    expect(page.get_by_role("button", name="Pause")).to_be_visible()
