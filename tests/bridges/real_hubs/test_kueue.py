"""The same Jobs under Kueue's own controller and under distq, and the move between them."""

import pytest
from local_kueue import install_kueue, run_kueue, what_kueue_lacks

from tests.bridges.kubernetes.test_jobs import Team, job
from tests.bridges.real_hubs.support import listed, stop
from tests.builders import KUEUE, cohort, flavored_queue, kueue

SPOT = {"key": "spot", "operator": "Exists", "effect": "NoSchedule"}
WAITS = None


def queue(name, under, **cpus):
    sizes = {flavor: {"cpu": cpu} for flavor, cpu in cpus.items()}
    own, local = flavored_queue(name, sizes, cohort=under, reclaim="Any", within="LowerPriority")
    own["spec"].pop("fairSharing")
    return own, local


@pytest.fixture
def team(live):
    if missing := what_kueue_lacks():
        pytest.skip(missing)
    live.server.start()
    install_kueue(live.server)
    live.server.run_component("kube-controller-manager", "--controllers=job")
    live.create(cohort("left", "top"), cohort("right", "top"))
    team = Team(live, is_gated=False)
    team.create(
        kueue("ResourceFlavor", "reserved", nodeLabels={"kind": "reserved"}),
        kueue("ResourceFlavor", "spot", nodeLabels={"kind": "spot"}, tolerations=[SPOT]),
        kueue("WorkloadPriorityClass", "low") | {"value": -1},
        kueue("WorkloadPriorityClass", "high") | {"value": 1},
        *queue("a", "left", reserved=2, spot=3),
        *queue("b", "right", reserved=2),
    )
    return team


def submit(team, name, pods, queue="a", priority=None, **spec):
    labels = {f"{KUEUE}/priority-class": priority} if priority else {}
    team.create(job(name, pods, queue, labels, suspend=True, **spec))


def comes_to(team, **expected):
    """Each unfinished Job's flavor and Pods. The queues' status shows that all have been seen."""

    def read():
        found = {}
        for name, each in listed(team.live, "batch/v1", "Job", team.name).items():
            spec, pod = each["spec"], each["spec"]["template"]["spec"]
            flavor = pod.get("nodeSelector", {}).get("kind")
            if "completionTime" not in each["status"]:
                is_clean = spec["suspend"] and not flavor and not pod.get("tolerations")
                found[name] = WAITS if is_clean else (flavor, len(team.started(f"{name}-")))
                assert is_clean or (SPOT in pod.get("tolerations", [])) == (flavor == "spot")
        queues = listed(team.live, f"{KUEUE}/v1beta2", "LocalQueue", team.name).values()
        statuses = [each.get("status", {}) for each in queues]
        counts = [sum(s.get(f"{n}Workloads", 0) for s in statuses) for n in ("pending", "admitted")]
        return found, counts

    waiting = list(expected.values()).count(WAITS)
    team.live.until(read, (expected, [waiting, len(expected) - waiting]))


@pytest.mark.parametrize("controller", ["Kueue", "distq"])
def test_both_admit_borrow_shrink_and_preempt_alike(live, team, controller):
    run_kueue(live.server) if controller == "Kueue" else live.start("--kueue")
    submit(team, "own", 2)
    comes_to(team, own=("reserved", 2))
    submit(team, "borrower", 2, priority="low")
    jobs = {"own": ("reserved", 2), "borrower": ("reserved", 2)}
    comes_to(team, **jobs)
    submit(team, "next", 2, priority="high")
    comes_to(team, **(jobs := jobs | {"next": ("spot", 2)}))
    submit(team, "elastic", 5, priority="low", annotations={f"{KUEUE}/job-min-parallelism": "1"})
    comes_to(team, **(jobs := jobs | {"elastic": ("spot", 1)}))
    submit(team, "huge", 9)
    comes_to(team, **(jobs := jobs | {"huge": WAITS}))

    submit(team, "owner", 2, "b")
    comes_to(team, **(jobs := jobs | {"owner": ("reserved", 2), "borrower": WAITS}))
    team.finish(*team.started("next-"))
    del jobs["next"]
    comes_to(team, **(jobs := jobs | {"borrower": ("spot", 2)}))
    team.finish(team.started("own-")[0])
    submit(team, "small", 1, priority="low")
    comes_to(team, **jobs | {"own": ("reserved", 1), "small": ("reserved", 1)})


def test_a_cluster_goes_from_kueue_to_distq_and_back(live, team):
    def hold(policy):
        team.patch(queue("a", "left", spot=0)[0], spec={"stopPolicy": policy})

    controller = run_kueue(live.server)
    jobs = {}
    for name, pods, state in [("p", 4, ("reserved", 4)), ("q", 3, ("spot", 3)), ("r", 3, WAITS)]:
        submit(team, name, pods)
        comes_to(team, **(jobs := jobs | {name: state}))
    pods = {each["metadata"]["uid"] for each in team.started()}

    stop(controller)
    for workload in live.list(f"{KUEUE}/v1beta2", "Workload"):
        live.patch(workload, metadata={"finalizers": None})
        live.delete(workload)
    worker = live.start("--kueue")
    team.reaches(job("r"), "Throttled")
    assert {each["metadata"]["uid"] for each in team.started()} == pods
    team.finish(*team.started("q-"))
    comes_to(team, p=("reserved", 4), r=("spot", 3))

    hold("Hold")
    submit(team, "s", 2)
    team.reaches(job("s"), "Throttled")
    team.finish(*team.started())
    comes_to(team, s=WAITS)
    stop(worker)
    run_kueue(live.server)
    hold("None")
    comes_to(team, s=("reserved", 2))
