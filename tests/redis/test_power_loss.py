"""A killed Redis keeps what the kernel has yet to write. Here it keeps only what it had synced."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from local_redis import Server

import distq
from distq.bridges.registry import open_partition
from distq.visibility.audit import audit
from tests.support import wait_for

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not (shutil.which("cc") and shutil.which("redis-server")),
    reason="it needs Linux, cc and redis-server",
)


class Machine(Server):
    def __init__(self, folder, appendfsync):
        library, source = folder / "disk.so", Path(__file__).with_name("disk.c")
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
        options = "--dir", str(folder), "--appendonly", "yes", "--appendfsync", appendfsync
        super().__init__(*options, environment={"LD_PRELOAD": str(library)})
        self.file = folder / "appendonlydir" / "appendonly.aof.1.incr.aof"

    def synced(self):
        """How much of the append-only file a loss of power would leave."""
        sizes = Path(f"{self.file}.synced")
        return max(map(int, sizes.read_text().split() if sizes.exists() else ()), default=0)

    def lose_power(self, synced):
        self.kill()
        os.truncate(self.file, synced)
        self.start()


def stored(client):
    assert audit(open_partition(client, "default")) == []
    workloads = distq.status(client).to_dict()["workloads"]
    states = {key: each["state"] for key, each in workloads.items()}
    return states, len(distq.WorkQueue(client, "q")), sorted(client.keys("rq:job:*"))


@pytest.mark.parametrize(("appendfsync", "wait_aof"), [("always", False), ("everysec", True)])
def test_what_was_acknowledged_outlasts_a_loss_of_power(tmp_path, appendfsync, wait_aof):
    with Machine(tmp_path, appendfsync) as machine, ExitStack() as permits:
        # Valkey gives its version as 7.2, and like some Redis 7 answers WAITAOF before it syncs.
        if wait_aof and machine.client.info()["redis_version"].startswith("7."):
            pytest.skip("this server has no WAITAOF that waits for the disk")
        client = distq.connect(machine.url, wait_aof=wait_aof)
        distq.apply(client, [distq.throttle("t", count=2)])
        keys, jobs = distq.WorkQueue(client, "q"), distq.Queue("jobs", connection=client)

        def in_a_pipeline():
            jobs.enqueue("os.getpid", pipeline=(pipeline := client.pipeline()))
            pipeline.execute()

        moments = []
        for step in (
            lambda: keys.add_many(["a", "b"]),
            lambda: keys.pop(timeout=0),
            lambda: permits.enter_context(distq.permit(client)),
            lambda: jobs.enqueue("os.getpid"),
            in_a_pipeline,
        ):
            step()
            moments.append((machine.synced(), stored(client)))
        assert len({str(acknowledged) for _, acknowledged in moments}) == len(moments)
        for synced, acknowledged in reversed(moments):
            machine.lose_power(synced)
            assert stored(client) == acknowledged


def test_a_loss_of_power_takes_the_last_writes_of_those_who_do_not_wait(tmp_path):
    with Machine(tmp_path, "everysec") as machine:
        keys = distq.WorkQueue(distq.connect(machine.url), "q")

        def synced_without_the_last_add():
            keys.add(f"k{len(keys)}")
            return (synced := machine.synced()) < machine.file.stat().st_size and synced

        synced, acknowledged = wait_for(synced_without_the_last_add), len(keys)
        machine.lose_power(synced)
        assert len(keys) < acknowledged
