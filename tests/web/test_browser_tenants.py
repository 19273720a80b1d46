"""The list of tenants, and one tenant's page."""

import re
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

from playwright.sync_api import expect

import distq
from tests.bridges.rq.stepping import idle_worker
from tests.support import SteppedScheduler
from tests.web import scenes
from tests.web.pages import act, ask_again, link, region, row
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


def test_a_job_and_a_backlog_have_a_forecast_once_like_work_has_ended(real, visit):
    clock = distq.ManualClock(datetime.now(UTC) - timedelta(minutes=40, seconds=10))
    scheduler = SteppedScheduler(real, clock)
    scheduler.apply(distq.pool("p"), distq.throttle("each", per="customer", count=1))
    listener = idle_worker(scheduler, "p", "w")
    jobs = [scheduler.submit(job_id=f"j{n}", labels={"customer": ODD}) for n in range(8)]
    page = visit("workloads/Job/default/j7")
    expect(region(page, "Why")).to_contain_text("There is no forecast, as too little")
    for job in jobs[:4]:
        clock.advance(600)
        scheduler.end_jobs(job)
    scheduler.start_jobs("j4")
    ask_again(page)
    # Three jobs of ten minutes are ahead of it, and the first has just begun.
    expect(region(page, "Why")).to_contain_text(re.compile(r"start in 2[7-9] min.*, at about"))
    expect(region(page, "Why")).to_contain_text(re.compile(r"range is 2\d min.* to 3\d min"))
    page.goto(f"/tenants/{quote(f'customer={ODD}', safe='')}")
    expect(region(page, "Its work now")).to_contain_text(re.compile("have ended in 3[7-9] min"))
    act(page, "Pause")
    expect(region(page, "Its work now")).to_contain_text("There is no forecast, as it is paused.")
    listener.close()
