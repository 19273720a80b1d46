import json
import threading
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from distq.web.partitions import Partitions
from distq.web.server import Server
from tests.support import SteppedScheduler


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
