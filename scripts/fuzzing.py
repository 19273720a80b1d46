"""Damage the examples and the reference cases at random, and look for a crash or a slow answer."""

from __future__ import annotations

import gzip
import json
import logging
import resource
import signal
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from random import Random
from typing import Any, get_args

import click
import fakeredis

import distq
from distq.manifests.kubectl_yaml import write_yaml
from distq.model.settings import KarmadaFeature

ROOT = Path(__file__).parent.parent
Case = tuple[list[Any], str]
"""Objects, and the key of a workload among them."""

NUMBERS = 0, 1, -1, 2, 7, 40, 1000, 10**6, 10**9, 2**31 - 1, 2**31, 2**63, -(2**63), 1.5, 1e300
TEXTS = (
    *[
        "",
        " ",
        "a",
        "é",
        "a/b",
        "\x1b[2J",
        "\0",
        "x" * 300,
        "{{ x }}",
        "100%",
        "0%",
        "-1",
        "1e9",
        "1e999999",
    ],
    *[
        "9" * 30,
        "8Ei",
        "1n",
        "0001-01-01T00:00:00Z",
        "9999-12-31T23:59:59Z",
        "In",
        "Exists",
        "region",
    ],
)
OTHERS: tuple[Any, ...] = None, True, False, [], {}, [[]], [{}], [None], {"a": {}}
CEL = "'a'", "1", "[1, 2]", "managedCluster", "managedCluster.metadata.labels", "optional.none()"
CEL_STEPS = (
    *[
        "A + B",
        "A == B",
        "[A, B]",
        "{'k': A}",
        "A[B]",
        "A.?k",
        "A.map(x, x + x)",
        "A.all(x, B)",
        "A in B",
    ],
    *[
        "A.replace('a', B)",
        "A.split(B)",
        "A.join(B)",
        "A.format([B])",
        "A.matches(B)",
        "A.findAll(B)",
    ],
    *[
        "A.parseJSON()",
        "A.scores(B)",
        "A.orValue(B)",
        "string(A)",
        "dyn(A)",
        "dyn(A)",
        "size(A)",
        "quantity(A)",
    ],
    "format.named(A).value().validate(B)",
)


class TooSlow(BaseException):
    """Not an Exception, which a worker would catch."""


def corpus() -> list[list[Case]]:
    suites = [[(distq.load(ROOT / "examples"), "Placement/shop/web")]]
    for file in sorted(ROOT.glob("tests/reference/*.jsonl.gz")):
        cases = map(json.loads, gzip.decompress(file.read_bytes()).splitlines())
        suites.append([(case["objects"], case["key"]) for case in cases if "key" in case])
    unclaimed = [
        ([each for each in objects if "Policy" not in each["kind"]], key)
        for suite in suites
        for objects, key in suite
        if any("PropagationPolicy" in each["kind"] for each in objects)
    ]
    return [suite for suite in (*suites, unclaimed) if suite]


def places(value: Any) -> Iterator[tuple[Any, Any]]:
    inside = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in inside:
        yield value, key
        yield from places(value[key])


def expression(random: Random, depth: int) -> str:
    if not depth:
        return random.choice(CEL)
    first, second = (f"dyn({expression(random, d)})" for d in (depth - 1, random.randrange(depth)))
    return random.choice(CEL_STEPS).translate({ord("A"): first, ord("B"): second})


def damage(random: Random, objects: list[Any]) -> None:
    everywhere = list(places(objects))
    # By kind first, or the many clusters would get nearly all of it.
    kinds = [each.get("kind") for each in objects if isinstance(each, dict)]
    kind = random.choice([each for n, each in enumerate(kinds) if each not in kinds[:n]] or [None])
    chosen = [each for each in objects if isinstance(each, dict) and each.get("kind") == kind]
    holder, key = random.choice(list(places(chosen)) or everywhere)
    value, roll = holder[key], random.random()
    if roll < 0.1:
        del holder[key]
    elif roll < 0.2:
        holder[key] = deepcopy(random.choice(NUMBERS + TEXTS + OTHERS))
    elif roll < 0.3:
        other, its_key = random.choice(everywhere)
        holder[key] = deepcopy(other[its_key])
    elif key == "celExpressions" or (key == "requiredClusterSelector" and roll < 0.7):
        texts = [expression(random, random.randrange(1, 6))]
        holder[key] = (
            texts if key == "celExpressions" else {"celSelector": {"celExpressions": texts}}
        )
    elif isinstance(value, dict) and isinstance(holder, dict):
        holder |= holder.pop(key)  # It is indented too little.
    elif isinstance(value, list):
        holder[key] = [deepcopy(each) for each in value * (2 if len(value) > 5 else 30)]
    else:
        holder[key] = random.choice(TEXTS if isinstance(value, str) else NUMBERS)


def as_file(random: Random, objects: list[Any]) -> bytes:
    data = bytearray((write_yaml if random.random() < 0.2 else json.dumps)(objects).encode())
    for _ in range(random.choice([0] * 9 + [3])):
        at = random.randrange(len(data) + 1)
        data[at : at + random.randrange(3)] = random.choice(
            [b"", b"\xff", b"{{", b"&a ", b"*a", b"\n"]
        )
    return bytes(data)


def try_input(random: Random, folder: Path, key: str) -> str:
    features = [each for each in get_args(KarmadaFeature) if random.random() < 0.5]
    settings = distq.Settings(karmada_features=features, fair_sharing=random.random() < 0.5)
    try:
        objects = distq.load(folder)
        with suppress(distq.NotFound):
            json.dumps(distq.explain(objects, key, settings=settings).to_dict())
        if random.random() < 0.8:
            return "explained"
        report = distq.simulate(
            objects, settings=settings, redis=fakeredis.FakeRedis(server=fakeredis.FakeServer())
        )
    except distq.InputError as error:
        assert str(error).isprintable()
        return "refused"
    crashed = [
        w for w in report.to_dict()["workloads"].values() if w["reason"] in ("Error", "Dead")
    ]
    assert not crashed, crashed[0]
    return "simulated"


def _too_slow(*_: object) -> None:
    raise TooSlow


@click.command(help=__doc__)
@click.option("--seconds", default=60.0, show_default=True)
@click.option(
    "--seed", default=0, show_default=True, help="That of the first input. Each has its own."
)
@click.option(
    "--slowest", default=10.0, show_default=True, help="The most CPU seconds for an input."
)
@click.option("--memory", default=2048, show_default=True, help="The most address space, in MiB.")
def main(seconds: float, seed: int, slowest: float, memory: int) -> None:
    logging.disable(logging.CRITICAL)
    resource.setrlimit(resource.RLIMIT_AS, (memory << 20,) * 2)
    signal.signal(signal.SIGPROF, _too_slow)
    suites, results, longest, end = corpus(), Counter[str](), 0.0, time.monotonic() + seconds
    with tempfile.TemporaryDirectory() as name:
        while not results or time.monotonic() < end:
            random = Random(seed + results.total())
            objects, key = deepcopy(random.choice(random.choice(suites)))
            for _ in range(random.choice([1, 1, 2, 4])):
                damage(random, objects)
            Path(name, "input.yaml").write_bytes(as_file(random, objects))
            began = time.process_time()
            signal.setitimer(signal.ITIMER_PROF, slowest)
            try:
                result = try_input(random, Path(name), key)
            except (Exception, TooSlow):
                result = "failed"
                click.echo(f"--seed {seed + results.total()}: {traceback.format_exc(-4)}")
            signal.setitimer(signal.ITIMER_PROF, 0)
            results[result] += 1
            longest = max(longest, time.process_time() - began)
    counts = ", ".join(f"{count} {result}" for result, count in sorted(results.items()))
    click.echo(f"{results.total()} inputs: {counts}. The slowest took {longest:.1f} s")
    raise SystemExit(results["failed"] > 0)


if __name__ == "__main__":
    main()
