"""How many OCM placements one worker schedules in a second, on a real API server.

The hub is loaded first. The time runs from the first placement that gets a status to the last.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from pathlib import Path

import redis
from local_kubernetes import LocalKubernetes, what_is_missing
from local_redis import local_redis

import distq
from benchmarks.make_fleet import GROUP, make_fleet
from benchmarks.measure import spread
from distq.bridges.kubernetes.client import events
from distq.bridges.kubernetes.intake import Endpoint


def measure(size: int) -> float:
    objects = make_fleet(size, size, seed=1)
    with (
        tempfile.TemporaryDirectory() as folder,
        local_redis() as url,
        LocalKubernetes(Path(folder)) as hub,
    ):
        hub.start("ocm")
        for name in {body["metadata"].get("namespace") for body in objects} - {None}:
            hub.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        for body in objects:
            hub.create(body)
        path = Endpoint(f"{GROUP}/v1beta1", "Placement").path()
        watch = hub.admin.watch(path, hub.admin.list(path)[1], 200)
        options = (
            "--kubernetes",
            "--all-placements",
            "--kube-qps=5000",
            f"--kubeconfig={hub.kubeconfig}",
        )
        hub.run("env", sys.executable, "-m", "distq", "worker", f"--redis={url}", *options)
        times: dict[str, float] = {}
        for event in events(watch):
            times.setdefault(event["object"]["metadata"]["uid"], time.perf_counter())
            if len(times) == size:
                break

        written = {}
        for page in hub.admin.list(Endpoint(f"{GROUP}/v1beta1", "PlacementDecision").path())[0]:
            owner = page["metadata"]["ownerReferences"][0]["name"]
            key = f"Placement/{page['metadata']['namespace']}/{owner}"
            decisions = page.get("status", {}).get("decisions", [])  # An empty page has no status.
            written[key] = [decision["clusterName"] for decision in decisions]
        decided = distq.status(redis.Redis.from_url(url)).to_dict()["workloads"]
    if len(times) != size or written != {key: state["clusters"] for key, state in decided.items()}:
        raise SystemExit("The hub does not have distq's decisions, so there is no result.")
    return size / (max(times.values()) - min(times.values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=500, help="clusters, and also placements")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    if missing := what_is_missing():
        raise SystemExit(missing)
    rates = [measure(args.size) for _ in range(args.runs)]
    print(f"{spread(rates)} placements a second")


if __name__ == "__main__":
    main()
