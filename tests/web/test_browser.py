"""Each page and action, in Chromium."""

from datetime import timedelta

from playwright.sync_api import expect
from rq import Worker

import distq
from distq.redis.identity import process_name
from distq.store.throughput import Throughput
from tests import builders as b
from tests.support import ROOT
from tests.web import scenes
from tests.web.pages import PAGES, act, link, region, row
from tests.web.scenes import ODD


def test_each_page_says_how_to_fill_it(visit):
    page = visit()
    expect(page.get_by_role("listitem").first).to_contain_text("No worker is running")
    for path in PAGES:
        page.locator(f"header nav a[href='/{path}']").click()
        expect(page.locator(".empty code").first).to_be_visible()


def test_the_overview_is_live_and_pauses(stepped, visit):
    scenes.hold_jobs(stepped)
    page = visit()
    expect(link(page, "1 held by a limit")).to_be_visible()
    (throughput := Throughput(stepped.space)).add([2000, 4000])  # One job had no wait.
    throughput.send_if_due()
    expect(region(page, "Throughput").get_by_role("img", name="3 scheduled")).to_be_visible()
    expect(region(page, "Waiting time")).to_contain_text("2 s on average")
    act(page, "Pause")
    expect(page.get_by_text("The queue @default is paused")).to_be_visible()
    act(page, "Resume")
    expect(page.get_by_text("The queue @default is paused")).to_be_hidden()
    link(page, "See why").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Job/default/held")


def test_workloads_are_found_and_each_view_has_its_address(stepped, visit):
    scenes.hold_jobs(stepped)
    stepped.apply(*(b.pod(f"p{n:02}", namespace="ml", labels={"n": str(n)}) for n in range(60)))
    page = visit("workloads")
    keys = page.locator("tbody a.key")
    link(page, "Next page").click()
    expect(keys).to_have_count(13)
    page.keyboard.press("/")
    page.keyboard.type("客户")
    expect(keys).to_have_text(["Job/default/held", "Job/default/runs"])
    expect(page.get_by_label("Search")).to_be_focused()
    link(page, "Throttled 1").click()
    page.reload()
    expect(keys).to_have_text(["Job/default/held"])
    link(page, f"customer={ODD}").click()
    expect(keys).to_have_count(2)
    page.get_by_label("Remove the filter").click()
    page.get_by_label("Namespace").select_option("ml")
    page.get_by_role("searchbox", name="Labels").fill("n in (")
    expect(page.get_by_role("alert")).to_contain_text("is not a selector")
    page.get_by_role("searchbox", name="Labels").fill("n in (7)")
    expect(keys).to_have_text(["Pod/ml/p07"])
    page.get_by_label("Kind").select_option("Job")
    expect(page.get_by_text("No workload matches")).to_be_visible()
    page.go_back()
    expect(keys).to_have_text(["Pod/ml/p07"])


def test_a_workload_says_why_it_waits_until_it_no_longer_does(stepped, visit):
    scenes.hold_jobs(stepped)
    page = visit("workloads/Job/default/held")
    expect(region(page, "Why")).to_contain_text(
        f"It waits because Throttle/default/each for customer={ODD} has 1 of 1"
    )
    expect(region(page, "Why")).to_contain_text("It is tried again when room is freed")
    expect(region(page, "Its place in line")).to_contain_text("1 of 1")
    expect(region(page, "Who holds the room")).to_contain_text("Job/default/runs")
    page.goto("/workloads/Job/default/next")
    expect(region(page, "Who holds the room")).to_contain_text("Pool/p")
    stepped.apply(distq.pool("p", slots=2))
    expect(region(page, "Why")).to_contain_text("It is scheduled on p.")
    expect(region(page, "Recent history")).to_contain_text("It was scheduled on p.")


def test_a_placement_shows_its_funnel_and_scores_and_a_member_its_gang(stepped, visit):
    odd = "a&b+<i>c?#é"
    stepped.apply(*distq.load(ROOT / "examples"), *b.gang("g", 2, 3))
    stepped.apply(b.manifest("distq/v1", "Job", odd))
    page = visit("workloads/Placement/shop/web")
    expect(region(page, "Filters")).to_contain_text("Removed oslo")
    expect(region(page, "Scores").get_by_role("img")).to_have_count(3)
    page.goto("/workloads/Pod/default/g0")
    expect(region(page, "Its gang")).to_contain_text("needs 3 to start, and has 2 members")
    page.goto("/workloads?kind=Job")
    link(page, f"Job/default/{odd}").click()
    page.reload()
    expect(region(page, "Why")).to_contain_text("there is no Pool")


def test_limits_pools_and_their_workers(stepped, real, visit):
    scenes.hold_jobs(stepped)
    stepped.apply(*(distq.share(name, guaranteed={"cpu": 1}) for name in "ab"))
    stepped.apply(*(b.pod(f"a{n}", 1, **b.in_share("a")) for n in range(3)))
    page = visit("limits")
    expect(row(page, "ClusterQueue/a")).to_contain_text("1 guaranteed · 1 borrowed · 1 asked for")
    expect(row(page, "Throttle/default/each")).to_contain_text("A rate of 60/m")
    expect(row(page, "Throttle/default/each")).to_contain_text("In the window")
    link(page, "Throttle/default/each").click()
    expect(row(page, ODD).get_by_role("img", name="count: 100% used")).to_be_visible()
    link(page, "Pools and clusters").click()
    expect(row(page, "Pool/p")).to_contain_text("slots1 of 1")
    (worker := Worker(["p"], connection=real)).register_birth()
    (commands := real.pubsub()).subscribe(worker.pubsub_channel_name)
    expect(row(page, "Pool/p")).to_contain_text("1 worker, 0 busy")
    commands.close()


def test_a_selection_gets_another_priority_and_is_cancelled_only_once_confirmed(stepped, visit):
    scenes.hold_jobs(stepped)
    page = visit("workloads")
    page.get_by_label("Select Job/default/next").press("Space")
    page.get_by_role("button", name="Change priority").press("Enter")
    page.get_by_role("spinbutton").fill("-7")
    page.keyboard.press("Enter")
    expect(row(page, "Job/default/next")).to_contain_text("-7")
    page.get_by_label("Select all").check()
    page.get_by_label("Select Job/default/runs").uncheck()
    page.get_by_role("button", name="Cancel").click()
    page.keyboard.press("Enter")  # The focus is on going back.
    stepped.settle()
    assert len(stepped.report()["workloads"]) == 3
    act(page, "Cancel", "Yes, cancel")
    expect(page.get_by_role("status")).to_have_text("Cancelled 2.")
    stepped.settle()
    expect(page.locator("tbody a.key")).to_have_text(["Job/default/runs"])


def test_a_queue_shows_its_leases_and_revives_its_dead(stepped, real, visit):
    queue = scenes.fill_queue(real)
    scenes.kill(stepped, "hangs")
    page = visit("queues")
    link(page, ODD).click()
    page.reload()
    expect(row(region(page, "Leased"), f"leased {ODD}")).to_contain_text(process_name())
    expect(row(page, "also dead")).to_contain_text(f"because {ODD}")
    page.get_by_label(f"Select dead {ODD}").check()
    act(page, "Revive")
    assert list(queue.dead()) == ["also dead"]
    act(page, "Revive all"), act(page, "Pause")
    assert (queue.dead(), queue.pop(timeout=0)) == ({}, None)
    page.goto("/workloads/Pod/default/hangs")
    act(page, "Revive")
    assert stepped.depth == {"ready": 1}


def test_another_partition_shows_its_shadow_differences(real, visit):
    scenes.shadow_a_hub(real)
    page = visit("shadow")
    page.get_by_label("Partition").select_option("shadow")
    expect(row(page, "Placement/default/p")).to_contain_text(
        "the hub has x, and distq would have x, y"
    )
    link(page, "From scratch").click()
    link(page, "Placement/default/p").click()
    expect(region(page, "Why")).to_contain_text("It is scheduled on x, y.")


def test_without_the_flag_nothing_offers_a_change(stepped, visit):
    scenes.hold_jobs(stepped)
    page = visit(allows_changes=False)
    distq.pause(stepped.client, "customer=other")
    paths = "", "workloads", "workloads/Job/default/held", "queues/@default"
    for path in (*paths, "tenants/customer=other", "tenants/customer=idle"):
        page.goto(f"/{path}")
        expect(page.locator(".card").first).to_be_visible()
        expect(page.locator("main button, main [type=checkbox]")).to_have_count(0)


def test_a_job_that_can_never_become_due_leads_to_its_cause(stepped, visit):
    stepped.submit(job_id="part", at=timedelta(days=1))
    stepped.submit(job_id="join", depends_on="part")
    page = visit("workloads?shownAs=deferred")
    expect(row(page, "Job/default/join")).to_contain_text("before the end of part (scheduled)")
    distq.delete(stepped.client, "Job/default/part")
    page.goto("/")
    link(page, "See them").click()
    link(page, "Job/default/join").click()
    expect(region(page, "Why")).to_contain_text("It can never become due, as part was canceled.")
    expect(link(page, "Job/default/part")).to_be_visible()


def test_the_token_is_typed_or_comes_with_the_link(visit):
    token = "a-token-of-some-length"
    page = visit(token=token)
    for typed in ("wrong", token):
        page.get_by_label("Token").fill(typed)
        page.keyboard.press("Enter")
        expect(
            page.get_by_text("No workloads yet" if typed == token else "That is not the token")
        ).to_be_visible()
    page = visit(f"#token={token}", token=token)
    expect(page.get_by_text("No workloads yet")).to_be_visible()
    assert token not in page.url


def test_every_page_fits_a_phone_and_the_theme_is_remembered(stepped, real, visit):
    scenes.hold_jobs(stepped), scenes.end_jobs(stepped), scenes.fill_queue(real)
    page = visit(width=360)
    page.get_by_label("Theme").select_option("dark")
    others = "workloads/Job/default/held", "queues/@default", "tenants/customer=acme"
    for path in [*PAGES, *others, "history/charts", "history/usage"]:
        page.goto(f"/{path}")
        expect(page.locator(".card, .empty").first).to_be_visible()
        assert page.locator("html").evaluate("html => html.scrollWidth") == 360, path
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 18, 24)")
