"""Harm to Redis and to the API server. Each of these returns once the servers are whole again."""

from __future__ import annotations

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from local_kubernetes import LocalKubernetes
from local_redis import Cluster, Server, Watched

from chaos_run.api_proxy import ApiProxy
from chaos_run.clock import RedisClock
from chaos_run.faults import Faults
from chaos_run.history import Recorder, now

EVICTION_POLICY, MAXMEMORY = "volatile-lru", "1gb"
"""As most managed services have it."""


@dataclass
class ToPrimary(Faults):
    primary: Callable[[], Server]

    def weights(self) -> dict[str, int]:
        return {"cut_connections": 5, "flush_scripts": 5, "fill_redis": 3, "evict_keys": 4}

    def cut_connections(self) -> None:
        self.primary().client.client_kill_filter(_type="normal", skipme=True)

    def flush_scripts(self) -> None:
        self.primary().client.script_flush()
        self.primary().client.function_flush()

    def fill_redis(self) -> None:
        self._run_short_of_memory("noeviction")

    def evict_keys(self) -> None:
        """Every key that has an expiry goes."""
        self._run_short_of_memory(EVICTION_POLICY)

    def _run_short_of_memory(self, policy: str) -> None:
        client = self.primary().client
        client.config_set("maxmemory-policy", policy, "maxmemory", 1)
        self.processes.pass_time(self.chance.uniform(0.1, 0.6))
        client.config_set("maxmemory", MAXMEMORY, "maxmemory-policy", EVICTION_POLICY)


@dataclass
class ToData(Faults):
    primary: Callable[[], Server]
    record: Recorder
    weight: int

    def weights(self) -> dict[str, int]:
        return {"empty_redis": self.weight}

    def empty_redis(self) -> None:
        """The next fault waits until the partition may be at work again."""
        began = now()
        self.primary().client.flushall()
        self.record("emptied", began=began)
        self.processes.pass_time(self.chance.uniform(1, 4))


@dataclass
class ToClock(Faults):
    clock: RedisClock
    weight: int

    def weights(self) -> dict[str, int]:
        return {"jump_redis_clock": self.weight}

    def jump_redis_clock(self) -> None:
        """A jump back holds up every timer by as much, so those are short."""
        is_back = self.chance.random() < 0.2
        self.clock.jump(self.chance.uniform(-1.5, -0.1) if is_back else self.chance.uniform(1, 20))


@dataclass
class ToSentinel(Faults):
    servers: Watched
    record: Recorder

    def weights(self) -> dict[str, int]:
        return {"restart_redis": 1, "fail_over": 1, "lose_primary": 1, "freeze_primary": 1}

    def restart_redis(self) -> None:
        with noting_a_failover(self.servers, self.record) as primary:
            primary.kill()
            self.processes.pass_time(self.chance.uniform(0, 0.5))
            primary.start()

    def fail_over(self) -> None:
        with noting_a_failover(self.servers, self.record):
            self.servers.fail_over()

    def lose_primary(self) -> None:
        """It comes back only once the Sentinel has replaced it."""
        with noting_a_failover(self.servers, self.record) as primary:
            primary.kill()
            self.servers.wait_until_replaced(primary)
            primary.start()

    def freeze_primary(self) -> None:
        """It wakes when it has been replaced, and for a while takes writes that will be lost."""
        with noting_a_failover(self.servers, self.record) as primary:
            primary.process.send_signal(signal.SIGSTOP)
            self.servers.wait_until_replaced(primary)
            primary.process.send_signal(signal.SIGCONT)


@contextmanager
def noting_a_failover(servers: Watched, record: Recorder) -> Iterator[Server]:
    servers.wait_until_whole()
    primary, began = servers.primary, now()
    yield primary
    servers.wait_until_whole()
    if servers.primary is not primary:
        record("failed_over", began=began, replaced=[primary.host.address, primary.port])


@dataclass
class ToCluster(Faults):
    cluster: Cluster
    slots: list[int]
    """Those of the partition and the queues."""

    def weights(self) -> dict[str, int]:
        return {"migrate_slot": 6, "lose_node": 2}

    def busy_primary(self) -> Server:
        return self.cluster.owner(self.chance.choice(self.slots))

    def migrate_slot(self) -> None:
        slot = self.chance.choice(self.slots)
        source = self.cluster.owner(slot)
        target = self.chance.choice(
            [n for n in self.cluster.nodes if n.is_primary and n is not source]
        )
        self.cluster.migrate(slot, target, lambda: self.processes.pass_time(0.02))

    def lose_node(self) -> None:
        self.cluster.replace(self.busy_primary())


@dataclass
class ToApiServer(Faults):
    hub: LocalKubernetes
    proxy: ApiProxy

    def weights(self) -> dict[str, int]:
        return {"restart_api_server": 1, "api_429s": 6, "lose_api_replies": 14}

    def restart_api_server(self) -> None:
        self.hub.restart_api_server()

    def api_429s(self) -> None:
        self.proxy.trouble.busy_until = now() + self.chance.uniform(0.1, 0.5)

    def lose_api_replies(self) -> None:
        self.proxy.trouble.replies_to_lose += 3
