import re
import shlex
import subprocess

import pytest
import redis
from local_redis import HOST, Cluster, Server, free_port

import distq
from tests.builders import gang, pod, throttle
from tests.support import ROOT, assert_schedules


def test_a_password_and_a_database(stack, cli):
    server = stack.enter_context(Server(password="p@ss/1"))
    assert_schedules(distq.connect(f"redis://:p%40ss%2F1@{HOST}:{server.port}/3"))
    assert set(server.client.info("keyspace")) == {"db3"}
    refusal = cli("status", "--redis", f"redis://:hunter2@{HOST}:{server.port}", code=1).stderr
    assert "invalid username-password" in refusal
    assert "hunter2" not in refusal


@pytest.mark.parametrize("clustered", [False, True])
def test_the_documented_acl_is_enough(clustered, stack, server, worker, cli):
    rule = re.search(r"^ACL SETUSER .*", (ROOT / "docs/guides/redis.md").read_text(), re.MULTILINE)[
        0
    ]
    nodes = stack.enter_context(Cluster()).nodes if clustered else [server]
    for node in nodes:
        node.client.execute_command(*shlex.split(rule))
    url = f"redis://distq:PASSWORD@{HOST}:{nodes[0].port}"
    client = distq.connect(url)
    worker(url)
    distq.apply(client, [throttle(pods=2), *gang("g", 2), pod("late")])
    for command in (["wait"], ["delete", "Pod/default/g0"], ["wait"], ["check"], ["queue", "list"]):
        cli(*command, "--redis", url)
    assert distq.status(client).to_dict()["workloads"]["Pod/default/late"]["state"] == "scheduled"
    assert [entry for node in nodes for entry in node.client.acl_log()] == []


def test_a_unix_socket(stack, tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "redis"
    stack.enter_context(Server("--unixsocket", str(path)))
    assert_schedules(distq.connect(f"unix://{path}?db=1"))


@pytest.fixture
def tls(tmp_path):
    """A server's options, and the query by which a client trusts it and proves itself."""
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1"
    names = "-subj", "/CN=test", "-addext", f"subjectAltName=IP:{HOST}"
    command = [*request.split(), *names, "-keyout", key, "-out", cert]
    subprocess.run(command, check=True, capture_output=True)
    options = ["--tls-cert-file", cert, "--tls-key-file", key, "--tls-ca-cert-file", cert]
    return list(map(str, options)), f"ssl_ca_certs={cert}&ssl_certfile={cert}&ssl_keyfile={key}"


def test_tls_with_a_client_certificate(stack, tls):
    (options, query), port = tls, free_port()
    stack.enter_context(Server("--tls-port", str(port), *options))
    assert_schedules(distq.connect(f"rediss://{HOST}:{port}?{query}"))
    with pytest.raises(redis.ConnectionError, match="CERTIFICATE_VERIFY_FAILED"):
        distq.status(distq.connect(f"rediss://{HOST}:{port}"))


def test_a_sentinel_with_tls_and_a_password_of_its_own(stack, tls):
    (options, query), port, sentinel_port = tls, free_port(), free_port()
    stack.enter_context(Server("--tls-port", str(port), *options, password="data"))
    config = f"sentinel monitor main {HOST} {port} 1\nsentinel auth-pass main data\n"
    secure = "--tls-replication", "yes", "--tls-port", str(sentinel_port), *options
    stack.enter_context(Server(*secure, "--sentinel", config=config, password="watch"))
    url = f"rediss+sentinel://:data@{HOST}:{sentinel_port}/main/2?sentinel_password=watch&{query}"
    assert_schedules(distq.connect(url))


def test_a_cluster_with_tls_and_a_password(stack, tls):
    (options, query), port = tls, free_port()
    clustered = "--cluster-enabled", "yes", "--cluster-announce-ip", HOST, "--tls-cluster", "yes"
    ports = "--tls-port", str(port), "--cluster-port", str(free_port())
    node = stack.enter_context(Server(*clustered, *ports, *options, password="data"))
    node.client.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
    assert_schedules(distq.connect(f"rediss+cluster://:data@{HOST}:{port}?{query}"))


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("localhost:6379", "expected a URL"),
        ("redis://:hunter2/@127.0.0.1", "expected a URL"),
        ("redis+cluster://:hunter2@127.0.0.1:x", "expected a URL"),
        ("redis+cluster://127.0.0.1:1,", "expected a URL"),
        ("redis+cluster://127.0.0.1:1/2", "only database 0"),
        ("redis+sentinel://127.0.0.1:1", "names the service"),
        ("redis://127.0.0.1:1?wait_replica=1", "'wait_replica' is not an option"),
        ("redis+cluster://127.0.0.1:1?wait_replica=1", "'wait_replica' is not an option"),
        ("redis+sentinel://127.0.0.1:1/a?wait_replica=1", "'wait_replica' is not an option"),
        ("redis://127.0.0.1:1?wait_replicas=all", "wait_replicas must be a number"),
        ("redis://127.0.0.1:1?retry_for=nan", "retry_for must be a number from 0 to 240"),
        ("redis://127.0.0.1:1?wait_aof=always", "true or false"),
    ],
)
def test_a_bad_url_is_named_and_its_password_is_not(cli, url, words):
    refusal = cli("status", "--redis", url, code=2).stderr
    assert words in refusal
    assert "hunter2" not in refusal


@pytest.mark.parametrize("url", ["redis://{}", "redis+cluster://{}", "redis+sentinel://{}/main"])
def test_nobody_at_the_address_is_one_line(cli, url):
    refusal = cli("status", "--redis", url.format(f"{HOST}:{free_port()}"), code=1).stderr
    assert re.fullmatch(r"Error: Redis: .*(refused|reachable).*\n", refusal)
