"""What is derived in a partition follows its sources."""

import json
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import distq
from distq.bridges.kubernetes.requests import Register
from distq.bridges.registry import open_partition
from distq.store import sources
from distq.store.requests import FetchSources, StoreSources
from tests.builders import controller, karmada_cluster, manifest, pod, propagation_policy, throttle
from tests.support import just_before

WEB = "Deployment/default/web"


def web(replicas=2, cpu=1):
    return controller("Deployment", "web", cpu, replicas=replicas)


def derive(client, *objects, **options):
    return distq.apply(client, objects, derive=True, **options)


def stored(client, partition="default"):
    return set(distq.status(client, partition=partition).to_dict()["workloads"])


def test_apply_skips_sources_unless_it_is_asked(client):
    assert distq.apply(client, [web()]) == {}
    pods = [f"Pod/default/web-deployment-{n}" for n in range(3)]
    assert derive(client, web()) == dict.fromkeys([*pods[:2], WEB], "created")
    assert set(derive(client, web()).values()) == {"unchanged"}
    assert derive(client, web(1)) == {pods[0]: "unchanged", pods[1]: "deleted", WEB: "configured"}
    assert distq.delete(client, "deployment/web") == [WEB]
    assert (stored(client), distq.delete(client, WEB), client.keys("*source*")) == (set(), [], [])


def test_new_pods_of_an_edited_template_must_be_admitted_again(scheduler):
    derive(scheduler.client, throttle(cpu=4), web(2, cpu=2))
    scheduler.settle()
    derive(scheduler.client, web(2, cpu=3))
    scheduler.settle()
    assert (len(scheduler.named("throttled")), scheduler.used()["cpu"]) == (1, "3")


def test_a_policy_claims_what_was_applied_before_it_and_lets_go_when_it_is_deleted(scheduler):
    client = scheduler.client
    derive(client, *map(karmada_cluster, "xy"), web())
    derive(client, propagation_policy("all", "x", kind="ClusterPropagationPolicy"))
    scheduler.settle()
    assert (scheduler.named("scheduled"), scheduler["web-deployment"]["replicas"]) == (
        {"web-deployment"},
        {"x": 2},
    )
    derive(client, propagation_policy("own", "y"))
    scheduler.settle()
    assert scheduler["web-deployment"]["replicas"] == {"y": 2}
    distq.delete(client, ["PropagationPolicy/own", "ClusterPropagationPolicy/all"])
    scheduler.settle()
    assert scheduler.named("scheduled") == {"web-deployment-0", "web-deployment-1"}


changes = st.one_of(
    st.builds(
        controller,
        st.sampled_from(["Deployment", "StatefulSet"]),
        st.sampled_from("ab"),
        st.integers(1, 2),
        replicas=st.integers(0, 2),
    ),
    st.builds(pod, st.just("c")),
    st.builds(
        propagation_policy,
        st.sampled_from("pq"),
        st.sampled_from("xy"),
        selects=st.sampled_from(
            [{}, {"name": "a"}, {"kind": "StatefulSet", "namespace": "default"}]
        ),
        kind=st.sampled_from(["PropagationPolicy", "ClusterPropagationPolicy"]),
    ),
)


@settings(max_examples=30)
@given(
    steps=st.lists(
        st.tuples(changes, st.sampled_from([True, True, False])), min_size=4, max_size=10
    )
)
def test_any_order_of_changes_ends_as_applying_the_outcome_at_once_does(real, steps):
    real.flushall()
    left = {}
    for body, is_applied in steps:
        key = f"{body['kind']}/{body['metadata']['name']}"
        left[key] = body if is_applied else None
        derive(real, body) if is_applied else distq.delete(real, key)
    derive(real, *filter(None, left.values()), partition="at-once")
    objects = (
        real.hgetall(open_partition(real, name).key("objects")) for name in ("default", "at-once")
    )
    assert next(objects) == next(objects)


@pytest.mark.parametrize(
    ("before", "first", "second", "expected"),
    [
        ([], web(), propagation_policy("p"), ["ResourceBinding/default/web-deployment"]),
        ([], propagation_policy("p"), web(), ["ResourceBinding/default/web-deployment"]),
        ([web(2)], web(1), web(3), ["Pod/default/web-deployment-0"]),
        (
            [web(3), propagation_policy("p")],
            propagation_policy("p", selects={"name": "other"}),
            web(1),
            ["Pod/default/web-deployment-0"],
        ),
    ],
)
def test_two_applies_at_once_leave_nothing_behind(client, before, first, second, expected):
    derive(client, *before)
    with just_before(client, StoreSources, lambda: derive(client, second)):
        derive(client, first)
    assert stored(client) == set(expected)


def test_an_edit_reads_only_the_sources_that_it_may_affect(real):
    others = [manifest("v1", "ConfigMap", f"c{n}", namespace=f"n{n % 2}") for n in range(1200)]
    every = propagation_policy(
        "p", selects={"apiVersion": "v1", "kind": "ConfigMap"}, namespace="n0"
    )
    derive(real, *others, web())
    assert len(derive(real, every)) == 601
    with mock.patch.object(sources, "FetchSources", wraps=FetchSources) as fetch:
        derive(real, web(3))
    assert {key for call in fetch.call_args_list for key in call.args[0]} == {WEB}


def test_a_secret_is_kept_by_name_only_and_a_live_partition_derives_nothing(client, caplog):
    derive(
        client,
        manifest("v1", "Secret", "s", annotations={"a": "hunter2"}) | {"data": {"p": "hunter2"}},
    )
    assert b"hunter2" not in client.hget(
        open_partition(client, "default").key("sources"), "Secret/default/s"
    )
    open_partition(client, "live").send(Register("kubernetes"))
    assert list(derive(client, web(), pod("a"), partition="live")) == ["Pod/default/a"]
    assert "nothing is derived" in caplog.text


def test_each_apply_of_a_generate_name_makes_another(client):
    nameless = pod("") | {"metadata": {"generateName": "sleeper-"}}
    assert len(distq.apply(client, [nameless, nameless]) | distq.apply(client, [nameless])) == 3


def test_the_commands_take_sources(cli, url, real, tmp_path):
    (file := tmp_path / "app.json").write_text(json.dumps([web(), controller("Job", "once")]))
    assert "Job.batch/default/once created" in cli("apply", "--derive", file, "--redis", url).stdout
    assert cli("explain", "Job/once", "--redis", url).stdout.startswith("Pod/default/once-job-0")
    cli("delete", "Job/once", "--redis", url)
    cli("delete", "-f", file, "--redis", url)
    assert "not found" in cli("delete", "Deployment/web", "--redis", url, code=1).stderr
    assert stored(real) == set()
