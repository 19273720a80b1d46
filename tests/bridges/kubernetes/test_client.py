"""The parts of the Kubernetes bridge that need no API server."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import count
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from distq.bridges.kubernetes import client
from distq.bridges.kubernetes.writers.ocm import safe_order

layouts = st.dictionaries(st.sampled_from("abcdefgh"), st.sampled_from("123"))


def pages_of(layout):
    return {page: [name for name in layout if layout[name] == page] for page in layout.values()}


@given(layouts, layouts)
def test_pages_are_written_so_that_no_cluster_which_stays_is_ever_missing(before, after):
    pages = pages_of(before)
    for name, clusters in safe_order(pages_of(before), pages_of(after), map(str, count(4))):
        pages[name] = clusters
        assert before.keys() & after.keys() <= {c for page in pages.values() for c in page or ()}
    assert {name: page for name, page in pages.items() if page is not None} == pages_of(after)


@pytest.fixture
def api(tmp_path, monkeypatch):
    """A client at 10 requests a second, on a clock that only its own sleeping moves."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            api.times.append(api.now)
            self.send_response(api.statuses.pop(0) if api.statuses else 200)
            self.send_header("Retry-After", "7")
            self.end_headers()
            self.wfile.write(b"{}")

    def sleep(seconds):
        api.now += seconds

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        cluster = {"name": "c", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}
        config = {"clusters": [cluster], "contexts": [{"name": "c", "context": {"cluster": "c"}}]}
        config["contexts"][0]["context"]["user"] = "u"
        token = {"token": "t", "expirationTimestamp": "2000-01-01T00:00:00Z"}
        plugin = {"apiVersion": "client.authentication.k8s.io/v1"}
        answer = json.dumps(plugin | {"kind": "ExecCredential", "status": token})
        script = ["-c", 'echo run >> "$0"; echo "$1"', str(tmp_path / "runs"), answer]
        config["users"] = [
            {"name": "u", "user": {"exec": plugin | {"command": "sh", "args": script}}}
        ]
        (file := tmp_path / "config").write_text(json.dumps(config | {"current-context": "c"}))
        api = client.Api(str(file), 10)
        api.now, api.times, api.statuses = 100, [], []
        monkeypatch.setattr(client, "time", SimpleNamespace(monotonic=lambda: api.now, sleep=sleep))
        yield api
        server.shutdown()


def test_requests_keep_to_the_rate_after_a_seconds_burst(api):
    for _ in range(30):
        api.request("GET", "/")
    assert api.times[-1] == pytest.approx(102)


def test_too_many_requests_is_waited_out(api):
    api.statuses = [429, 429]
    api.request("GET", "/")
    assert api.times == pytest.approx([100, 107.1, 114.2])


def test_a_credential_plugin_runs_once_a_minute_at_most(api, tmp_path):
    def runs_after_requests():
        for _ in range(5):
            api.request("GET", "/")
        return (tmp_path / "runs").read_text().count("run")

    first = runs_after_requests()
    assert runs_after_requests() == first
    api.now += 61
    assert runs_after_requests() == first + 1


def test_a_missing_kubeconfig_is_one_line(cli, url, tmp_path):
    result = cli(
        "worker", "--kubernetes", "--kubeconfig", tmp_path / "none", "--redis", url, code=2
    )
    assert result.stderr.startswith("Error: no usable kubeconfig")
