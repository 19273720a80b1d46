"""The shape of Kueue's baseline performance test, as Jobs on a real API server, under each in turn.

No Pods are made. A Job is marked complete once it has been unsuspended for its run time.
"""

from __future__ import annotations

import argparse
import heapq
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from local_kubernetes import LocalKubernetes, what_is_missing
from local_kueue import QPS, install_kueue, run_kueue, what_kueue_lacks
from local_redis import local_redis, wait_until

from benchmarks.measure import require
from distq.bridges.kubernetes.client import events
from distq.bridges.kubernetes.protocol import ApiError, Object
from distq.model.share import GROUP, PRIORITY_LABEL, QUEUE_LABEL

JOBS = "/apis/batch/v1/namespaces/default/jobs"
QUEUES = [f"c{cohort}-q{queue}" for cohort in range(5) for queue in range(6)]
QUOTA, BORROWING_LIMIT = 20, 100


class Size(NamedTuple):
    per_queue: int
    every: float
    seconds: float
    priority: int
    cpu: int


SIZES = {
    "small": Size(350, 0.1, 0.2, 50, 1),
    "medium": Size(100, 0.5, 0.5, 100, 5),
    "large": Size(50, 1.2, 1.0, 200, 20),
}


def configuration() -> Iterator[Object]:
    def kueue(kind: str, name: str, **fields: object) -> Object:
        metadata = {"name": name} | ({"namespace": "default"} if kind == "LocalQueue" else {})
        return {"apiVersion": f"{GROUP}/v1beta2", "kind": kind, "metadata": metadata, **fields}

    yield kueue("ResourceFlavor", "default")
    for name, size in SIZES.items():
        yield kueue("WorkloadPriorityClass", name, value=size.priority)
    quota = {"name": "cpu", "nominalQuota": QUOTA, "borrowingLimit": BORROWING_LIMIT}
    group = {"coveredResources": ["cpu"], "flavors": [{"name": "default", "resources": [quota]}]}
    for name in QUEUES:
        spec = {
            "cohortName": name.partition("-")[0],
            "namespaceSelector": {},
            "resourceGroups": [group],
            "preemption": {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"},
        }
        yield kueue("ClusterQueue", name, spec=spec)
        yield kueue("LocalQueue", name, spec={"clusterQueue": name})


def job(name: str) -> Object:
    size, _, queue = name.rpartition(".")[0].partition(".")
    container = {"name": "c", "image": "i", "resources": {"requests": {"cpu": SIZES[size].cpu}}}
    template = {"spec": {"restartPolicy": "Never", "containers": [container]}}
    metadata = {"name": name, "labels": {QUEUE_LABEL: queue, PRIORITY_LABEL: size}}
    spec = {"suspend": True, "template": template}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def size_of(name: str) -> Size:
    return SIZES[name.partition(".")[0]]


class Run:
    """Creates the Jobs and ends them, and measures by what the API server's watch shows."""

    def __init__(self, hub: LocalKubernetes, part: float) -> None:
        self._hub, self._lock = hub, threading.Lock()
        self._due = sorted(
            (n * size.every, f"{name}.{queue}.{n}")
            for name, size in SIZES.items()
            for queue in QUEUES
            for n in range(round(size.per_queue * part))
        )
        self.count, self.preemptions, self.cpu_seconds = len(self._due), 0, 0.0
        self.created: dict[str, float] = {}
        self.waits: dict[str, float] = {}
        self.done: set[str] = set()
        self._running: dict[str, tuple[float, str]] = {}
        self._endings: list[tuple[float, str]] = []
        self._used: Counter[str] = Counter()
        self.fullest = 0

    def measure(self) -> float:
        """Returns the seconds from the first creation to the last completion."""
        watch = self._hub.admin.watch(JOBS, self._hub.admin.list(JOBS)[1], 6000)
        with ThreadPoolExecutor(4) as creating, ThreadPoolExecutor(8) as ending:
            began = time.monotonic()
            threading.Thread(target=self._end_when_due, args=[ending], daemon=True).start()
            created = creating.map(
                self._create, *zip(*self._due, strict=True), [began] * self.count
            )
            for event in events(watch):
                if event["type"] != "BOOKMARK":
                    self._see(event["object"])
                if len(self.done) == self.count:
                    break
            list(created)
        require(len(self.done) == self.count, "every Job completes")
        return time.monotonic() - began

    def _create(self, after: float, name: str, began: float) -> None:
        time.sleep(max(began + after - time.monotonic(), 0))
        self.created[name] = time.monotonic()
        self._hub.admin.request("POST", JOBS, job(name))

    def _see(self, body: Object) -> None:
        name, now = body["metadata"]["name"], time.monotonic()
        is_done, size = "completionTime" in body["status"], size_of(name)
        cohort = name.split(".")[1].partition("-")[0]
        with self._lock:
            if not (is_done or body["spec"]["suspend"]):
                if name not in self._running:
                    self._used[cohort] += size.cpu
                    self.fullest = max(self.fullest, self._used[cohort])
                    self.waits.setdefault(name, now - self.created[name])
                    heapq.heappush(self._endings, (now + size.seconds, name))
                began = self._running.get(name, (now,))[0]
                self._running[name] = began, body["metadata"]["resourceVersion"]
            elif run := self._running.pop(name, None):
                self._used[cohort] -= size.cpu
                self.cpu_seconds += size.cpu * (now - run[0])
                self.preemptions += not is_done
            if is_done:
                self.done.add(name)

    def _end_when_due(self, pool: ThreadPoolExecutor) -> None:
        while len(self.done) < self.count:
            time.sleep(0.01)
            with self._lock:
                while self._endings and self._endings[0][0] <= time.monotonic():
                    pool.submit(self._end, heapq.heappop(self._endings)[1])

    def _end(self, name: str) -> None:
        """The write is refused if the Job has been suspended meanwhile."""
        at = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        conditions = [{"type": t, "status": "True"} for t in ("SuccessCriteriaMet", "Complete")]
        status = {"startTime": at, "completionTime": at, "succeeded": 1, "conditions": conditions}
        while (run := self._running.get(name)) and time.monotonic() >= run[0] + size_of(
            name
        ).seconds:
            with suppress(ApiError):
                body = {"metadata": {"resourceVersion": run[1]}, "status": status}
                self._hub.admin.request("PATCH", f"{JOBS}/{name}/status", body)
                return
            time.sleep(0.02)


def cpu_of(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / 100


def measure(contestant: str, part: float) -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        local_redis() as url,
        LocalKubernetes(Path(folder)) as hub,
    ):
        hub.start()
        install_kueue(hub)
        for body in configuration():
            hub.create(body)
        options = f"--redis={url}", f"--kubeconfig={hub.kubeconfig}", f"--kube-qps={QPS}"
        worker = "env", sys.executable, "-m", "distq", "worker", "--kubernetes", "--kueue", *options
        process = run_kueue(hub) if contestant == "Kueue" else hub.run(*worker)

        def are_active() -> bool:
            queues = hub.admin.list(f"/apis/{GROUP}/v1beta2/localqueues")[0]
            found = [c for q in queues for c in q.get("status", {}).get("conditions", ())]
            return sum(c["status"] == "True" for c in found) == len(QUEUES)

        wait_until(are_active, f"{contestant} has taken the queues on", 90)
        pids = {contestant: process.pid, "the API server": hub.api_server.pid}
        before, own = {name: cpu_of(pid) for name, pid in pids.items()}, time.process_time()
        seconds = (run := Run(hub, part)).measure()
        spent = [f"{name} {cpu_of(pid) - before[name]:.0f}" for name, pid in pids.items()]
    quota, needed = QUOTA * len(QUEUES), sum(size_of(n).cpu * size_of(n).seconds for n in run.done)
    waits = {s: mean(w for n, w in run.waits.items() if n.startswith(s)) for s in SIZES}
    print(f"{contestant}: {run.count:,} Jobs in {seconds:.1f} s, {run.preemptions} preemptions")
    print(f"  Quota held: {run.cpu_seconds / seconds / quota:.0%}", end="")
    print(f", put to use: {needed / seconds / quota:.0%}; the fullest cohort: {run.fullest}")
    print("  Mean waits:", ", ".join(f"{size} {wait:.1f} s" for size, wait in waits.items()))
    print(f"  CPU seconds: {', '.join(spent)}, this benchmark {time.process_time() - own:.0f}")
    print(f"  Creating took {max(run.created.values()) - min(run.created.values()):.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", type=float, default=0.2, help="of the 15,000 workloads")
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--only", choices=["distq", "Kueue"])
    args = parser.parse_args()
    if missing := what_is_missing() or what_kueue_lacks():
        raise SystemExit(missing)
    for contestant in ([args.only] if args.only else ["distq", "Kueue"]) * args.runs:
        measure(contestant, args.part)


if __name__ == "__main__":
    main()
