"""With very many workloads: the API's answers, the commands, and what open tabs cost a worker."""

from __future__ import annotations

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from typing import Any

import redis
from local_redis import free_port, local_redis

import distq
from benchmarks import tenants
from benchmarks.measure import require, resident_mb, running, spread
from distq.bridges.registry import open_partition
from distq.queue.admin import Admin
from distq.store.backlog import wait_until_settled

NAMESPACES, TIMED_PODS, TAB_PAUSE = 100, 20_000, 2


def pod(name: str, namespace: str, number: int) -> dict[str, Any]:
    labels = {"team": f"t{number % 7}", "task": name}
    container = {"name": "c", "resources": {"requests": {"cpu": f"{100 + number % 900}m"}}}
    metadata = {"name": name, "namespace": namespace, "labels": labels}
    spec = {"containers": [container]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def store_pods(client: Any, count: int) -> str:
    """One throttle admits half of them, so its line is as long as can be. Returns a waiter."""
    each = [distq.throttle("own", count=count, namespace=f"n{n}") for n in range(NAMESPACES)]
    distq.apply(client, [distq.throttle("all", count=count // 2, selector="team", namespace=None)])
    distq.apply(client, [*each, distq.throttle("own", count=count, namespace="timed")])
    for first in range(0, count, 10_000):
        numbers = range(first, min(first + 10_000, count))
        distq.apply(client, [pod(f"p{n}", f"n{n % NAMESPACES}", n) for n in numbers])
    return f"Pod/n{(count - 1) % NAMESPACES}/p{count - 1}"


def store_jobs(client: Any, count: int) -> str:
    """Customers take turns for one pool, and each has its own limit."""
    distq.apply(client, tenants.policies(), settings=distq.Settings(fair_by="customer"))
    jobs = list(tenants.jobs_of(count // tenants.JOBS_EACH))
    distq.submit_many(client, jobs, func="builtins.len")
    return f"Job/default/{jobs[-1]['job_id']}"


def ask(connection: HTTPConnection, path: str) -> Any:
    connection.request("GET", f"/api/v1/{path}")
    response = connection.getresponse()
    answer = json.load(response)
    require(response.status == 200, f"{path} is answered, and not with {answer}")
    return answer


def pages(key: str) -> list[str]:
    lists = "", "?state=throttled,unschedulable", "?search=99", "?labelSelector=task,!spot"
    others = f"workloads/{key}", f"details/{key}", "overview", "limits", "clusters", "queues"
    return [*(f"workloads{filters}" for filters in lists), *others]


def time_answers(port: int, key: str, count: int) -> None:
    connection = HTTPConnection("127.0.0.1", port)
    require(ask(connection, "workloads")["total"] == count, "every workload is listed")
    line = ask(connection, f"workloads/{key}")["waiting"]["line"]
    require(line["place"] > count // 3, "the last workload is far back in its line")
    for path in pages(key):
        times = []
        for _ in range(15):
            start = time.perf_counter()
            ask(connection, path)
            times.append(1000 * (time.perf_counter() - start))
        print(f"  GET {path}: {spread(times)} ms")


def time_command(url: str, expected: str, *arguments: str) -> None:
    times, command = [], [sys.executable, "-m", "distq", *arguments, "--redis", url]
    for _ in range(3):
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            peak = 0.0
            while process.poll() is None:
                with suppress(OSError, ValueError):
                    peak = resident_mb(process.pid, peak=True)
                time.sleep(0.01)
            output = process.communicate()[0]
        times.append(time.perf_counter() - start)
        require(expected in output, f"`distq {arguments[0]}` names {expected}")
    print(f"  distq {' '.join(arguments)}: {spread(times, 2)} s, {peak:.0f} MB")


@contextmanager
def tabs(port: int, paths: list[str]) -> Iterator[None]:
    """Each asks as its page does. The browser itself would be on another machine."""
    closed = threading.Event()

    def tab(number: int) -> None:
        connection, pause = HTTPConnection("127.0.0.1", port), TAB_PAUSE * number / len(paths)
        while not closed.wait(pause):
            ask(connection, paths[number])
            pause = TAB_PAUSE

    threads = [threading.Thread(target=tab, args=(n,)) for n in range(len(paths))]
    for thread in threads:
        thread.start()
    yield
    closed.set()
    for thread in threads:
        thread.join()


def slowdown(client: Any, port: int, server: int, key: str, rounds: int) -> None:
    """In turns: with the server frozen, and with ten tabs open."""
    space = open_partition(client, "default")
    timed = [pod(f"t{n}", "timed", n) for n in range(TIMED_PODS)]
    for each in timed:
        del each["metadata"]["labels"]["team"]
    rates: dict[bool, list[float]] = {False: [], True: []}
    for is_watched in ([False, True, True, False] * rounds)[: 2 * rounds]:
        Admin(space).set_paused(True)
        keys = list(distq.apply(client, timed))
        ask(HTTPConnection("127.0.0.1", port), "overview")
        time.sleep(2.5)  # An idle worker catches up this often.
        os.kill(server, signal.SIGCONT if is_watched else signal.SIGSTOP)
        with tabs(port, pages(key) if is_watched else []):
            start = time.perf_counter()
            Admin(space).set_paused(False)
            wait_until_settled(space, 600)
            rates[is_watched].append(TIMED_PODS / (time.perf_counter() - start))
        os.kill(server, signal.SIGCONT)
        admitted = ask(
            HTTPConnection("127.0.0.1", port), "workloads?namespace=timed&state=scheduled"
        )
        require(admitted["total"] == TIMED_PODS, "all the timed Pods are admitted")
        distq.delete(client, keys)
    alone, watched = (statistics.median(rates[is_watched]) for is_watched in (False, True))
    print(f"  Pods a second: {spread(rates[False])} alone, {spread(rates[True])} with ten tabs")
    print(f"  The tabs slow the worker by {100 * (1 - watched / alone):.1f}%")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=5, help="Of the comparison with tabs.")
    parser.add_argument("--only", choices=["pods", "jobs"])
    options = parser.parse_args()
    for name, store in {"pods": store_pods, "jobs": store_jobs}.items():
        if options.only not in (None, name):
            continue
        with local_redis() as url, running("distq", "worker", "--redis", url):
            client, port = redis.Redis.from_url(url), free_port()
            key = store(client, options.workloads)
            require(
                wait_until_settled(open_partition(client, "default"), 900).settled, "it settles"
            )
            print(f"{options.workloads:,} {name}")
            kind, namespace, own_name = key.split("/")
            time_command(url, key, "get", kind, own_name, "-n", namespace)
            time_command(url, "in the line", "explain", key)
            time_command(url, "Throttle/", "top", "--interval", "0.1")
            start = time.perf_counter()
            with running("distq", "serve", "--redis", url, "--port", str(port)) as server:
                wait_for_server(port)
                seconds, size = time.perf_counter() - start, resident_mb(server.pid)
                print(f"  The server's first answer: {seconds:.1f} s, {size:.0f} MB")
                time_answers(port, key, options.workloads)
                if name == "pods" and options.rounds:
                    slowdown(client, port, server.pid, key, options.rounds)


def wait_for_server(port: int) -> None:
    for _ in range(300):
        with suppress(ConnectionRefusedError):
            ask(HTTPConnection("127.0.0.1", port), "workloads")
            return
        time.sleep(0.1)
    require(False, "the server starts")


if __name__ == "__main__":
    main()
