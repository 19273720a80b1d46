"""Producers, four workers and two would-be leaders use queues, throttles and gangs, while they
and their Redis are killed, frozen and cut off. Then their history is checked.
"""

from __future__ import annotations

import argparse
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from local_redis import Watched

import distq
from chaos_run.actors import QUEUES, Stage, throttles
from chaos_run.checker import violations
from chaos_run.faults import ROLES, Havoc
from chaos_run.history import Recorder, now, read_history
from chaos_run.tampering import SAFEGUARDS, remove_safeguard
from distq.bridges.registry import open_partition
from distq.queue.admin import Admin
from distq.queue.audit import audit_queue
from distq.redis.keyspace import Client, Keyspace
from distq.visibility.audit import audit

_TIME_TO_DRAIN = 60
_NOTICED_BY = {
    "token-check": "two_holders",
    "quota-check": "overshot_quota",
    "durability": "lost_work",
}


def run(seed: int, faults: int, folder: Path, durable: bool) -> Counter[str]:
    """Leaves the history in ``folder``, and returns how often each fault struck."""
    with Watched("--appendonly", "yes", "--appendfsync", "always") as servers:
        stage = Stage(f"{servers.url}?wait_replicas={int(durable)}", folder)
        client = distq.connect(stage.url)
        distq.apply(client, list(throttles()))
        record, havoc = Recorder(folder), Havoc(seed, stage, servers)
        try:
            havoc.wreak(faults)
            havoc.stop("producer")
            stage.closing.touch()
            give_up = now() + _TIME_TO_DRAIN
            while what_is_left(client) and now() < give_up:
                revive_the_dead(client, record)
                havoc.pass_time(0.2)
        finally:
            havoc.stop(*ROLES)
        used = {key: t["used"] for key, t in distq.status(client).to_dict()["throttles"].items()}
        violations = audit(open_partition(client, "default"))
        violations += (b for name in QUEUES for b in audit_queue(Keyspace(client, "queue", name)))
        record("ended", left=what_is_left(client), used=used, violations=violations)
    return havoc.faults


def revive_the_dead(client: Client, record: Recorder) -> None:
    """As an operator would. The checker judges whether each had cause to die."""
    for admin in _admins(client):
        dead = [row["key"] for row in admin.inspect(limit=1000)["keys"].get("dead", ())]
        for key in dead:
            record("died", queue=admin.space.name, key=key)
        admin.act_on_keys("retry", dead)


def what_is_left(client: Client) -> list[str]:
    left = list(distq.status(client).to_dict()["workloads"])
    for admin in _admins(client):
        depth = admin.inspect()["depth"]
        left += (f"work in {admin.space.name} ({n} {place})" for place, n in depth.items() if n)
    return left


def _admins(client: Client) -> list[Admin]:
    queues = (Keyspace(client, "queue", name) for name in QUEUES)
    return [Admin(space) for space in (open_partition(client, "default"), *queues)]


def main() -> None:
    parser = argparse.ArgumentParser("scripts/chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="the first seed")
    parser.add_argument("--seeds", type=int, default=1, help="how many to run")
    parser.add_argument("--faults", type=int, default=50, help="for each seed")
    parser.add_argument(
        "--without",
        choices=_NOTICED_BY,
        help="take this away, and succeed as soon as the checker notices",
    )
    args = parser.parse_args()
    if args.without in SAFEGUARDS:
        remove_safeguard(args.without)

    total, broken = Counter[str](), set[str]()
    for seed in range(args.seed, args.seed + args.seeds):
        folder = Path(tempfile.mkdtemp(prefix=f"distq-chaos-{seed}-"))
        total += run(seed, args.faults, folder, durable=args.without != "durability")
        history = read_history(folder)
        found = violations(history)
        broken.update(found)
        kinds = "added", "ran", "wrote", "admitted", "dropped", "died"
        counts = ", ".join(f"{len(history[kind])} {kind}" for kind in kinds)
        print(f"seed {seed}: {counts}; {sum(map(len, found.values()))} violations", flush=True)
        for check, texts in found.items():
            print(f"  {check} ({len(texts)}): {texts[0]}", flush=True)
        if found and not args.without:
            print(f"  The history and the log are in {folder}")
        else:
            shutil.rmtree(folder)
        if args.without and _NOTICED_BY[args.without] in broken:
            break
    print(f"{total.total()} faults: {', '.join(f'{n} {f}' for f, n in total.most_common())}")

    sys.exit(_NOTICED_BY[args.without] not in broken if args.without else bool(broken))


if __name__ == "__main__":
    main()
