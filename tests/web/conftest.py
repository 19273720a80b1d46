import json
import threading
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from distq.web.partitions import Partitions
from distq.web.server import Server
from tests.support import SteppedScheduler, program

FLAGS = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update"


class Api:
    def __init__(self, url):
        self.url = url

    def request(self, path, body=None, **headers):
        connection = HTTPConnection(urlsplit(self.url).netloc)
        headers = {"Content-Type": "application/json"} | {
            name.replace("_", "-"): value for name, value in headers.items()
        }
        text = body if body is None or isinstance(body, bytes) else json.dumps(body)
        connection.request("GET" if body is None else "POST", path, text, headers)
        response = connection.getresponse()
        response.text = response.read().decode()
        connection.close()
        return response

    def __call__(self, path, body=None, status=200, **headers):
        response = self.request(f"/api/v1/{path}", body, **headers)
        assert response.status == status, response.text
        return json.loads(response.text)


@pytest.fixture
def serve():
    """Starts servers in this process."""
    started = []

    def start(client, **options):
        server = Server(Partitions(client, "default"), "127.0.0.1", 0, **options)
        threading.Thread(target=server.run, daemon=True).start()
        started.append(server)
        return Api(server.url)

    yield start
    for server in started:
        server.stop()


@pytest.fixture
def stepped(real):
    """On Redis's own clock, as the server is."""
    return SteppedScheduler(real, None)


def chromium():
    path = program("chromium", "google-chrome")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS.split())


browser = pytest.fixture(chromium, scope="package", name="browser")


@pytest.fixture
def browse(browser):
    """Whatever a test does, no script may fail, no text become markup, nor anything else load."""
    pages, faults = [], []

    def open_page(url, path="", *, width=1280, **options):
        viewport = {"width": width, "height": 800}
        pages.append(page := browser.new_page(base_url=url, viewport=viewport, **options))
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda m: "Security Policy" in m.text and faults.append(m.text))
        page.on("request", lambda r: r.url.startswith(url) or faults.append(r.url))
        page.goto(f"/{path}")
        return page

    yield open_page
    for page in pages:
        assert page.locator("main img, dialog img").count() == 0
        page.context.close()
    assert faults == []


@pytest.fixture
def visit(serve, browse, real):
    """Opens a page of a new server. Further options are those of Playwright's `new_page`."""

    def open_page(path="", *, allows_changes=True, token=None, **options):
        return browse(serve(real, allows_changes=allows_changes, token=token).url, path, **options)

    return open_page
