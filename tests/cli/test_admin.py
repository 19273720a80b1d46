"""The commands for whoever is on call."""

import json
import os
import pty
import re
import subprocess
from collections import Counter

import pytest
import redis
import yaml
from local_redis import free_port, local_redis
from prometheus_client.parser import text_string_to_metric_families

import distq
from benchmarks.make_fleet import make_fleet
from distq.bridges.registry import open_partition
from distq.queue.elector import flush
from distq.redis.identity import process_name
from distq.scheduler.limit_metrics import limit_metrics
from distq.store.requests import PartitionTick
from tests.builders import STATIC, binding, crp, karmada_cluster, member, pod, throttle
from tests.support import ROOT, SteppedScheduler, fetch, wait_for

EXAMPLES = ROOT / "examples"


@pytest.fixture
def run(cli, url):
    return lambda *arguments, **options: cli(*arguments, "--redis", url, **options).stdout


def test_a_programs_own_queue_can_be_seen_and_mended(run, real):
    queue = distq.SchedulingQueue(real, "my {builds}")
    queue.push_many({"held": 3, "bad\x1b[2J": 2, "slow": 1, "next": 0})
    held, bad, slow = queue.pop_many(3, timeout=0)
    queue.fail(bad, "out of\nmemory")
    queue.retry(slow, after=500)
    name = "my {builds}"
    assert run("queue", "list").splitlines()[1].split()[2:9] == list("1110001")
    shown = run("queue", "show", name, color=True)
    assert (process_name() in shown, "out of\\nmemory" in shown, "\x1b" in shown) == (
        True,
        True,
        False,
    )

    run("queue", "pause", name)
    assert (queue.pop(timeout=0), len(queue), "paused" in run("queue", "list")) == (None, 0, True)
    run("queue", "retry", name, "--dead")
    run("queue", "retry", name, "slow", "held", code=1)
    run("queue", "add", name, "urgent", "--priority", 9)
    run("queue", "resume", name)
    assert (len(queue), queue.pop(timeout=0).key) == (4, "urgent")

    run("queue", "remove", name, "held", input="n\n", code=1)
    queue.renew(held)
    run("queue", "remove", name, "held", input="y\n")
    with pytest.raises(distq.LeaseLost):
        queue.done(held)
    run("queue", "drain", name, code=1)
    assert run("queue", "drain", name, "--yes") == "Removed 3.\n"
    depth = json.loads(run("queue", "show", name, "-o", "json"))["depth"]
    assert {place for place, count in depth.items() if count} == {"leased"}
    run("queue", "show", "nothing", code=1)


def test_the_oldest_key_is_found_at_any_priority(run, real):
    past = distq.ManualClock(real.time()[0] - 7200)
    distq.SchedulingQueue(real, "q", clock=past).push("old", -5)
    distq.SchedulingQueue(real, "q").push_many({"new": 5, "newer": -5})
    assert run("queue", "list").split()[-1] == "2h"


def test_delayed_keys_are_listed_soonest_first(run, real):
    work = distq.WorkQueue(real, "work")
    for key, hours in {"late": 9.5, "soon": 2.5, "last": 12}.items():
        work.add_after(key, hours * 3600)
    *_, header, soon, late, more = run("queue", "show", "work", "--limit", 2).splitlines()
    assert header.split()[0] == "DELAYED"
    assert (soon.split()[::3], late.split()[::3]) == (["soon", "2h"], ["late", "9h"])
    assert more == "(and 1 more)"


def test_draining_takes_timers_units_and_any_number_of_keys(run, real):
    work, binder = distq.WorkQueue(real, "work"), distq.BinderQueue(real, "binder")
    work.add_many(map(str, range(1200)))
    work.add_after("later", 500)
    binder.add("a", "unit")
    run("queue", "add", "binder", "b", "--unit", "unit")
    assert binder.pending_members() == ["a", "b"]
    assert [run("queue", "drain", name, "-y") for name in ("work", "binder")] == [
        "Removed 1201.\n",
        "Removed 1.\n",
    ]
    assert binder.pending_members() == []


def test_the_schedulers_queue_can_lose_a_waiter_and_get_it_back(run):
    run("run", EXAMPLES)
    assert "Pod/ml/sweep" in run("queue", "show", "@default")
    run("queue", "remove", "@default", "Pod/ml/sweep", "-y")
    assert run("check", code=1) == "Pod/ml/sweep: it has no decision, and is not in the queue\n"
    run("queue", "add", "@default", "Pod/ml/sweep")
    run("check")


def test_the_control_keys_outlast_remove_and_drain(run, cli, url, real):
    distq.simulate([throttle(pods=1), pod("a"), pod("b"), *map(distq.pool, "pq")], redis=real)
    distq.submit(real, "os.getpid")
    flush(open_partition(real, "default"), PartitionTick)  # It asks for a look at the pools.
    distq.delete(real, "Pod/a")
    refusal = cli("queue", "remove", "@default", "Line", "Jobs", "-y", "--redis", url, code=1)
    assert refusal.stderr == "Error: left alone, as the scheduler itself needs it: Line, Jobs\n"
    assert run("queue", "drain", "@default", "-y") == "Removed 2.\n"
    keys = json.loads(run("queue", "show", "@default", "-o", "json"))["keys"]
    assert {state: {k["key"] for k in rows} for state, rows in keys.items()} == {
        "ready": {"Line", "Jobs"}
    }

    distq.WorkQueue(real, "mine").add_many(["Line", "Jobs"])
    assert run("queue", "drain", "mine", "-y") == "Removed 2.\n"


def test_get_selects_as_kubectl_does(run, cli, url):
    def keys(*arguments):
        return [line.split()[0] for line in run("get", *arguments).splitlines()[1:]]

    run("run", EXAMPLES)
    assert keys("pods") == []
    assert keys("po", "-n", "ml") == ["Pod/ml/notebook", "Pod/ml/retrain", "Pod/ml/sweep"]
    assert keys("managedclusters", "-l", "region=eu,!pci") == ["ManagedCluster/milan"]
    assert keys("placementdecisions", "web-decision-1", "-A") == [
        "PlacementDecision/shop/web-decision-1"
    ]
    assert "nvidia.com/gpu 3/4" in run("get", "throttle", "-A")
    assert (
        cli("get", "pod", "sweep", "--redis", url, code=1).stderr
        == "Error: Pod sweep not found in the namespace default\n"
    )
    run("get", "widgets", code=2)


def test_get_as_yaml_gives_upstreams_objects_and_reads_back(run, cli, tmp_path):
    def items(*arguments):
        return yaml.safe_load(run("get", *arguments, "-o", "yaml"))["items"]

    run("run", EXAMPLES)
    placement, page = items("placement", "web", "-n", "shop")
    assert placement["status"]["numberOfSelectedClusters"] == 2
    assert [d["clusterName"] for d in page["status"]["decisions"]] == ["dublin", "ohio"]
    assert items("rb", "etl", "-A")[0]["spec"]["clusters"] == [
        {"name": "east", "replicas": 4},
        {"name": "west", "replicas": 2},
    ]
    assert [body["spec"].get("targetCluster") for body in items("crp", "stock")] == [
        None,
        None,
        "paris",
        "porto",
    ]

    kinds = "placements managedclusters managedclustersets managedclustersetbindings"
    kinds += " addonplacementscores crp memberclusters"
    (hub := tmp_path / "hub.yaml").write_text(
        "---\n".join(run("get", kind, "-A", "-o", "yaml") for kind in kinds.split())
    )
    assert cli("run", hub, "--diff").output == "Nothing would move.\n"


def test_a_what_if_shows_only_what_would_move(cli, tmp_path):
    on_both = [{"name": "x", "replicas": 2}, {"name": "y", "replicas": 2}]
    hub = [
        *map(karmada_cluster, "xy"),
        binding("web", 4, scheduling=STATIC, clusters=on_both),
    ]
    hub += [
        member("a", labels={"eu": "y"}),
        member("b"),
        crp("edited", 1),
        crp("stays", 1),
        pod("p"),
    ]
    (tmp_path / "hub.json").write_text(json.dumps(hub))
    (tmp_path / "edit.json").write_text(json.dumps(crp("edited", 1, match={"eu": "y"})))
    files = tmp_path / "hub.json", tmp_path / "edit.json"
    result = cli("run", *files, "--without", "Cluster/x", "--now", "2026-01-01T00:00:00Z", "--diff")
    assert [line.split() for line in result.output.splitlines()[1:]] == [
        ["ClusterResourcePlacement/edited", "b", "a"],
        ["ResourceBinding/default/web", "x=2,", "y=2", "y=4"],
    ]
    cli("run", *files, "--without", "Cluster/z", code=2)


def on_a_terminal(spawn, *arguments, until):
    """What the command draws, up to the first match of `until`."""
    ours, theirs = pty.openpty()
    process, drawn = spawn("-m", "distq", *map(str, arguments), stdout=theirs, stderr=theirs), ""
    os.close(theirs)
    with os.fdopen(ours, "rb", buffering=0) as terminal:
        while not re.search(until, drawn):
            drawn += terminal.read(4096).decode()
        process.kill()
    return drawn


def test_long_work_shows_a_bar_on_a_terminal_and_none_when_piped(spawn, cli, url, real):
    distq.apply(real, make_fleet(1, 5, 1))
    on_a_terminal(spawn, "wait", "--redis", url, until=r"Waiting \[\.{30}\] 0/5")
    assert cli("wait", "--redis", url, "--timeout", 0.7, code=1).stderr.startswith(
        "Error: not settled"
    )


def test_top_shows_workers_the_leader_and_a_bar_for_each_throttle(run, url, spawn):
    run("apply", EXAMPLES)
    worker = spawn("-m", "distq", "worker", "--redis", url)
    run("wait", "--timeout", 60)
    view = run("top", "--interval", 0.1)
    assert re.search(rf"/{worker.pid} +worker, leading", view)
    assert re.search(r"Throttle/ml/gpus +nvidia.com/gpu +\[#{15}\.{5}\] +3/4", view)
    assert on_a_terminal(spawn, "top", "--redis", url, until="3/4").startswith("\x1b[?1049h")


def scrape(port):
    families = text_string_to_metric_families(fetch(port, "/metrics"))
    return {
        (s.name, *(v for _, v in sorted(s.labels.items()))): s.value
        for f in families
        for s in f.samples
    }


def test_the_metrics_name_only_a_few_customers(real, clock):
    scheduler, window = SteppedScheduler(real, clock), {"count": 1}
    each = distq.throttle("each", per="customer", rate="1/m", windows=[window])
    scheduler.apply(each, throttle(pods=20), settings=distq.Settings(fair_by="customer"))

    def samples(customers):
        names = ((f"{x}{n}", f'c"{n}') for n in range(customers) for x in "ab")
        scheduler.apply(*(pod(name, labels={"customer": value}) for name, value in names))
        (informer := scheduler.worker._informer).sync()
        families = limit_metrics(informer.snapshot, informer.now, Counter(), [])
        return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}

    few, many, key = samples(40), samples(200), "Throttle/default/each"
    assert len(few) == len(many)
    assert (many["distq_throttle_values", key], many["distq_throttle_values_full", key]) == (
        200,
        20,
    )
    assert many["distq_throttle_rate_next_seconds", key, 'c"0'] == 60
    assert many["distq_throttle_windows_open", key] == many["distq_tenant_turn", 'c"20'] == 1
    assert many["distq_tenants_waiting",] == 200


def test_metrics_probes_and_json_logs(server_url, spawn, cli):
    port = free_port()
    with local_redis() as url:
        client = redis.Redis.from_url(url)
        arguments = "worker", "--redis", url, "--metrics-port", str(port), "--log-format", "json"
        worker = spawn("-m", "distq", *arguments, stderr=subprocess.PIPE)
        wait_for(lambda: fetch(port, "/readyz") == "ok\n")
        limits = (
            throttle(pods=1, cpu="1500m", memory="1Ki"),
            throttle("all", namespaces={}, pods=5, cpu=9),
        )
        distq.apply(client, [*limits, pod("a", "1500m"), pod("b"), member("m"), crp("c")])
        cli("wait", "--redis", url, "--timeout", 60)

        seen = scrape(port)
        assert len({name for name, *_ in seen if re.match("(cluster)?throttle_", name)}) == 16
        assert seen["throttle_status_used_resourceRequests", "t", "default", "cpu", ""] == 1500
        assert (
            seen["throttle_spec_threshold_resourceRequests", "t", "default", "memory", ""] == 1024
        )
        assert seen["throttle_status_throttled_resourceCounts", "t", "default", "pod", ""] == 1
        assert seen["clusterthrottle_status_used_resourceCounts", "all", "pod", ""] == 2
        assert seen["distq_queue_depth", "scheduler", "parked"] == seen["distq_waiters",] == 1
        assert seen["distq_queue_moves_total", "added", "scheduler", "ready"] == 3
        assert seen["distq_attempts_count",] >= 3
        assert (
            seen["distq_plugin_seconds_count", "ClusterEligibility"] >= seen["distq_leader",] == 1
        )
        distq.delete(client, ["Throttle/default/t"])
        assert not any(name.startswith("throttle_") for name, *_ in scrape(port))

    assert (fetch(port, "/readyz"), fetch(port, "/healthz"), scrape(port)["distq_redis_up",]) == (
        503,
        "ok\n",
        0,
    )
    worker.terminate()
    records = [json.loads(line) for line in worker.stderr]
    assert (records[0]["level"], records[0]["message"], worker.wait()) == (
        "info",
        "working on 'default'",
        0,
    )


def test_the_compose_files_commands_run_as_plain_processes(url, real, spawn, run):
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    for name in ("leader", "worker"):
        command = (
            *services[name]["command"],
            f"--metrics-port={free_port()}",
        )  # The last one counts.
        spawn("-m", "distq", *command, env=os.environ | {"DISTQ_REDIS_URL": url})
    assert services["rq-worker"]["entrypoint"] == ["rq"]
    spawn("-m", "rq.cli", *services["rq-worker"]["command"], env=os.environ | {"RQ_REDIS_URL": url})
    distq.apply(real, [distq.pool("default", slots=1)])
    job = distq.submit(real, "math.sqrt", args=[9])
    assert wait_for(job.return_value) == 3


def test_completion_and_version(cli):
    assert cli("--version").stdout.startswith("distq 0.")
    words = {"_DISTQ_COMPLETE": "bash_complete", "COMP_WORDS": "distq queue pa", "COMP_CWORD": "2"}
    assert cli(prog_name="distq", env=words).stdout == "plain,pause\n"


@pytest.fixture
def crowded(real, clock):
    scheduler = SteppedScheduler(real, clock)
    limits = (distq.throttle(f"t{n}", selector=f"n={n}", count=2 + n % 50) for n in range(100))
    scheduler.apply(*limits, distq.pool("p", slots=1), pod("other", namespace="ml"))
    scheduler.apply(*(pod(f"p{n}", labels={"n": str(n % 50)}) for n in range(150)))
    scheduler.submit(job_id="runs"), scheduler.submit(job_id="held")
    scheduler.settle()


def test_status_filters_and_sums_up(run, crowded, spawn, url):
    def listed(*filters):
        return list(json.loads(run("status", "-o", "json", *filters))["workloads"])

    assert listed("-n", "ml") == ["Pod/ml/other"]
    assert listed("-l", "n=0", "--state", "throttled") == ["Pod/default/p100"]
    assert listed("--state", "unschedulable") == ["Job/default/held"]
    assert "Job/default/held" in run("status", "--state", "waiting")  # As the table shows it.
    lines = run("status", "--summary").splitlines()
    assert (len(lines), lines[-1]) == (7, "Selected by no throttle or share: 3")
    summary = json.loads(run("status", "--summary", "-o", "json"))["summary"]
    assert summary["states"] == {"scheduled": 151, "throttled": 1, "unschedulable": 1}
    screen = on_a_terminal(spawn, "status", "--redis", url, until="less")
    assert screen.startswith("151 scheduled") and len(screen.splitlines()) <= 24


def test_top_fits_its_screen_with_the_fullest_first(run, crowded, monkeypatch):
    monkeypatch.setenv("LINES", "20")
    view = run("top", "--interval", 0.1)
    assert len(view.splitlines()) == 20
    assert re.search(r"Pool/p +slots +\[#{20}\] +1/1 +1\n", view)
    assert re.search(r"WAITING\nThrottle/default/t0 +pods +\[#{20}\] +2/2 +1\n", view)
    assert run("top", "--interval", 0.1, "--all").count("Throttle/") == 100
