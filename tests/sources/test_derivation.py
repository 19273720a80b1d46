"""What comes of Deployments, Jobs and policies, in one go."""

import json

import pytest

import distq
from tests.builders import (
    KUEUE,
    OCM,
    binding,
    controller,
    in_share,
    karmada_cluster,
    managed_cluster,
    manifest,
    other_jobs,
    placement,
    pod,
    pod_group,
    propagation_policy,
    throttle,
)

DONE = {"conditions": [{"type": "Complete", "status": "True"}]}


def workloads(*objects):
    return distq.simulate(objects).to_dict()["workloads"]


def names(*objects):
    return [key.rpartition("/")[2] for key in workloads(*objects)]


def owned(body, kind, name):
    return body | {
        "metadata": body["metadata"] | {"ownerReferences": [{"kind": kind, "name": name}]}
    }


def exported_pod(name, app="web", **options):
    return pod(name, 1, labels={"app": app}, nodeName="n", **options)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (controller("Deployment", "a"), ["a-deployment-0"]),
        (controller("ReplicaSet", "a", replicas=2), ["a-replicaset-0", "a-replicaset-1"]),
        (controller("StatefulSet", "a", replicas=2, ordinals={"start": 3}), ["a-3", "a-4"]),
        (controller("Deployment", "a", replicas=0), []),
        (controller("Deployment", "a", deletionTimestamp="2026-01-01T00:00:00Z"), []),
        (controller("Job", "a", parallelism=5, completions=2), ["a-job-0", "a-job-1"]),
        (
            controller("Job", "a", parallelism=5, completions=9, status={"succeeded": 8}),
            ["a-job-0"],
        ),
        (controller("Job", "a", suspend=True), []),
        (controller("Job", "a", status=DONE), []),
    ],
)
def test_a_controller_becomes_its_pods(source, expected):
    assert names(source) == expected


def test_long_names_stay_apart():
    assert len(names(*(controller("Deployment", "a" * 250 + end, replicas=2) for end in "xy"))) == 4


def test_a_jobs_pods_are_throttled_as_a_gang():
    job = controller("Job", "a", parallelism=3, pod_labels={"scheduling.x-k8s.io/pod-group": "g"})
    found = workloads(throttle(cpu=2), pod_group("g", 3, group="scheduling.x-k8s.io"), job)
    assert [each["state"] for each in found.values()] == ["throttled"] * 3


def test_a_job_that_waits_for_kueue_starts_whole_and_each_generate_name_is_another():
    job = controller("Job", "", parallelism=2, suspend=True, labels={f"{KUEUE}/queue-name": "s"})
    job["metadata"]["generateName"] = "train-"
    found = workloads(distq.share("s", guaranteed={"cpu": 3}), job, job)
    assert [each["state"] for each in found.values()] == ["scheduled"] * 2 + ["throttled"] * 2


def started(*objects, cpu, share="s"):
    found = workloads(distq.share(share, guaranteed={"cpu": cpu}), *objects)
    return sum(each["state"] == "scheduled" for each in found.values()), len(found)


@pytest.mark.parametrize(("cpu", "pods"), [(1, 0), (2, 2), (4, 4), (9, 6)])
def test_a_job_with_a_least_parallelism_starts_as_many_pods_as_fit(cpu, pods):
    least = {f"{KUEUE}/job-min-parallelism": "2"}
    job = controller("Job", "a", parallelism=6, annotations=least, **in_share("s"))
    assert started(job, cpu=cpu) == (pods, 6)


@pytest.mark.parametrize(("policy", "pods"), [("OrderedReady", 2), ("Parallel", 0)])
def test_a_stateful_set_starts_whole_only_if_it_makes_its_pods_at_once(policy, pods):
    body = controller("StatefulSet", "a", replicas=3, podManagementPolicy=policy, **in_share("s"))
    assert started(body, cpu=2) == (pods, 3)


@pytest.mark.parametrize("job", other_jobs("s"), ids=lambda job: job["kind"])
def test_other_kinds_of_job_start_whole(job, caplog):
    pods = 4 if job["kind"] == "RayJob" else 3
    assert [started(job, cpu=cpu) for cpu in (2.9, 3)] == [(0, pods), (pods, pods)]
    assert not caplog.text


def test_the_default_local_queue_takes_what_names_no_queue_in_its_namespace():
    job = controller("Job", "a", parallelism=2, suspend=True)
    elsewhere = pod("elsewhere", 9, namespace="other")
    assert started(job, pod("b", 2), elsewhere, cpu=3, share="default") == (3, 4)


def test_an_exported_pod_takes_its_owners_queue():
    web = controller("Deployment", "web", replicas=2, **in_share("s"))
    pods = (pod(f"web-5d-{n}", 1, labels={"app": "web"}) for n in "xy")
    assert started(web, *pods, cpu=1) == (1, 2)


def test_a_pod_with_claims_is_held_only_in_a_share():
    claims = [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]
    pods = pod("a", resourceClaims=claims, **in_share("s")), pod("b", resourceClaims=claims)
    found = workloads(distq.share("s", guaranteed={"cpu": 1}), *pods)
    assert [each["reason"] for each in found.values()] == ["UncountedClaims", "Admitted"]


@pytest.mark.parametrize(("kind", "warnings"), [("SparkApplication", 1), ("CronJob", 0)])
def test_an_unknown_kind_that_names_a_queue_draws_a_warning(kind, warnings, caplog):
    workloads(manifest("batch/v1", kind, "a", **in_share("s")))
    said = [each.message for each in caplog.records if not hasattr(each, "is_note")]
    assert ["it names a queue" in message for message in said] == [True] * warnings


@pytest.mark.parametrize(
    "exported",
    [
        [owned(exported_pod(f"web-5d-{n}"), "ReplicaSet", "web-5d") for n in "xy"],
        [
            owned(controller("ReplicaSet", "web-5d", replicas=2), "Deployment", "web"),
            *(owned(exported_pod(f"web-5d-{n}"), "ReplicaSet", "web-5d") for n in "xy"),
        ],
        [exported_pod(f"web-5d-{n}") for n in "xy"],
    ],
)
def test_an_export_is_counted_once_and_made_up_to_its_replicas(exported):
    assert names(controller("Deployment", "web", replicas=2), *exported) == ["web-5d-x", "web-5d-y"]
    assert len(names(*exported, controller("Deployment", "web", replicas=3))) == 3


def test_another_pod_of_a_like_name_is_not_taken_for_a_replica():
    other = exported_pod("web-admin", app="admin")
    assert names(controller("Deployment", "web"), other) == ["web-admin", "web-deployment-0"]


@pytest.mark.parametrize("policies", [[], [propagation_policy("p", "y")]])
def test_an_exported_binding_wins(policies):
    given = binding("web-deployment", 2, clusters=[{"name": "x", "replicas": 2}])
    given["spec"]["resource"]["name"] = "web"
    objects = karmada_cluster("x"), controller("Deployment", "web", replicas=5), given, *policies
    assert [each["replicas"] for each in workloads(*objects).values()] == [{"x": 2}]


def test_a_claimed_pod_becomes_a_binding_and_a_kind_with_unknown_replicas_gets_a_warning(caplog):
    policy = propagation_policy("p", selects={"apiVersion": "v1", "kind": "Pod", "name": "a"})
    policy["spec"]["resourceSelectors"].append({"apiVersion": "x.io/v1", "kind": "Set"})
    bare = manifest("cluster.karmada.io/v1alpha1", "Cluster", "x")
    found = workloads(bare, policy, pod("a"), pod("b"), manifest("x.io/v1", "Set", "s", replicas=3))
    assert {key: each["replicas"] for key, each in found.items()} == {
        "Pod/default/b": {},
        "ResourceBinding/default/a-pod": {"x": 1},
        "ResourceBinding/default/s-set": {"x": 0},
    }
    assert "Set.x.io/default/s: distq does not interpret" in caplog.text
    assert "taken to serve every API: Cluster/x" in caplog.text


def test_a_policys_anti_affinity_reaches_the_bindings():
    policy = propagation_policy("p")
    policy["spec"]["placement"] = {
        "workloadAffinity": {"antiAffinity": {"groupByLabelKey": "tier"}},
        "spreadConstraints": [{"maxGroups": 1}],
    }
    twins = [controller("Deployment", name, labels={"tier": "db"}) for name in "ab"]
    settings = distq.Settings(karmada_features=["WorkloadAffinity"])
    report = distq.simulate([*map(karmada_cluster, "xy"), policy, *twins], settings=settings)
    assert [each["clusters"] for each in report.to_dict()["workloads"].values()] == [["x"], ["y"]]


@pytest.mark.parametrize(
    ("name", "clusters"), [("global", ["a", "b", "c"]), ("default", ["a", "b"])]
)
def test_ocms_own_sets_are_supplied(name, clusters):
    labels = {"a": {}, "b": {f"{OCM}/clusterset": "default"}, "c": {f"{OCM}/clusterset": "other"}}
    members = [
        manifest(f"{OCM}/v1", "ManagedCluster", n, labels=each) for n, each in labels.items()
    ]
    bound = manifest(f"{OCM}/v1beta2", "ManagedClusterSetBinding", name)
    assert workloads(*members, bound, placement("p"))["Placement/default/p"]["clusters"] == clusters


def test_older_api_versions_are_read():
    selector = {"selectorType": "LegacyClusterSetLabel"}
    by_cpu = {"mode": "Exact", "configurations": [{"name": "ResourceAllocatableCPU"}]}
    found = workloads(
        manifest(f"{OCM}/v1beta1", "ManagedClusterSet", "all", clusterSelector=selector),
        manifest(f"{OCM}/v1alpha1", "ManagedClusterSetBinding", "all"),
        *(
            managed_cluster(name, cpu=cpu, labels={f"{OCM}/clusterset": "all"})
            for name, cpu in (("a", 1), ("b", 2))
        ),
        placement("p", 1, prioritizerPolicy=by_cpu) | {"apiVersion": f"{OCM}/v1alpha1"},
        pod_group("g", 2, group="scheduling.sigs.k8s.io"),
        controller("Deployment", "d", pod_labels={"pod-group.scheduling.sigs.k8s.io": "g"})
        | {"apiVersion": "extensions/v1beta1"},
    )
    assert found["Placement/default/p"]["clusters"] == ["b"]
    assert found["Pod/default/d-deployment-0"]["reason"] == "MissingMembers"


def test_volcanos_pod_group_is_a_gang():
    group = pod_group("g", 2, group="scheduling.volcano.sh")
    a, b = (pod(name, annotations={"scheduling.k8s.io/group-name": "g"}) for name in "ab")
    assert workloads(group, a)["Pod/default/a"]["reason"] == "MissingMembers"
    assert {each["state"] for each in workloads(group, a, b).values()} == {"scheduled"}


def test_a_source_can_be_explained_and_is_checked():
    web = controller("Deployment", "web")
    assert distq.explain([web], "deployment/web").to_dict()["key"] == "Pod/default/web-deployment-0"
    with pytest.raises(distq.NotFound, match="no Pod or binding comes from"):
        distq.explain([controller("Job", "a", suspend=True)], "Job/a")
    with pytest.raises(distq.InputError, match=r"Deployment/web: spec\.replicas: expected int"):
        distq.simulate([controller("Deployment", "web", replicas="two")])


@pytest.mark.parametrize(
    "sources",
    [
        [controller("Deployment", "a", replicas=10**9)],
        [
            controller(
                "Job", "a", parallelism=1000, pod_labels={f"k{n}": "v" * 60 for n in range(5000)}
            )
        ],
    ],
)
def test_too_many_pods_are_refused_before_any_is_made(sources):
    with pytest.raises(distq.InputError, match="more than 150,000 Pods"):
        distq.simulate(sources)


def test_a_diff_follows_an_edit_of_an_exported_hubs_sources(cli, tmp_path):
    def moves(*edits, without=()):
        (tmp_path / "edit.json").write_text(json.dumps([karmada_cluster("x"), *edits]))
        files, options = (
            (tmp_path / "hub.json", tmp_path / "edit.json"),
            [f"--without={key}" for key in without],
        )
        found = json.loads(cli("run", *files, "--diff", "-o", "json", *options).stdout)["moves"]
        return {key.rpartition("/")[2]: m["to"] and m["to"]["replicas"] for key, m in found.items()}

    given = binding("web-deployment", 2, clusters=[{"name": "x", "replicas": 2}])
    given["spec"]["placement"]["clusterAffinity"] = {"clusterNames": ["x"]}
    given["spec"]["resource"]["name"] = "web"
    policy = propagation_policy("p", "x", selects={"name": "web"})
    hub = [*map(karmada_cluster, "xy"), controller("Deployment", "web", replicas=2), policy, given]
    hub += [
        controller("StatefulSet", "db", replicas=2),
        *(exported_pod(f"db-{n}", "db") for n in "01"),
    ]
    (tmp_path / "hub.json").write_text(json.dumps(hub))

    assert moves() == {}
    assert moves(controller("Deployment", "web", replicas=5)) == {"web-deployment": {"x": 5}}
    assert moves(propagation_policy("p", "y", selects={"name": "web"})) == {
        "web-deployment": {"y": 2}
    }
    assert moves(controller("StatefulSet", "db", replicas=1)) == {"db-1": None}
    assert moves(controller("StatefulSet", "db", replicas=3)) == {"db-2": {}}
    gone = dict.fromkeys(["db-0", "db-1", "web-deployment"])
    assert moves(without=["Deployment/web", "StatefulSet/default/db"]) == gone
