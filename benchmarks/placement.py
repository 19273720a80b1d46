"""From manifests to report, and one worker's loop, in turns with OCM's or Karmada's own cycle.

PROGRAM is given the path of a hub, as a JSON List. It runs upstream's cycle for each placement or
binding in order, each seeing the decisions before it: OCM's as PlacementDecisions, and Karmada's as
resources that the clusters report as allocated. It prints
{"seconds": for those cycles, "decisions": {key: {cluster: replicas, or null for OCM}}}.
"""

from __future__ import annotations

import argparse
import gc
import json
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from local_redis import local_redis

import distq
from benchmarks.make_fleet import make_fleet
from benchmarks.make_hubs import make_karmada
from benchmarks.measure import empty, require, spread
from benchmarks.scheduler import measure, sequential
from distq.manifests.parsing import parse_objects

HUBS = {"ocm": (make_fleet, 2000, 2000), "karmada": (make_karmada, 100, 5000)}
"""What makes each hub, and its usual numbers of clusters and workloads."""
CYCLE, SIMULATE, LOOP = "upstream's cycle", "simulate", "the worker's loop"

Hub = list[dict[str, Any]]
Decision = dict[str, int | None]


def decision(clusters: Iterable[str], replicas: Mapping[str, int]) -> Decision:
    return {name: replicas.get(name) for name in clusters}


def upstream(program: str, hub: Hub) -> tuple[float, dict[str, Decision]]:
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump({"apiVersion": "v1", "kind": "List", "items": hub}, file)
        file.flush()
        result = json.loads(subprocess.check_output([program, file.name]))
    return result["seconds"], result["decisions"]


def simulate(client: Any, hub: Hub) -> tuple[float, dict[str, Decision]]:
    empty(client)
    gc.collect()  # Or else this run would pay for freeing the last one's snapshot.
    start = time.perf_counter()
    workloads = distq.simulate(hub, redis=client).to_dict()["workloads"]
    seconds = time.perf_counter() - start
    return seconds, {key: decision(w["clusters"], w["replicas"]) for key, w in workloads.items()}


def require_same(found: dict[str, Decision], expected: dict[str, Decision], who: str) -> None:
    others = sorted(key for key in found | expected if found.get(key) != expected.get(key))
    require(not others, f"{who} has the sequential decisions (not for {len(others)}: {others[:3]})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hub", choices=HUBS)
    parser.add_argument("--peer", metavar="PROGRAM", help="Without it, only distq is timed.")
    parser.add_argument("--clusters", type=int)
    parser.add_argument("--workloads", type=int)
    parser.add_argument(
        "--runs", type=int, default=3, help="Of PROGRAM. Five of distq follow each."
    )
    args = parser.parse_args()
    make, clusters, count = HUBS[args.hub]
    clusters, count = args.clusters or clusters, args.workloads or count
    hub, with_one = make(clusters, count, seed=1), make(clusters, 1, seed=1)
    manifests = list(parse_objects(hub).values())
    results = sequential(manifests)
    expected = {key: decision(*result[1:3]) for key, result in results.items()}
    rates: dict[str, list[float]] = defaultdict(list)
    ratios: dict[str, list[float]] = defaultdict(list)
    whole = []
    with local_redis() as url:
        client = distq.connect(url)
        simulate(client, with_one)  # Redis loads the scripts.
        for _ in range(args.runs):
            if args.peer:
                seconds, decisions = upstream(args.peer, hub)
                require_same(decisions, expected, "upstream")
                rates[CYCLE].append(count / seconds)
            for _ in range(5):
                (fixed, _), (seconds, decisions) = simulate(client, with_one), simulate(client, hub)
                require_same(decisions, expected, "the report")
                whole.append(seconds)
                rates[SIMULATE].append((count - 1) / (seconds - fixed))
                rates[LOOP].append(measure(client, manifests, results)[0])
                for name in (SIMULATE, LOOP) if args.peer else ():
                    ratios[name].append(rates[name][-1] / rates[CYCLE][-1])
    for name, values in rates.items():
        ratio = f", {spread(ratios[name], 1)} times upstream" if name in ratios else ""
        print(f"{name}: {spread(values)} decisions a second{ratio}")
    print(f"simulate, with the clusters: {spread(whole, 2)} s")


if __name__ == "__main__":
    main()
