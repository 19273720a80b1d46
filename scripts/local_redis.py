"""Throwaway Redis servers, for tests, benchmarks and the chaos run.

They run the first ``redis-server`` on PATH, on loopback unless they are given a host.
"""

from __future__ import annotations

import ctypes
import os
import random
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

HOST = "127.0.0.1"
SLOTS = 16384

_REPLICATING = "--repl-diskless-sync-delay", "0"
_IMPATIENT = ("INFO-PERIOD", 200, "PING-PERIOD", 300, "PUBLISH-PERIOD", 200, "ASK-PERIOD", 100)


class Host(NamedTuple):
    address: str
    namespace: str = ""
    """As ``ip netns`` names it."""

    @contextmanager
    def entered(self) -> Iterator[None]:
        """The sockets and processes that this thread makes meanwhile stay on the host."""
        with ExitStack() as stack:
            if self.namespace:
                before = stack.enter_context(Path("/proc/thread-self/ns/net").open())
                _enter(stack.enter_context(Path("/var/run/netns", self.namespace).open()))
                stack.callback(_enter, before)
            yield


LOOPBACK = Host(HOST)


def _enter(namespace: IO[str]) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):  # os has it from 3.12.
        raise OSError(ctypes.get_errno(), f"cannot enter {namespace.name}")


def free_port() -> int:
    """Below the ephemeral ports, so that no client takes it while its server restarts."""
    while True:
        port = random.SystemRandom().randrange(12000, 32000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind((HOST, port))
            return port


def wait_until(condition: Callable[[], object], what: str, timeout: float = 60) -> None:
    give_up = time.monotonic() + timeout
    while time.monotonic() < give_up:
        with suppress(redis.RedisError):
            if condition():
                return
        time.sleep(0.02)
    raise RuntimeError(f"gave up waiting until {what}")


class Server:
    """It keeps its port and its files when it is killed and started again."""

    def __init__(
        self,
        *options: str,
        config: str = "",
        password: str | None = None,
        environment: Mapping[str, str] = {},
        host: Host = LOOPBACK,
    ) -> None:
        self._environment = {**os.environ, **environment}
        self.host, self.port = host, free_port()
        self.url = f"redis://{host.address}:{self.port}"
        self.client: Any = redis.Redis(
            host.address, self.port, password=password, retry=Retry(NoBackoff(), 1), protocol=2
        )
        self._folder = tempfile.TemporaryDirectory()
        Path(self._folder.name, "redis.conf").write_text(config)
        self._options = [*options, *(["--requirepass", password] if password else [])]
        if host.namespace:  # Only the other test hosts can reach it.
            self._options += "--protected-mode", "no"

    def __enter__(self) -> Self:
        with ExitStack() as on_failure:
            on_failure.push(self)
            self.start()
            on_failure.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self.kill()
        self.client.close()
        self._folder.cleanup()

    def start(self, *options: str) -> None:
        address = "--bind", self.host.address, "--port", str(self.port)
        keeping = "--save", "", "--slowlog-max-len", "100000"
        command = ["redis-server", "redis.conf", *address, *keeping, *self._options, *options]
        with self.host.entered():
            self.process = subprocess.Popen(
                command, cwd=self._folder.name, env=self._environment, stdout=subprocess.DEVNULL
            )
        wait_until(lambda: self.process.poll() is not None or self.client.ping(), "Redis answers")
        if self.process.returncode is not None:
            raise RuntimeError(f"this did not start: {' '.join(command)}")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    @property
    def is_primary(self) -> bool:
        return self.process.poll() is None and self.client.role()[0] == b"master"

    def follow(self, primary: Server) -> None:
        self.client.replicaof(primary.host.address, primary.port)
        self.wait_in_step(primary)

    def wait_in_step(self, primary: Server) -> None:
        wanted = [b"slave", primary.host.address.encode(), primary.port, b"connected"]
        wait_until(lambda: self.client.role()[:4] == wanted, "the replica is in step")


@contextmanager
def local_redis(*options: str, password: str | None = None) -> Iterator[str]:
    """Yields the server's URL."""
    with Server(*options, password=password) as server:
        yield server.url


def replica_pair(stack: ExitStack, *options: str, **settings: Any) -> tuple[Server, Server]:
    primary, replica = _replicated(stack, [LOOPBACK] * 2, *options, **settings)
    return primary, replica


def _replicated(
    stack: ExitStack, hosts: Sequence[Host], *options: str, **settings: Any
) -> list[Server]:
    primary, *replicas = (
        stack.enter_context(Server(*_REPLICATING, *options, host=host, **settings))
        for host in hosts
    )
    for replica in replicas:
        replica.follow(primary)
    return [primary, *replicas]


class Watched(ExitStack):
    """A primary, its replicas, and Sentinels that fail over after ``down_after`` s of silence."""

    def __init__(
        self,
        *options: str,
        hosts: Sequence[Host] = (LOOPBACK,) * 2,
        sentinel_hosts: Sequence[Host] = (LOOPBACK,),
        down_after: int = 1,
        **settings: Any,
    ) -> None:
        super().__init__()
        with ExitStack() as stack:
            self.servers = _replicated(stack, hosts, *options, **settings)
            first, quorum = self.servers[0], len(sentinel_hosts) // 2 + 1
            config = (
                f"sentinel monitor main {first.host.address} {first.port} {quorum}\n"
                f"sentinel failover-timeout main {2000 * down_after}\n"
            )
            self.sentinels = [
                stack.enter_context(Server("--sentinel", config=config, host=host))
                for host in sentinel_hosts
            ]
            self.sentinel = self.sentinels[0]
            self._tell_sentinels("DEBUG", *_IMPATIENT)
            self.set_down_after(down_after)
            addresses = ",".join(f"{each.host.address}:{each.port}" for each in self.sentinels)
            self.url = f"redis+sentinel://{addresses}/main"
            self.wait_until_whole()
            self.push(stack.pop_all())

    @property
    def primary(self) -> Server:
        address, port = self.sentinel.client.execute_command(
            "SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main"
        )
        named = address.decode(), int(port)
        return next(each for each in self.servers if (each.host.address, each.port) == named)

    def set_down_after(self, seconds: int) -> None:
        self._tell_sentinels("SET", "main", "down-after-milliseconds", 1000 * seconds)

    def fail_over(self) -> None:
        old, command = self.primary, ("SENTINEL", "FAILOVER", "main")
        wait_until(lambda: self.sentinel.client.execute_command(*command), "a failover begins")
        self.wait_until_replaced(old)

    def wait_until_replaced(self, old: Server) -> None:
        wait_until(lambda: self.primary is not old, "the replica is promoted")

    def wait_until_whole(self) -> None:
        wanted = len(self.servers) - 1

        def is_whole_for(sentinel: Server) -> bool:
            replicas, port = sentinel.client.sentinel_slaves("main"), self.primary.port
            states = [(r["flags"], r.get("master-link-status"), r["master-port"]) for r in replicas]
            primary = sentinel.client.sentinel_master("main")
            seen = primary["flags"], primary["port"], primary["num-other-sentinels"]
            in_step = [("slave", "ok", port)] * wanted
            return (seen, states) == (("master", port, len(self.sentinels) - 1), in_step)

        def is_whole() -> bool:
            primaries = sum(server.is_primary for server in self.servers)
            if primaries != 1 or not all(map(is_whole_for, self.sentinels)):
                return False
            # After a silent loss, a replica's link looks well before it has caught up.
            probe = self.primary.client.pipeline(transaction=False).publish("is-whole", "")
            return bool(probe.execute_command("WAIT", wanted, 100).execute()[1] == wanted)

        wait_until(is_whole, "the Sentinels agree on a primary and its replicas", timeout=180)

    def _tell_sentinels(self, *command: object) -> None:
        for sentinel in self.sentinels:
            sentinel.client.execute_command("SENTINEL", *command)


class Cluster(ExitStack):
    """Three primaries, with a third of the slots each."""

    def __init__(self, *options: str) -> None:
        super().__init__()
        self._options = options
        self.nodes: list[Server] = []
        try:
            for third in range(3):
                slots = SLOTS * third // 3, SLOTS * (third + 1) // 3 - 1
                self._add_node().client.execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
            self._wait_until_agreed()
        except BaseException:
            self.close()
            raise
        self.url = "redis+cluster://" + ",".join(f"{HOST}:{node.port}" for node in self.nodes)

    def add_replica(self, primary: Server) -> Server:
        replica = self._add_node()
        self._wait_until_agreed()
        replica.client.execute_command("CLUSTER", "REPLICATE", node_id(primary))
        replica.wait_in_step(primary)
        for node in self.nodes:
            self._wait_until_known(node, primary)
        return replica

    def owner(self, slot: int) -> Server:
        ranges = self.nodes[0].client.execute_command("CLUSTER", "SLOTS")
        port = next(primary[1] for first, last, primary, *_ in ranges if first <= slot <= last)
        return next(node for node in self.nodes if node.port == port)

    def migrate(self, slot: int, target: Server, between_batches: Callable[[], object]) -> None:
        source, setting = self.owner(slot), ("CLUSTER", "SETSLOT", slot)
        target.client.execute_command(*setting, "IMPORTING", node_id(source))
        source.client.execute_command(*setting, "MIGRATING", node_id(target))
        while keys := source.client.execute_command("CLUSTER", "GETKEYSINSLOT", slot, 8):
            source.client.migrate(HOST, target.port, keys, 0, 10_000, replace=True)
            between_batches()
        for node in (target, source, *self.nodes):
            if node.is_primary:
                node.client.execute_command(*setting, "NODE", node_id(target))
        self.wait_until_whole()

    def replace(self, primary: Server) -> None:
        """It is killed, and comes back as a replica once its own has taken over."""
        primary.kill()
        wait_until(lambda: sum(n.is_primary for n in self.nodes) == 3, "a replica takes over")
        primary.start()
        self.wait_until_whole()

    def wait_until_whole(self) -> None:
        """For a cluster in which each primary has a replica."""

        def is_whole() -> bool:
            in_step = sum(node.client.role()[3:4] == [b"connected"] for node in self.nodes)
            views = {
                str(
                    sorted(
                        (r[0], r[2][1], len(r))
                        for r in n.client.execute_command("CLUSTER", "SLOTS")
                    )
                )
                for n in self.nodes
            }
            return (in_step, len(views)) == (3, 1)

        wait_until(is_whole, "all nodes agree, and the replicas are in step")
        self._wait_until_agreed()

    def _add_node(self) -> Server:
        bus = free_port()
        options = "--cluster-enabled", "yes", "--cluster-node-timeout", "1000", *_REPLICATING
        node = self.enter_context(Server(*options, *self._options, "--cluster-port", str(bus)))
        node.client.execute_command("CLUSTER", "SET-CONFIG-EPOCH", len(self.nodes) + 1)
        for other in self.nodes:
            other.client.execute_command("CLUSTER", "MEET", HOST, node.port, bus)
        self.nodes.append(node)
        return node

    def _wait_until_agreed(self) -> None:
        def agrees(node: Server) -> bool:
            known = node.client.execute_command("CLUSTER", "NODES")
            works = b"cluster_state:ok" in node.client.execute_command("CLUSTER", "INFO")
            return works and all(node_id(other) in known for other in self.nodes)

        wait_until(lambda: all(map(agrees, self.nodes)), "the cluster has formed")

    def _wait_until_known(self, node: Server, primary: Server) -> None:
        command = "CLUSTER", "REPLICAS", node_id(primary)
        wait_until(lambda: node.client.execute_command(*command), "all know of the replica")


def node_id(node: Server) -> bytes:
    return bytes(node.client.execute_command("CLUSTER", "MYID"))
