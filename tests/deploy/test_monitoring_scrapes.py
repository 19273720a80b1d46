"""The dashboard's and the alerts' queries, on a real Prometheus that scrapes real workers."""

import json
import re
import signal
import subprocess
from urllib.parse import urlencode

import yaml
from local_redis import Server, free_port

import distq
from tests.builders import cluster_queue, in_share, pod
from tests.support import ROOT, fetch, program, wait_for

FILES = ROOT / "workers/chart/files"
SELECTOR = re.compile(r"\b(?:distq|process)[_:]\w+(?:\{[^}]*})?")
JOBS = {"one": ["default"], "several": ["shop", "idle"]}
"""Each job has one worker, which serves these partitions."""


class Prometheus:
    def __init__(self, stack, folder, targets):
        jobs = [
            {"job_name": job, "static_configs": [{"targets": [f"127.0.0.1:{port}"]}]}
            for job, port in targets.items()
        ]
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(FILES / "alerts.yaml")],
            "scrape_configs": jobs,
        }
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        self._port = free_port()
        options = "--config.file=prometheus.yml", f"--web.listen-address=127.0.0.1:{self._port}"
        command = program("prometheus"), *options, "--storage.tsdb.path=data", "--log.level=warn"
        stack.callback(stack.enter_context(subprocess.Popen(command, cwd=folder)).kill)
        wait_for(lambda: isinstance(fetch(self._port, "/-/ready"), str))

    def get(self, path, **parameters):
        answer = fetch(self._port, f"/api/v1/{path}?{urlencode(parameters)}")
        assert isinstance(answer, str), f"{parameters} is refused with {answer}"
        return json.loads(answer)["data"]

    def query(self, expression):
        """Each series' labels and value. 0/0 draws nothing, so it is left out."""
        results = self.get("query", query=expression)["result"]
        return [(r["metric"], float(r["value"][1])) for r in results if r["value"][1] != "NaN"]


def put_work_through(client, partition):
    """It leaves jobs that wait for their own limit and for an RQ worker, and a preemption."""
    limits = [
        distq.pool(partition, slots=9),
        distq.throttle("each", per="customer", selector="customer", count=1, rate="100/m"),
        *cluster_queue("a", cpu=2, reclaim="Any"),
        *cluster_queue("b", cpu=2, reclaim="Any"),
    ]
    borrowers = [pod(f"a{number}", 1, **in_share("a")) for number in range(4)]
    distq.apply(client, [*limits, *borrowers], partition=partition)
    wait_for(lambda: len(states(client, partition, "scheduled")) == 4)
    distq.apply(client, [pod("b", 2, **in_share("b"))], partition=partition)
    for customer in "acme", "acme", "globex":
        distq.submit(client, "math.sqrt", [4], labels={"customer": customer}, partition=partition)


def states(client, partition, state):
    workloads = distq.status(client, partition=partition).to_dict()["workloads"]
    return [key for key, workload in workloads.items() if workload["state"] == state]


def in_grafana(query, job, partition):
    values = {"$job": job, "$namespace": ".*", "$partition": partition, "$__rate_interval": "5m"}
    return re.sub(r"\$\w+", lambda name: values[name[0]], query)


def test_every_query_is_valid_and_finds_its_series(url, real, spawn, stack, tmp_path):
    ports, workers = {job: free_port() for job in JOBS}, []
    prometheus = Prometheus(stack, tmp_path, ports)
    for job, partitions in JOBS.items():
        options = f"--metrics-port={ports[job]}", *(f"--partition={name}" for name in partitions)
        workers.append(spawn("-m", "distq", "worker", "--redis", url, *options))
    # A rate needs a scrape from before the work.
    wait_for(lambda: len(prometheus.query("distq_limits")) == 3)
    for partitions in JOBS.values():
        put_work_through(real, partitions[0])

    dashboard = json.loads((FILES / "grafana.json").read_text())
    panels = {
        panel["title"]: panel["targets"] for panel in dashboard["panels"] if panel["type"] != "row"
    }
    rules = yaml.safe_load((FILES / "alerts.yaml").read_text())["groups"][0]["rules"]
    queries = [
        in_grafana(target["expr"], job, partition)
        for job, partition in [("one", ".*"), ("several", "shop"), (".*", ".*")]
        for targets in panels.values()
        for target in targets
    ]
    queries += [selector for rule in rules for selector in SELECTOR.findall(rule["expr"])]
    queries += [rule["record"] for rule in rules if "record" in rule]

    def drop_those_with_series():
        queries[:] = [query for query in queries if not prometheus.query(query)]
        return not queries

    try:
        wait_for(drop_those_with_series, 30)
    finally:
        assert queries == []

    def shown(title, job=".*", partition=".*"):
        return {
            re.sub(r"{{(\w+)}}", lambda m, of=labels: of[m[1]], t.get("legendFormat", "")): value
            for t in panels[title]
            for labels, value in prometheus.query(in_grafana(t["expr"], job, partition))
        }

    assert all(map(shown, panels))  # A legend that names no label of its series raises.
    assert (shown("Workers"), shown("Leaderless"), shown("Limits lost")) == (
        {"": 2},
        *[{"": 0}] * 2,
    )
    wait_for(lambda: shown("Waiting") == {"": 4})
    assert (shown("Waiting", "one"), shown("Waiting", "several", "idle")) == ({"": 2}, {"": 0})
    assert shown("Tenants' longest waits").keys() == {"acme"}
    assert shown("Shares in use") == {"a cpu": 2, "b cpu": 0}
    wait_for(lambda: [n for _, n in prometheus.query("distq_evictions_total > 0")] == [2, 2])
    for variable in dashboard["templating"]["list"][1:]:
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        assert label == variable["name"] and prometheus.query(in_grafana(selector, ".*", ".*"))

    def alerts():
        loaded = prometheus.get("rules")["groups"][0]["rules"]
        assert [rule["health"] for rule in loaded] == ["ok"] * len(rules)
        return {rule["name"] for rule in loaded if rule.get("alerts")}

    wait_for(lambda: alerts() == {"DistqShareAdmitsNothing"})  # Nothing ends the victims.
    workers[0].kill()
    wait_for(lambda: "DistqWorkersGone" in alerts())
    workers[1].kill()
    wait_for(lambda: alerts() == {"DistqWorkersDown"})


def test_a_silent_redis_does_not_pass_for_a_dead_worker(spawn, stack):
    server, port = stack.enter_context(Server()), free_port()
    url = f"{server.url}?socket_timeout=600"  # A scrape that waited for that would fail the test.
    spawn("-m", "distq", "worker", "--redis", url, f"--metrics-port={port}")
    wait_for(lambda: "\ndistq_redis_up 1" in (fetch(port, "/metrics") or ""))
    server.process.send_signal(signal.SIGSTOP)
    assert {"distq_worker 1.0", "distq_redis_up 0.0"} <= {*fetch(port, "/metrics").splitlines()}
