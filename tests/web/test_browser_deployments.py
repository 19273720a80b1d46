"""The dashboard as it is deployed: on a Redis that fails over, and behind a proxy."""

import socket
import subprocess
from functools import partial

import pytest
from local_redis import HOST, Watched, free_port
from playwright.sync_api import expect

import distq
from tests.support import SteppedScheduler, program, wait_for
from tests.web import scenes
from tests.web.conftest import Api
from tests.web.pages import act, ask_again, link, region, row
from tests.web.scenes import ODD

TOKEN = "a-token-of-some-length"

# The location is the one that docs/guides/dashboard.md gives.
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
http {
  access_log access.log;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
  uwsgi_temp_path .; scgi_temp_path .;
  server {
    listen %(address)s;
    location / {
      proxy_pass %(url)s;
      proxy_set_header Host $http_host;
    }
  }
}
"""


@pytest.fixture
def proxy(stack, tmp_path):
    """Starts nginx in front of a URL, and returns its own."""
    nginx = program("nginx", "/usr/sbin/nginx")

    def start(url):
        port = free_port()
        (tmp_path / "nginx.conf").write_text(NGINX % {"address": f"{HOST}:{port}", "url": url})
        command = [nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]
        stack.callback(stack.enter_context(subprocess.Popen(command)).terminate)
        wait_for(lambda: is_listening(port))
        return f"http://{HOST}:{port}"

    return start


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def test_the_pages_outlast_the_crash_of_a_sentinels_primary(stack, serve, browse):
    watched = stack.enter_context(Watched())
    scheduler = SteppedScheduler(distq.connect(watched.url), None)
    scenes.end_jobs(scheduler), scenes.hold_jobs(scheduler)
    page = browse(serve(distq.connect(watched.url), allows_changes=True).url, "tenants")
    expect(row(page, "other")).to_be_visible()
    assert watched.primary.client.wait(1, 30_000) == 1

    set_quorum = partial(watched.sentinel.client.sentinel_set, "main", "quorum")
    set_quorum(2)  # One Sentinel cannot reach that, so the gap lasts until the page has met it.
    old = watched.servers[0]
    old.kill()
    ask_again(page)
    expect(page.get_by_role("alert")).to_contain_text("What you see is from")
    expect(row(page, "other")).to_be_visible()
    set_quorum(1)
    watched.wait_until_replaced(old)
    expect(page.get_by_role("alert")).to_be_hidden()

    link(page, "other").click()
    act(page, "Pause")
    expect(page.get_by_text("Work with customer=other is paused")).to_be_visible()
    assert distq.resume(watched.primary.client, "customer=other")
    link(page, "History").click()
    page.get_by_label("Select Job/default/bad").check()
    act(page, "Requeue")
    expect(row(page, "Job/default/bad")).to_contain_text("requeued since")
    link(page, "Charts").click()
    expect(region(page, "Ended in the last 24 hours")).to_contain_text("2 ended, of which 1 failed")


def test_behind_a_proxy_the_token_is_asked_for_and_all_works(
    stepped, real, serve, proxy, browse, tmp_path
):
    scenes.end_jobs(stepped), scenes.hold_jobs(stepped), scenes.fill_queue(real)
    url = proxy(serve(real, allows_changes=True, token=TOKEN).url)
    Api(url)("tenants", status=401)
    page = browse(url, "tenants")
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    link(page, ODD).click()  # A proxy is apt to tidy such a path.
    page.reload()
    expect(region(page, "Its work now")).to_contain_text("Job/default/held")
    act(page, "Pause")
    expect(page.get_by_role("button", name="Resume")).to_be_visible()
    link(page, "History").click()
    expect(row(page, "Job/default/bad")).to_contain_text("ValueError")
    link(page, "Usage").click()
    with page.expect_download() as saved:
        page.get_by_role("button", name="Download CSV").click()
    assert '"acme",2,1,' in saved.value.path().read_text()
    assert TOKEN not in (tmp_path / "access.log").read_text()
