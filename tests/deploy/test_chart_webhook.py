"""`distq webhook` by itself. test_chart_installed.py has it behind an API server."""

import json
import ssl
import subprocess
import threading
from http.client import HTTPSConnection

import pytest

from distq.web.webhook import make_server


def issue(folder, name):
    certificate, key = folder / f"{name}.crt", folder / f"{name}.key"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=w"
    names = "-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key
    subprocess.run([*command.split(), *names], check=True, capture_output=True)
    return certificate, key


@pytest.fixture
def post(tmp_path):
    server = make_server("127.0.0.1", 0, *issue(tmp_path, "tls"))
    (thread := threading.Thread(target=server.run)).start()

    def post(body, trusted=None):
        trust = ssl.create_default_context(cadata=trusted or (tmp_path / "tls.crt").read_text())
        link = HTTPSConnection(server.url.removeprefix("https://"), context=trust)
        try:
            link.request("POST", "/gate", body)
            return link.getresponse().status
        finally:
            link.close()

    yield post
    server.stop()
    thread.join()


def review(**spec):
    return json.dumps({"request": {"uid": "1", "object": {"spec": spec}}})


def test_what_is_no_review_is_refused(post):
    for body in ("", "{}", b"\xff", '{"request": {"uid": "1"}}', review(schedulingGates=3)):
        assert post(body) == 400
    assert post(" " * (2**23 + 1)) == 413
    assert post(review()) == 200


def test_a_new_certificate_is_used_once_its_key_has_come_too(post, tmp_path):
    old, (certificate, key) = (tmp_path / "tls.crt").read_text(), issue(tmp_path, "new")
    certificate.replace(tmp_path / "tls.crt")
    assert post(review(), old) == 200
    key.replace(tmp_path / "tls.key")
    assert post(review()) == 200
    with pytest.raises(ssl.SSLCertVerificationError):
        post(review(), old)


def test_a_key_of_another_certificate_is_refused_at_the_start(cli, tmp_path):
    (certificate, _), (_, key) = issue(tmp_path, "a"), issue(tmp_path, "b")
    said = cli("webhook", "--certificate", certificate, "--key", key, code=2).output
    assert "cannot use" in said
