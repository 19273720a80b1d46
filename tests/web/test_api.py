import re
import signal
import subprocess
from unittest import mock
from urllib.parse import quote

import pytest
from local_redis import free_port
from rq.job import Job

import distq
from distq.store.throughput import Throughput, read_throughput
from distq.web.routes import ROUTES
from tests.builders import pod, throttle
from tests.support import ROOT, SteppedScheduler, wait_for
from tests.web import scenes
from tests.web.conftest import Api
from tests.web.scenes import ODD

TOKEN = "a-token-of-some-length"


def keys(page):
    return [item["key"] for item in page["items"]]


def test_workloads_are_filtered_and_paged(client, serve):
    scheduler, api = SteppedScheduler(client, None), serve(client)
    assert (api("workloads")["total"], api("workloads")["continue"]) == (0, None)
    pods = (pod(f"p{n}", namespace="ab"[n % 2], labels={"n": str(n)}) for n in range(6))
    scheduler.apply(*pods, throttle(pods=1, namespaces={}), distq.pool("p"))
    scheduler.submit(job_id="j", labels={"customer": ODD})
    scheduler.settle()

    first = api("workloads?limit=2&state=throttled&kind=pods")
    assert (keys(first), first["total"]) == (["Pod/a/p2", "Pod/a/p4"], 5)
    scheduler.delete("Pod/a/p2", "Pod/a/p4")  # The next page begins where this one ended.
    rest = api(f"workloads?limit=3&state=throttled&kind=pods&continue={first['continue']}")
    assert (keys(rest), rest["continue"]) == (["Pod/b/p1", "Pod/b/p3", "Pod/b/p5"], None)
    for filters, expected in {
        "state=&namespace=a&kind=&labelSelector=&limit=&continue=": ["Pod/a/p0"],
        "state=scheduled&state=partial": ["Pod/a/p0"],
        f"labelSelector={quote('n in (0, 1, 3),n!=1')}": ["Pod/a/p0", "Pod/b/p3"],
        "labelSelector=!n": ["Job/default/j"],
        f"label=customer={quote(ODD)}": ["Job/default/j"],
        f"search={quote('客户')}": ["Job/default/j"],
        "search=B/P5": ["Pod/b/p5"],
    }.items():
        assert keys(api(f"workloads?{filters}")) == expected, filters
    assert api("workloads/Pod/b/p3")["waiting"]["line"]["place"] == 2
    assert api("workloads/Pod%2Fa%2Fp0") == scheduler.explain("Pod/a/p0")


def test_bad_input_is_refused_with_its_cause(real, serve):
    api = serve(real, allows_changes=True)
    for path, status, cause in [
        ("workloads?state=stuck", 400, "'stuck' is not a state"),
        ("workloads?kind=Car", 400, "'Car' is not a kind"),
        ("workloads?labelSelector=a%20b", 400, "is not a selector"),
        ("workloads?limit=1001", 400, "<= 1000"),
        ("workloads?continue=%FF", 400, "the token"),
        ("limits?continue=zz", 400, "the token"),
        ("workloads?nmespace=a", 400, "'nmespace' is not among"),
        ("workloads?partition=none", 404, "no partition"),
        ("workloads/Pod/a/b", 404, "not found"),
        ("workloads/nonsense", 404, "no job that id"),
        ("workloads/non/sense", 400, "is not a key"),
        ("tenants/acme", 400, "as in customer=acme"),
        ("queues/none", 404, "no queue"),
        ("differences", 404, "not a shadow"),
        ("nothing", 404, "no such route"),
    ]:
        assert cause in api(path, status=status)["error"]
    for body in (b"{", b'{"keys": ["\xff"]}', {"keys": []}, {"keys": ["Pod/a"] * 1001}, {"key": 1}):
        api("actions/cancel", body, 400)
    api("actions/requeue", {"keys": ["Job/default/a"], "ends": []}, 400)
    assert "not a workload" in api("actions/cancel", {"keys": ["Pool/p"]}, 400)["error"]
    assert real.keys() == []


def test_without_the_flag_it_needs_no_right_to_write(stepped, real, url, serve):
    scenes.hold_jobs(stepped), scenes.end_jobs(stepped), scenes.fill_queue(real)
    real.execute_command(
        "ACL", "SETUSER", "reader", "reset", "on", ">pw", "~*", "&*", "+@all", "-@write"
    )
    api = serve(distq.connect(url.replace("//", "//reader:pw@")))
    for route in ROUTES:
        path = route.path.removeprefix("/api/v1/")
        own = {"queues/{key}": "@default", "tenants/{key}": "customer=other"}
        key = own.get(path, "Job/default/held")
        if route.changes:
            assert "--allow-changes" in api(path, {}, 403)["error"]
        elif path == "forecast":
            assert api("forecast?labelSelector=customer%3Dother")["noForecast"]
        elif path != "differences":
            assert api.request("/api/v1/" + path.replace("{key}", key)).status == 200


def test_other_sites_are_refused(real, serve):
    api = serve(real, allows_changes=True)
    api("server", Host="localhost:1234", Origin="http://localhost:1234")
    api("server", status=403, Host="rebound.example")
    api("server", status=403, Sec_Fetch_Site="cross-site")
    for origin in ("http://other.example", "null", "http://127.0.0.1:1"):
        api("actions/pause", {"queue": "@default"}, 403, Origin=origin)
    api("actions/pause", {"queue": "@default"}, 415, Content_Type="text/plain")
    assert api.request("/", Host="rebound.example").status == 403
    assert api.request("/static/../app.py").status == 404
    assert "default-src 'none'" in api.request("/").headers["Content-Security-Policy"]


def test_a_token_is_needed_once_there_is_one(real, serve, monkeypatch):
    api = serve(real, token=TOKEN)
    api("server", status=401), api("server", status=401, Authorization="Bearer é")
    api("server", Authorization=f"Bearer {TOKEN}", Host="distq.example")
    with pytest.raises(distq.InputError, match="16 characters"):
        serve(real, token="short")
    monkeypatch.setattr("distq.web.server.is_loopback", lambda address: False)
    serve(real)("server", status=401)


def test_a_failed_job_shows_its_error_with_no_password_and_is_never_unpickled(stepped, real, serve):
    scenes.end_jobs(stepped, "no redis://app:s3cr@t@db/0 nor redis://db?password=s3cr")
    with mock.patch.object(Job, "restore", side_effect=AssertionError):
        api = serve(real)
        (bad,) = api("ended-jobs?failed=true")["items"]
        assert [job["outcome"] for job in api("ended-jobs")["items"]] == ["failed", "finished"]
    assert bad["error"].endswith(
        "ValueError: no redis://app:***@db/0 nor redis://db?password=***\n"
    )
    assert "s3cr" not in str(bad)
    real.delete("rq:job:bad", "rq:results:bad")
    assert api("ended-jobs?key=Job/default/bad")["items"] == [
        bad | {"status": "", "description": "", "error": bad["errorLine"]}
    ]


def test_the_overview_starts_with_what_is_wrong(stepped, real, url, serve, spawn):
    scenes.kill(stepped, "dead"), scenes.hold_jobs(stepped), scenes.shadow_a_hub(real)
    api = serve(real)

    def problems(partition=""):
        return [each["id"] for each in api(f"overview?partition={partition}")["problems"]]

    real.delete(stepped.space.key("leader"))
    assert problems() == ["no-worker", "no-leader", "dead", "no-rq-worker", "error", "longest-wait"]
    assert "stale" in problems("shadow")
    assert "is dead" in api("workloads/Pod/dead", status=409)["error"]
    assert api("details/Pod/dead")["sentence"] == "It waits because it hangs."
    spawn("-m", "distq", "worker", "--redis", url)
    distq.apply(real, [pod("a"), pod("b")])
    wait_for(
        lambda: sum(each["scheduled"] for each in api("overview")["samples"]) == 3
    )  # With a job.
    assert problems() == ["dead", "no-rq-worker", "error", "longest-wait"]


def test_throughput_is_kept_for_an_hour(scheduler):
    for seconds, waits in ((0, [1]), (3000, [10, 30]), (9, [20]), (600, [5])):
        scheduler.clock.advance(seconds)
        (throughput := Throughput(scheduler.space)).add(waits)
        throughput.send_if_due()
    assert [period[1:] for period in read_throughput(scheduler.space)] == [(3, 60, 30), (1, 5, 5)]


def test_a_hubs_workload_is_not_cancelled_here(real, serve):
    scenes.shadow_a_hub(real)
    answer = serve(real, allows_changes=True)(
        "actions/cancel?partition=shadow", {"keys": ["Placement/p"]}, 400
    )
    assert "delete it there" in answer["error"]


def test_an_outage_is_a_503_that_shows_no_password(serve):
    api = serve(distq.connect(f"redis://:hunter2@127.0.0.1:{free_port()}"))
    error = api("workloads", status=503)["error"]
    assert error.startswith("Redis: ") and "hunter2" not in error


def test_the_openapi_document_has_every_route_and_filter(real, serve):
    document = serve(real)("openapi.json")
    assert list(document["paths"]) == [route.path for route in ROUTES]
    names = {each["name"] for each in document["paths"]["/api/v1/workloads"]["get"]["parameters"]}
    assert names >= {"state", "namespace", "kind", "labelSelector", "limit", "continue"}
    named = set(re.findall(r"#/components/schemas/([^']+)", str(document)))
    assert named <= document["components"]["schemas"].keys()


@pytest.mark.parametrize(
    "command",
    [["-m", "distq", "run", "examples", "--serve"], ["scripts/busy_demo.py"]],
    ids=["run", "demo"],
)
def test_it_is_served_with_no_redis_until_sigterm(spawn, command):
    process = spawn(
        *command, "--port=0", cwd=ROOT, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    api = Api(
        next(filter(None, (re.search(r"http://[\d.:]+", line) for line in process.stderr)))[0]
    )
    wait_for(lambda: api("details/Pod/ml/sweep")["workload"]["state"] == "throttled")
    if api("server")["simulated"]:
        assert [each["id"] for each in api("overview")["problems"]] == ["unmatched", "longest-wait"]
    else:
        wait_for(lambda: api("ended-jobs")["total"])
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 0
