"""Finding things on the dashboard's pages, as a person would."""

from playwright.sync_api import expect

PAGES = ["", "workloads", "tenants", "limits", "clusters", "history", "queues", "shadow"]


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def row(page, text):
    return page.get_by_role("row").filter(has_text=text)


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def act(page, name, confirm=None):
    page.get_by_role("button", name=name, exact=True).click()
    page.get_by_role("dialog").get_by_role("button", name=confirm or name, exact=True).click()
    expect(page.get_by_role("dialog")).to_be_hidden()


def ask_again(page):
    """As when its tab comes to the front, which spares the wait for the page's next round."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
