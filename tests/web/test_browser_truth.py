"""What the pages state is so, in Chromium."""

import re
import subprocess

from playwright.sync_api import expect
from rq import Worker

import distq
from distq.queue.admin import Admin
from tests import builders as b
from tests.support import ROOT
from tests.web import scenes
from tests.web.pages import ask_again, link, region, row


def problem(page, text):
    return page.get_by_label("What is wrong").get_by_role("listitem").filter(has_text=text)


def keys(page):
    return page.locator("tbody a.key")


def test_the_readmes_jobs_have_no_worker_and_one_figure_says_how_many_wait(stepped, real, visit):
    scenes.as_in_the_readme(stepped)
    page = visit()
    expect(link(page, "48 Waiting in all")).to_be_visible()
    expect(region(page, "Why they wait").get_by_role("link")).to_have_text(["48 held by a limit"])
    expect(page.get_by_text(re.compile("^(In line|Parked)"))).to_have_count(0)
    line = problem(page, "No worker listens on the queue exports, which has 3 jobs.")
    line.get_by_role("link").click()
    expect(keys(page)).to_have_text([f"Job/default/{name}" for name in ("j0", "j1", "j50")])
    keys(page).first.click()
    expect(page.get_by_text("No worker listens on the queue exports")).to_be_visible()

    page.goto("/")
    expect(line).to_be_visible()
    (worker := Worker(["exports"], connection=real)).register_birth()
    with real.pubsub() as commands:
        commands.subscribe(worker.pubsub_channel_name)
        ask_again(page)
        expect(line).to_be_hidden()
    link(page, "48 Waiting in all").click()
    expect(keys(page)).to_have_count(48)


def test_the_demo_has_a_line_and_a_link_for_each_of_its_faults(spawn, browse):
    options = {"cwd": ROOT, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    demo = spawn("scripts/busy_demo.py", "--port=0", **options)
    found = (re.search(r"http://[\d.:]+", line) for line in demo.stderr)
    page = browse(next(filter(None, found))[0])
    for text, shown in {
        "can never start": "it can never fit",
        "dead in thumbnails": "not a kind of picture",
        "failed in the last 24 hours": "has no column 'total'",
    }.items():
        problem(page, text).get_by_role("link").click(timeout=60_000)
        expect(row(page, shown).first).to_be_visible()
        page.go_back()
    expect(problem(page, "dead in thumbnails")).to_be_visible()
    expect(problem(page, re.compile("Nothing is wrong|No worker listens"))).to_have_count(0)


def test_a_job_stands_in_line_only_with_those_that_want_its_pool(stepped, visit):
    scenes.two_pools(stepped)
    page = visit("workloads/Job/default/b1")
    expect(region(page, "Its place in line")).to_contain_text("1 of 1In the line for Pool/b.")
    link(page, "Pools and clusters").click()
    for pool, count in {"Pool/a": "101", "Pool/b": "1"}.items():
        expect(row(page, pool).locator("[data-title='Waiting for it']")).to_have_text(count)


def test_pools_with_room_are_not_blamed_for_a_limit_or_a_pause(stepped, visit):
    stepped.apply(distq.pool("exports", slots=100))
    scenes.as_in_the_readme(stepped)
    page = visit("clusters")
    expect(page.locator(".notice")).to_have_text("Of all workloads: 48 held by a limit.")
    expect(row(page, "Pool/exports").locator("[data-title='Waiting for it']")).to_have_text("0")

    Admin(stepped.space).set_paused(True)
    stepped.queue("exports").enqueue(len, "", job_id="late")
    ask_again(page)
    expect(page.locator(".notice")).to_contain_text("paused")
    expect(page.locator(".notice")).not_to_contain_text("room")
    page.goto("/workloads/Job/default/late")
    expect(region(page, "Why")).to_contain_text("It waits because the partition is paused.")
    expect(region(page, "Why")).to_contain_text("when the partition is resumed")
    expect(region(page, "Who holds the room")).to_have_count(0)


def test_a_limit_owns_up_to_all_its_holders_and_links_to_just_its_own(stepped, visit):
    stepped.apply(distq.throttle("each", per="customer", count=10, selector="kind=export"))
    labels = {"customer": scenes.ODD, "kind": "export"}
    stepped.apply(*(b.pod(f"p{n:02}", labels=labels) for n in range(11)))
    stepped.apply(b.pod("far", namespace="other", labels=labels))
    stepped.apply(b.pod("unselected", labels=labels | {"kind": "import"}))
    page = visit("workloads/Pod/default/p10")
    expect(region(page, "Who holds the room").get_by_role("listitem")).to_have_count(3)
    link(page, "and 7 more").click()
    expect(keys(page)).to_have_text([f"Pod/default/p{n:02}" for n in range(10)])
    page.goto("/limits/Throttle/default/each")
    link(page, f"customer={scenes.ODD}").click()
    expect(keys(page)).to_have_text([f"Pod/default/p{n:02}" for n in range(11)])


def test_the_next_in_turn_follows_each_start(stepped, visit, monkeypatch):
    monkeypatch.setattr("distq.visibility.answers._NEGLIGIBLE", 0)  # As in a large partition,
    monkeypatch.setattr("distq.visibility.answers._REST", 10**9)  # where what is reused lasts long.
    stepped.apply(distq.pool("p", slots=1), settings=distq.Settings(fair_by="customer"))
    stuck = {"customer": "stuck"}
    stepped.apply(b.throttle(match=stuck, pods=1), *(b.pod(n, labels=stuck) for n in "xy"))
    jobs = [stepped.submit(labels={"customer": name}) for name in "abc"]
    page = visit()
    expect(page.get_by_text("Next in turn for Pool/p: b, c")).to_be_visible()
    stepped.end_jobs(jobs[0])
    ask_again(page)
    expect(page.get_by_text("Next in turn for Pool/p: c")).to_be_visible()


def test_a_partial_placement_names_the_label_and_the_taint(stepped, visit):
    stepped.apply(*scenes.short_of_clusters("ocm"))
    expect(region(visit("workloads/Placement/default/w"), "Why")).to_contain_text(
        "It has 1 of the 2 clusters that it asks for. Of 4 candidates, 2 do not match env=prod,"
        " and 1 has the untolerated taint repair=disk:NoSelect."
    )


def test_a_bare_id_finds_its_job_even_once_that_has_ended(stepped, visit):
    scenes.end_jobs(stepped), scenes.hold_jobs(stepped)
    page = visit("workloads/held")
    expect(page.get_by_role("heading", level=1)).to_have_text("Job/default/held")
    page.goto("/workloads?search=bad")
    link(page, "Job/default/bad").click()
    expect(region(page, "Its runs")).to_contain_text("ValueError")


def test_a_control_key_says_what_it_is_for(stepped, visit):
    stepped.apply(b.throttle(pods=1), b.pod("a"), b.pod("b"))
    stepped.remove("Pod/default/a")
    stepped.store(b.pod("c"))
    page = visit("queues/@default")
    expect(row(page, "Line")).to_contain_text("It has a worker offer freed room")
    expect(keys(page)).to_have_text(["Pod/default/c", "Pod/default/b"])  # Only these are links.
