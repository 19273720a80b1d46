"""What holds on every page: addresses, going back, outages, times, long text and the focus."""

from datetime import UTC, datetime

from playwright.sync_api import expect

import distq
from tests import builders as b
from tests.support import cut_off
from tests.web import scenes
from tests.web.pages import act, ask_again, link, region, row

URL = "https://ann:s3cr@example.com/feed?password=s3cr"

BROKEN_WORDS = """main => {
  const broken = [], texts = document.createTreeWalker(main, NodeFilter.SHOW_TEXT);
  for (let node; (node = texts.nextNode()); ) {
    if (node.parentElement.closest(".key, .long, pre")) continue;
    for (const word of node.data.matchAll(/(?<!\\S)[A-Za-z]{2,16}(?=[.,]?(\\s|$))/g)) {
      const range = new Range();
      range.setStart(node, word.index);
      range.setEnd(node, word.index + word[0].length);
      if (new Set([...range.getClientRects()].map((r) => r.top)).size > 1) broken.push(word[0]);
    }
  }
  return broken;
}"""


def test_a_key_or_label_that_looks_like_a_url_stays_as_it_is(stepped, real, visit):
    queue = distq.WorkQueue(real, "feeds", leader=False)
    queue.add(URL)
    queue.fail(queue.pop(timeout=0), f"no answer from {URL}")
    stepped.submit(job_id="feed", labels={"error": URL})
    stepped.submit(job_id="other")
    page = visit("queues/feeds")
    expect(row(page, URL)).to_contain_text("from https://ann:***@example.com/feed?password=***")
    page.get_by_label(f"Select {URL}").check()
    act(page, "Revive")
    assert queue.pop(timeout=0).key == URL
    link(page, "Workloads").click()
    link(page, f"error={URL}").click()
    expect(page.locator("tbody a.key")).to_have_text(["Job/default/feed"])


def test_going_back_finds_the_same_filter_place_and_focus(stepped, visit):
    stepped.apply(*(b.pod(f"{kind}{n:02}") for kind in ("web", "db") for n in range(40)))
    page = visit("workloads")
    keys, search = page.locator("tbody a.key"), page.get_by_label("Search")
    chosen = link(page, "Pod/default/web30")
    search.fill("web")
    expect(keys).to_have_count(40)
    chosen.scroll_into_view_if_needed()
    place = page.evaluate("scrollY")
    assert place > 0
    for go_back in (page.go_back, link(page, "← Workloads").click):
        chosen.click()
        expect(region(page, "Why")).to_be_visible()
        go_back()
        expect(chosen).to_be_focused()
        expect(search).to_have_value("web")
        assert (keys.count(), page.evaluate("scrollY")) == (40, place)

    page.get_by_label("Kind").select_option("Pod")
    search.fill("db")
    expect(keys.first).to_have_text("Pod/default/db00")
    page.go_back()  # The focus is still in the field.
    expect(search).to_have_value("web")

    page.clock.install(), page.clock.pause_at(datetime(2100, 1, 1, tzinfo=UTC))
    search.fill("web0")
    link(page, "Pod/default/web01").click()  # Before the pause in typing is over.
    page.clock.resume()
    expect(region(page, "Why")).to_be_visible()
    page.go_back()
    expect(search).to_have_value("web0")
    expect(keys).to_have_count(10)


def test_an_outage_keeps_the_last_view_but_not_under_another_filter(stepped, real, visit):
    scenes.hold_jobs(stepped)
    page = visit("workloads")
    keys = page.locator("tbody a.key")
    expect(keys).to_have_count(3)
    with cut_off(real):
        ask_again(page)
        expect(page.get_by_role("alert")).to_contain_text("Redis is away")
        expect(page.get_by_role("alert")).to_contain_text("What you see is from")
        assert keys.count() == 3
        link(page, "Throttled 1").click()
        assert keys.count() == 0
        expect(page.get_by_role("alert")).not_to_contain_text("What you see is from")
    expect(keys).to_have_text(["Job/default/held"])
    expect(page.get_by_role("alert")).to_be_hidden()


def test_times_in_sentences_are_the_readers_own_and_those_in_labels_stay(stepped, visit):
    written = "at 2099-03-04T20:00:00Z"
    due = datetime(2099, 3, 4, 20, tzinfo=UTC)
    stepped.submit(job_id="later", at=due, labels={"message": written})
    page = visit("workloads", timezone_id="Asia/Tokyo", locale="en-GB")
    expect(row(page, "later")).to_contain_text("not due until 5 Mar 2099, 05:00:00")
    link(page, "Job/default/later").click()
    expect(region(page, "Why")).to_contain_text("not due until 5 Mar 2099, 05:00:00")
    expect(link(page, f"message={written}")).to_be_visible()
    expect(page.get_by_role("banner")).to_contain_text("Times are in Asia/Tokyo")


def test_long_text_is_folded_and_no_word_is_broken(stepped, real, visit):
    text = "a long story " * 1000 + "with an end"
    queue = distq.WorkQueue(real, "q", leader=False)
    queue.add("k" * 1000)
    queue.fail(queue.pop(timeout=0), text)
    scenes.end_jobs(stepped, text), scenes.hold_jobs(stepped)
    stepped.apply(*b.ocm_hub(), b.placement("nowhere", 1))
    stepped.submit(job_id="wordy", labels={"customer": text})
    stepped.submit(job_id="wordier", labels={"customer": text})
    stepped.settle()
    page = visit()
    paths = "", "workloads", "workloads/Placement/default/nowhere", "workloads/Job/default/wordier"
    for path in (*paths, "history", "queues/q"):
        page.goto(f"/{path}")
        expect(page.locator(".card").first).to_be_visible()
        for width in (360, 730, 800, 1024, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.locator("main").evaluate(BROKEN_WORDS) == [], (path, width)
            tallest = page.locator("main :is(tr, li, p)").evaluate_all(
                "all => Math.max(...all.map((each) => each.offsetHeight))"
            )
            assert tallest < 400, (path, width)
            assert page.locator("html").evaluate("html => html.scrollWidth") == width, path
    reason = page.get_by_text("a long story")
    folded = reason.bounding_box()["height"]
    reason.click()
    assert reason.bounding_box()["height"] > 2 * folded


def test_the_focus_passes_to_a_neighbour_when_its_row_ends(stepped, real, visit):
    stepped.apply(*map(b.pod, "abc"))
    page = visit("workloads")
    link(page, "Pod/default/b").focus()
    for ended, focused in {
        "b": link(page, "Pod/default/c"),
        "c": link(page, "Pod/default/a"),
        "a": page.get_by_role("main"),
    }.items():
        stepped.delete(f"Pod/default/{ended}")
        ask_again(page)
        expect(focused).to_be_focused()
