"""Harm to the network between hosts. Packets are dropped, and nobody is told."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from local_redis import Host, Watched

from chaos_run.faults import Faults
from chaos_run.faults.servers import noting_a_failover
from chaos_run.history import Recorder, now
from chaos_run.hosts import Lan, Way, between

DOWN_AFTER = 3
"""Seconds of silence before the Sentinels act. A busy machine can stall a server for one."""
_DEFAULT_DOWN_AFTER = 30


@dataclass
class ToNetwork(Faults):
    lan: Lan
    servers: Watched
    record: Recorder
    outage: float
    """How long the long faults last."""
    may_lose_writes: bool
    """The scenario promises nothing of work that was stored before a fault."""

    def weights(self) -> dict[str, int]:
        splits = "isolate_primary", "split_with_a_sentinel", "split_with_a_replica", "split_one_way"
        others = ["cut_replication", "cut_off_sentinels"]
        others += ["split_after_losing_replicas"] * self.may_lose_writes
        once = ("long_split", "long_outage") if self.outage else ()
        short = {"cut_off_clients": 12, "cut_clients_one_way": 12}
        return short | dict.fromkeys((*splits, *others), 1) | dict.fromkeys(once, 0)

    def cut_off_clients(self) -> None:
        clients = self.chance.sample(self.processes.hosts, self.chance.randint(1, 3))
        self._cut_for_a_moment(between(clients, self._all_servers()))

    def cut_clients_one_way(self) -> None:
        client = self.chance.choice(self.processes.hosts)
        self._cut_for_a_moment(self._one_way(between([client], self._all_servers())))

    def isolate_primary(self) -> None:
        with self._from_whole() as (primary, _):
            self._cut(self._split([primary]), self._a_while())

    def split_with_a_sentinel(self) -> None:
        with self._from_whole() as (primary, _):
            self._cut(self._split([primary, *self._sentinels(1)]), self._a_while())

    def split_with_a_replica(self) -> None:
        with self._from_whole() as (primary, replicas):
            side = [primary, self.chance.choice(replicas), *self._sentinels(1)]
            self._cut(self._split(side), self._a_while())

    def split_one_way(self) -> None:
        with self._from_whole() as (primary, _):
            self._cut(self._one_way(self._split([primary])), self._a_while())

    def cut_replication(self) -> None:
        """The Sentinels see nothing wrong, so writes must go on."""
        with self._from_whole() as (primary, replicas):
            lost = self.chance.sample(replicas, self.chance.randint(1, len(replicas)))
            self._cut(between([primary], lost), self._a_while())

    def split_after_losing_replicas(self) -> None:
        """Writes have gone on without the replicas, so no wait for them can show the split."""
        with self._from_whole() as (primary, replicas):
            self.lan.cut(ways := between([primary], replicas))
            self.processes.pass_time(self._a_while())
            self._cut(self._split([primary]), self._a_while())
            self.lan.mend(ways)

    def cut_off_sentinels(self) -> None:
        with self._from_whole():
            self._cut(self._split(self._sentinels(self.chance.randint(1, 2))), self._a_while())

    def long_split(self) -> None:
        """The Sentinels are as slow as by default, and so go on naming the old primary at first."""
        with self._from_whole() as (primary, _):
            self.servers.set_down_after(_DEFAULT_DOWN_AFTER)
            self._cut(self._split([primary, *self._sentinels(1)]), self.outage)
            self.servers.set_down_after(DOWN_AFTER)

    def long_outage(self) -> None:
        """No client reaches any server."""
        with self._from_whole():
            self._cut(between(self.processes.hosts, self._all_servers()), self.outage)

    @contextmanager
    def _from_whole(self) -> Iterator[tuple[Host, list[Host]]]:
        """Yields the primary's host and the replicas'."""
        with noting_a_failover(self.servers, self.record) as primary:
            yield primary.host, [s.host for s in self.servers.servers if s is not primary]

    def _split(self, side: Sequence[Host]) -> list[Way]:
        """A third of the clients are on each side, and a third reach both."""
        rest = [host for host in self._all_servers() if host not in side]
        clients = self.chance.sample(self.processes.hosts, len(self.processes.hosts))
        return between(side, [*rest, *clients[::3]]) + between(rest, clients[1::3])

    def _one_way(self, ways: Sequence[Way]) -> Sequence[Way]:
        return ways[self.chance.randrange(2) :: 2]

    def _cut(self, ways: Sequence[Way], seconds: float) -> None:
        began = now()
        self.lan.cut(ways)
        self.processes.pass_time(seconds)
        self.lan.mend(ways)
        self.record("cut", began=began, ways=[(a.address, b.address) for a, b in ways])

    def _cut_for_a_moment(self, ways: Sequence[Way]) -> None:
        self.lan.cut(ways)
        self.processes.later(self.chance.uniform(0.2, 3), partial(self.lan.mend, ways))

    def _a_while(self) -> float:
        """Past a failover, and past the 7 s for which distq waits for a silent replica."""
        return self.chance.uniform(10, 20)

    def _sentinels(self, count: int) -> list[Host]:
        return [each.host for each in self.chance.sample(self.servers.sentinels, count)]

    def _all_servers(self) -> list[Host]:
        return [each.host for each in (*self.servers.servers, *self.servers.sentinels)]
