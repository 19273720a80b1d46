"""Which servers, actors and faults go together. Each seed runs every scenario."""

from __future__ import annotations

import json
import random
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from helm_chart import gate_policies
from local_kubernetes import LocalKubernetes, retry, what_is_missing
from local_rabbitmq import PROGRAM as RABBITMQ
from local_rabbitmq import RabbitMq
from local_redis import LOOPBACK, Cluster, Server, Watched
from redis.crc import key_slot

import distq
from chaos_run.actors import batch, celery, jobs, permits, pods, policies, queues, shifts, workloads
from chaos_run.actors.base import Role
from chaos_run.actors.workers import worker
from chaos_run.api_proxy import ApiProxy
from chaos_run.checks.permits import stranded_callers
from chaos_run.clock import IS_MOVABLE, RedisClock
from chaos_run.faults import Faults, actors, brokers, servers, splits
from chaos_run.history import Recorder, now, read_history
from chaos_run.hosts import Lan
from chaos_run.network import Network
from chaos_run.processes import Processes
from chaos_run.stage import Stage
from chaos_run.tending import keyspaces, tend, what_is_left
from distq.bridges.registry import open_partition
from distq.permits.requests import Collect
from distq.tasks.reading import deferred_tasks

_REDIS_OPTIONS = (
    *("--appendonly", "yes", "--appendfsync", "always"),
    *("--maxmemory", servers.MAXMEMORY, "--maxmemory-policy", servers.EVICTION_POLICY),
)


class Scenario(ExitStack):
    """Its servers, with distq's workers. Redis is a primary, a replica and a Sentinel.

    Across hosts it has two replicas and three Sentinels, and every process has its own host.
    """

    producers: tuple[Role, ...] = ()
    others: tuple[Role, ...] = ()
    workers = 3
    clock_jumps = 2
    """The weight of that fault."""
    spacing = 1
    """So many times as long between faults."""
    runs_across_hosts = True
    may_lose_writes = False

    def __init__(
        self, seed: int, folder: Path, *, durable: bool, defaults: bool, hosts: bool, outage: float
    ) -> None:
        super().__init__()
        self._lan, self._outage = Lan() if hosts else None, outage
        self._seed, self._folder, self._durable, self._defaults = seed, folder, durable, defaults
        self.chance, self.record = random.Random(seed), Recorder(folder)
        self.clock = RedisClock(folder) if IS_MOVABLE and self.clock_jumps else None

    def start(self) -> None:
        if self._lan:
            self.enter_context(self._lan)
        url, ports = self._start_redis()
        # The proxy's faults are short.
        options = {} if self._lan or self._defaults else {"socket_timeout": 1}
        url += "" if self._durable else "?wait_replicas=0"
        self.stage = Stage(url, self._folder, options, self._defaults)
        self.client: Any = self.enter_context(distq.connect(self.stage.url))
        self._prepare()
        roles = [*self.producers, *self.others, *[worker] * self.workers]
        if self._lan:
            hosts, routes = self._lan.add_hosts(len(roles)), [dict[int, int]()] * len(roles)
        else:
            self.network = self.enter_context(Network(ports, len(roles)))
            hosts, routes = [LOOPBACK] * len(roles), self.network.routes
        self.processes = Processes(self._seed, self.stage, roles, hosts, routes)
        self.callback(self.processes.stop, *roles)

    def faults(self) -> list[Faults]:
        common = self.chance, self.processes
        groups = [actors.ToProcesses(*common), self._to_network()]
        clock = [servers.ToClock(*common, self.clock, self.clock_jumps)] if self.clock else []
        return [*groups, *clock, *self._faults_to_redis()]

    def tend(self) -> list[str]:
        """After the faults: do what an operator would, and return what has yet to end."""
        tend(self.client, self.record)
        return what_is_left(self.client)

    def keep_data(self) -> None:
        """The append-only files say what each script did, back to a server's last full sync."""
        for server in self._servers:
            data = Path(server.client.config_get("dir")["dir"], "appendonlydir")
            role = "primary" if server.is_primary else "replica"
            shutil.copytree(data, self._folder / f"{role}-{server.port}")

    def _prepare(self) -> None:
        distq.apply(self.client, [*policies.throttles(), *policies.shares()])

    def _start_redis(self) -> tuple[str, list[int]]:
        environment = self.clock.environment if self.clock else {}
        layout: dict[str, Any] = {}
        if self._lan:
            layout = {name: self._lan.add_hosts(3) for name in ("hosts", "sentinel_hosts")}
            layout["down_after"] = splits.DOWN_AFTER
        self._watched = self.enter_context(
            Watched(*_REDIS_OPTIONS, environment=environment, **layout)
        )
        self._servers: Sequence[Server] = self._watched.servers
        ports = [server.port for server in (*self._watched.servers, *self._watched.sentinels)]
        return self._watched.url, ports

    def _to_network(self) -> Faults:
        common = self.chance, self.processes
        if self._lan:
            return splits.ToNetwork(
                *common, self._lan, self._watched, self.record, self._outage, self.may_lose_writes
            )
        return actors.ToLinks(*common, self.network)

    def _to_data(self, weight: int) -> Faults:
        common = self.chance, self.processes
        return servers.ToData(*common, lambda: self._watched.primary, self.record, weight)

    def _faults_to_redis(self) -> list[Faults]:
        common = self.chance, self.processes
        return [
            servers.ToPrimary(*common, lambda: self._watched.primary),
            servers.ToSentinel(*common, self._watched, self.record),
        ]


class OnSentinel(Scenario):
    """The three queues, and Pods, gangs and bindings that are applied to Redis."""

    producers = (queues.key_producer, workloads.workload_producer) * 2
    others = (*[queues.consumer, queues.asyncio_consumer, queues.timekeeper] * 2, workloads.kubelet)

    def _prepare(self) -> None:
        super()._prepare()
        # No cluster here reports its usage, so a reservation has to last as long as its binding.
        settings = distq.Settings(status_lag=86400)
        distq.apply(self.client, workloads.clusters(), settings=settings)


class OnCluster(OnSentinel):
    """The same on a Redis Cluster of three primaries, with a replica each."""

    clock_jumps = 0  # Its nodes would take a jump for each other's death.
    runs_across_hosts = False

    def _start_redis(self) -> tuple[str, list[int]]:
        self._cluster = cluster = self.enter_context(Cluster(*_REDIS_OPTIONS))
        for primary in list(cluster.nodes):
            cluster.add_replica(primary)
        self._servers = cluster.nodes
        return cluster.url, [node.port for node in cluster.nodes]

    def _faults_to_redis(self) -> list[Faults]:
        common = self.chance, self.processes
        slots = [key_slot(space.key("meta")) for space in keyspaces(self.client)]
        to_cluster = servers.ToCluster(*common, self._cluster, slots)
        return [to_cluster, servers.ToPrimary(*common, to_cluster.busy_primary)]


class WithRq(Scenario):
    """Jobs that stock RQ workers run."""

    producers: tuple[Role, ...] = (jobs.job_producer, jobs.operator)
    others: tuple[Role, ...] = (jobs.rq_worker,) * 6
    rq_queues: Sequence[str] = jobs.QUEUES
    clock_jumps = 16  # These also shorten the minute or more for which a lost job keeps its room.

    def faults(self) -> list[Faults]:
        return [*super().faults(), actors.ToRq(self.chance, self.processes, self._folder)]

    def tend(self) -> list[str]:
        for fault in jobs.AMBUSHES:
            (self._folder / fault).unlink(missing_ok=True)
        jobs.set_paused(self.client, False)
        if self.clock:
            self.clock.jump(5)
        return [*jobs.requeue_the_failed(self.client, self.record, self.rq_queues), *super().tend()]

    def _prepare(self) -> None:
        super()._prepare()
        distq.apply(self.client, [jobs.cpu_pool(), jobs.gpu_pool()])


class WithLosses(WithRq):
    """Redis is emptied now and then, and distq's workers apply the limits again."""

    producers = (jobs.job_producer,)
    runs_across_hosts = False
    spacing = 2

    def faults(self) -> list[Faults]:
        common = self.chance, self.processes
        links = actors.ToLinks(*common, self.network)
        return [links, servers.ToPrimary(*common, lambda: self._watched.primary), self._to_data(6)]

    def _prepare(self) -> None:
        super()._prepare()
        limits = [*policies.throttles(), *policies.shares(), jobs.cpu_pool(), jobs.gpu_pool()]
        self.stage.limits.write_text(json.dumps(limits))


class WithShifts(WithRq):
    """Only RQ's workers come to harm, so that nothing else excuses a late or a wrong start."""

    producers = (shifts.burst_producer, shifts.pulse)
    others = (shifts.shift_worker,) * 4
    rq_queues = shifts.QUEUES
    spacing = 4
    runs_across_hosts = False
    _is_closing = False

    def faults(self) -> list[Faults]:
        return [self._to_shifts()]

    def tend(self) -> list[str]:
        if not self._is_closing:
            self._is_closing = True
            self._to_shifts().deploy()  # The next workers list every queue.
        return super().tend()

    def _to_shifts(self) -> actors.ToShifts:
        return actors.ToShifts(self.chance, self.processes, self._folder)

    def _prepare(self) -> None:
        distq.apply(self.client, policies.throttles(), settings=distq.Settings(fair_by="tenant"))
        if self.clock and self._seed % 2:
            self.clock.jump(600)  # So RQ's dates, which are by its workers' clocks, are all wrong.


class WithPermits(Scenario):
    """Callers take permits, and no distq worker runs."""

    others = (permits.caller, permits.asyncio_caller) * 2
    workers = 0
    clock_jumps = 0  # A jump ahead ends a lease before its holder can know.
    spacing = 2
    may_lose_writes = True  # A permit's lease is over before a replica can take over.

    def tend(self) -> list[str]:
        """The callers have stopped asking, so one more fires the timers of those that died."""
        open_partition(self.client, "default").send(Collect("operator"))
        # A permit under rates alone is stored nowhere, and its caller may still be busy with it.
        busy = stranded_callers(read_history(self._folder))
        return [*distq.status(self.client).to_dict()["workloads"], *busy]

    def _prepare(self) -> None:
        distq.apply(self.client, permits.limits())


class WithCelery(Scenario):
    """Tasks that Celery's workers run, from a Redis broker of their own."""

    producers = (celery.producer,) * 2
    others = (celery.worker,) * 3
    workers = 1
    clock_jumps = 0  # A jump ahead ends a worker's lease before it can know.
    spacing = 3

    def faults(self) -> list[Faults]:
        common = self.chance, self.processes
        to_celery = actors.ToCelery(*common, self._folder)
        return [*super().faults(), to_celery, brokers.ToBroker(*common, self._broker)]

    def tend(self) -> list[str]:
        (self._folder / jobs.KILL_CHILD).unlink(missing_ok=True)
        deferred = deferred_tasks(open_partition(self.client, "default"))
        requeued = celery.requeue_the_failed(self.client)
        return [*requeued, *(task.key for task in deferred), *super().tend()]

    def _prepare(self) -> None:
        self._broker: Server | RabbitMq = self._new_broker()
        self.enter_context(self._broker)
        self.stage.broker.write_text(self._broker.url)
        distq.apply(self.client, celery.limits())

    def _new_broker(self) -> Server | RabbitMq:
        return Server(host=self._lan.add_hosts(1)[0] if self._lan else LOOPBACK)


class WithRabbitMq(WithCelery):
    runs_across_hosts = False

    def _new_broker(self) -> RabbitMq:
        return RabbitMq()


class WithKubernetes(Scenario):
    """Gated Pods on an API server, and Jobs whose Pods the real controller manager makes."""

    producers = (pods.pod_creator, batch.job_creator)
    others = (pods.node, batch.node)
    runs_across_hosts = False

    def start(self) -> None:
        """The faults wait for the first preemption, or a short run might have none."""
        super().start()
        give_up = now() + 20
        while now() < give_up and not batch.has_victim(self._hub.admin):
            self.processes.pass_time(0.2)

    def faults(self) -> list[Faults]:
        to_api = servers.ToApiServer(self.chance, self.processes, self._hub, self._proxy)
        return [*super().faults(), to_api, self._to_data(3)]

    def tend(self) -> list[str]:
        left = [each["metadata"]["name"] for each in self._hub.admin.list(pods.PODS)[0]]
        return [*left, *batch.unfinished(self._hub.admin), *super().tend()]

    def keep_data(self) -> None:
        # The server's cache goes back only to its last start. Without it, a watch replays etcd.
        self._controllers.kill()
        self._hub.restart_api_server("--watch-cache=false")
        batch.record_changes(self._hub.admin, self._first_version, self.record)
        super().keep_data()

    def _prepare(self) -> None:
        whole_history = "--etcd-compaction-interval=0"
        self._hub = hub = self.enter_context(LocalKubernetes(self._folder, whole_history))
        hub.start("throttle", "kueue")
        self._controllers = hub.run(
            "kube-controller-manager",
            f"--kubeconfig={hub.admin_kubeconfig}",
            "--controllers=job",
            "--secure-port=0",
            "--leader-elect=false",
            "--kube-api-qps=200",
        )
        for body in (*gate_policies(), *batch.queues()):
            hub.create(body)
        for throttle in policies.throttles():
            hub.create(_in_default(throttle))
        retry(lambda: batch.try_policies(hub.admin))
        self._first_version = hub.admin.list(batch.JOBS)[1]
        self._proxy = self.enter_context(ApiProxy(hub.port, hub.authority))
        hub.write_kubeconfig(self.stage.kubeconfig, hub.new_token(), self._proxy.url)


def _in_default(throttle: policies.Manifest) -> policies.Manifest:
    if throttle["kind"] == "Throttle":
        throttle["metadata"]["namespace"] = "default"
    return throttle


SCENARIOS: dict[str, type[Scenario]] = {
    "kubernetes": WithKubernetes,
    "celery": WithCelery,
    "celery-rabbitmq": WithRabbitMq,
    "permits": WithPermits,
    "rq": WithRq,
    "rq-losses": WithLosses,
    "rq-shifts": WithShifts,
    "cluster": OnCluster,
    "sentinel": OnSentinel,
}


def what_is_left_out() -> dict[str, str]:
    """By what cannot run here, why not."""
    reasons = {
        "kubernetes": what_is_missing(),
        "celery-rabbitmq": not RABBITMQ and "it needs rabbitmq-server",
        "jump_redis_clock": not IS_MOVABLE and "it needs Linux and cc",
    }
    return {name: why for name, why in reasons.items() if why}
