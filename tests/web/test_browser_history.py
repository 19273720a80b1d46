"""The records of ended tasks, their charts and the usage."""

import csv
from datetime import UTC, datetime, timedelta
from pathlib import Path

import yaml
from playwright.sync_api import expect
from rq.job import Job

import distq
from tests.bridges.rq.stepping import work
from tests.support import SteppedScheduler
from tests.web import scenes
from tests.web.pages import act, link, region, row
from tests.web.scenes import ODD


def fail_unless(path):
    Path(path).read_text()


def fail_in_yaml():
    yaml.safe_load("a: [1, 2\nb: 3")


def fail_as_pydantic_does():
    lines = "1 validation error for Order", "total", "  Input should be a valid integer", "    See"
    raise type("ValidationError", (ValueError,), {})("\n".join(lines))


def fail_in_a_group():
    raise ExceptionGroup("two uploads failed", [OSError("disk full"), KeyError("b")])


def test_a_failure_that_was_requeued_is_marked_and_skipped(stepped, visit, tmp_path):
    queue = stepped.queue("q")
    for name in ("mended", "meanwhile"):
        queue.enqueue(fail_unless, str(tmp_path / "file"), job_id=name)
    work(stepped, "q", 2), scenes.end_jobs(stepped)
    (tmp_path / "file").touch()
    page = visit("jobs")  # The address that older releases gave this page.
    expect(row(page, "Job/default/good")).to_contain_text("finished")
    link(page, "Failed").click()
    page.locator("summary", has_text=f"ValueError: {ODD}").click()
    expect(page.locator("pre:visible")).to_contain_text("Traceback")
    page.get_by_label("Select Job/default/mended").check()
    act(page, "Requeue")
    work(stepped, "q")
    expect(row(page, "Job/default/mended")).to_contain_text("requeued since")
    expect(row(page, "Job/default/mended").get_by_role("checkbox")).to_have_count(0)

    page.get_by_label("Select all").check()
    page.get_by_role("button", name="Requeue").click()
    expect(page.get_by_role("dialog")).to_contain_text("Requeue 2 jobs?")
    distq.requeue(stepped.client, "Job/default/meanwhile"), work(stepped, "q")  # By a colleague.
    page.get_by_role("dialog").get_by_role("button", name="Requeue").click()
    expect(page.get_by_text("Requeued 1.")).to_contain_text("Job/default/meanwhile")
    assert stepped.named("scheduled") == {"bad"}

    page.goto("/workloads/Job/default/good")
    expect(page.get_by_text("has ended, and its status in RQ is finished")).to_be_visible()
    act(page, "Requeue")
    expect(region(page, "Why")).to_be_visible()


def test_each_failure_has_its_own_exceptions_line(stepped, visit):
    queue = stepped.queue("q")
    for error in ("the first", "the second, at redis://app:s3cr@db"):
        queue.enqueue(scenes.fail, error, job_id="twice"), work(stepped, "q")
    lines = {
        fail_in_yaml: "ParserError: while parsing a flow sequence",
        fail_as_pydantic_does: "ValidationError: 1 validation error for Order total Input should",
        fail_in_a_group: "ExceptionGroup: two uploads failed (2 sub-exceptions): OSError: disk",
    }
    for function in lines:
        queue.enqueue(function, job_id=function.__name__), work(stepped, "q")
    page = visit("history?failed=true")
    for function, line in lines.items():
        expect(row(page, function.__name__).locator("summary")).to_contain_text(line)
    page.get_by_label("Search").fill("twice")
    errors = page.locator("tbody :is(summary, .refusal)")
    own = ["ValueError: the second, at redis://app:***@db", "ValueError: the first"]
    expect(errors).to_have_text(own)
    assert "s3cr" not in page.content()
    link(page, "Job/default/twice").first.click()
    expect(region(page, "Its runs").locator(errors)).to_have_text(own)


def test_a_tenants_waits_and_usage_are_in_the_records_the_charts_and_the_csv(real, visit):
    clock = distq.ManualClock(datetime.now(UTC) - timedelta(days=3))
    scheduler = SteppedScheduler(real, clock)
    scheduler.apply(
        distq.pool("p", capacity={"cpu": 9}), distq.throttle("each", per="customer", count=1)
    )
    for number, customer in enumerate([ODD, ODD, "=1+1"]):
        scheduler.submit(job_id=f"j{number}", labels={"customer": customer}, requests={"cpu": 2})
    scheduler.settle()
    for ids, seconds in ((["j0", "j2"], 90), (["j1"], 30)):
        clock.advance(seconds)
        scheduler.end_jobs(*(Job.fetch(each, real) for each in ids))
    token = "a-token-of-some-length"
    page = visit(f"history#token={token}", token=token)
    keys = page.locator("tbody a.key")
    expect(row(page, "j1")).to_contain_text("1 min 30 sfor Throttle/default/each30 s2 cpu")
    row(page, "j1").get_by_role("link", name="customer=").click()
    expect(keys).to_have_text(["Job/default/j1", "Job/default/j0"])
    page.get_by_label("Since").fill("1d")
    expect(page.get_by_text("No record matches")).to_be_visible()

    link(page, "Charts").click()
    expect(region(page, "Ended in the last 24 hours")).to_contain_text("No task has ended")
    month = region(page, "Ended in the last 30 days")
    expect(month.get_by_role("img", name="3 ended, of which 0 failed")).to_be_visible()
    expect(region(page, "Waits in the last 30 days")).to_contain_text("30 s on average")

    link(page, "Usage").click()
    expect(keys).to_have_text([ODD, "=1+1"])
    with page.expect_download() as saved:
        page.get_by_role("button", name="Download CSV").click()
    with saved.value.path().open(encoding="utf-8-sig", newline="") as file:
        assert {line["customer"] for line in csv.DictReader(file)} == {ODD, "'=1+1"}

    link(page, ODD).click()
    expect(region(page, "Usage in the last 30 days")).to_contain_text(
        "Mean wait45 sRan in all2 min"
    )
    expect(month.get_by_role("img", name="2 ended")).to_be_visible()
    expect(region(page, "Recent history").locator(keys)).to_have_count(2)
