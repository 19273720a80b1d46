"""Hosts in network namespaces, on a bridge in one more. None has a way to the machine's network."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from itertools import product

from local_redis import Host

Way = tuple[Host, Host]
"""From the first to the second."""

_NOBODY = "02:00:00:00:00:00"


def what_hosts_lack() -> str | None:
    if os.geteuid():
        return "it needs root, to make network namespaces"
    return None if sys.platform == "linux" and shutil.which("ip") else "it needs Linux and iproute2"


def between(these: Iterable[Host], those: Iterable[Host]) -> list[Way]:
    return [way for a, b in product(these, those) for way in ((a, b), (b, a))]


class Lan(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self._count, self._cuts = 0, Counter[Way]()

    def __enter__(self) -> Lan:
        """The caller moves to a host of its own, which is never cut off."""
        with ExitStack() as on_failure:
            on_failure.push(self)
            self._switch = self._add_namespace("switch")
            _ip(self._switch, "link add lan type bridge", "link set lan up")
            self.enter_context(self.add_hosts(1)[0].entered())
            on_failure.pop_all()
        return self

    def add_hosts(self, count: int) -> list[Host]:
        return [self._add_host() for _ in range(count)]

    def cut(self, ways: Iterable[Way]) -> None:
        """Packets go to a hardware address that no host has, so their sender hears nothing."""
        self._set(self._cuts + Counter(ways))

    def mend(self, ways: Iterable[Way]) -> None:
        """A way that was cut twice must be mended twice."""
        self._set(self._cuts - Counter(ways))

    def _set(self, cuts: Counter[Way]) -> None:
        commands = defaultdict(list)
        for source, target in cuts.keys() ^ self._cuts.keys():
            entry = f"{target.address} dev eth0 lladdr {_NOBODY}"
            verb = "replace" if (source, target) in cuts else "delete"
            commands[source.namespace].append(f"neighbour {verb} {entry}")
        for namespace, own in commands.items():
            _ip(namespace, *own)
        self._cuts = cuts

    def _add_host(self) -> Host:
        self._count += 1
        host = Host(f"10.0.0.{self._count}", self._add_namespace(str(self._count)))
        port = f"port{self._count}"
        _ip(
            self._switch,
            f"link add {port} type veth peer name eth0 netns {host.namespace}",
            f"link set {port} master lan up",
        )
        address = f"address add {host.address}/24 dev eth0"
        _ip(host.namespace, address, "link set eth0 up", "link set lo up")
        return host

    def _add_namespace(self, name: str) -> str:
        namespace = f"distq-chaos-{os.getpid()}-{name}"
        subprocess.run(["ip", "netns", "add", namespace], check=True)
        self.callback(_delete, namespace)
        return namespace


def _delete(namespace: str) -> None:
    """A work horse that has outlived its worker could wait for minutes on the vanished network."""
    left = subprocess.check_output(["ip", "netns", "pids", namespace]).split()
    for pid in set(map(int, left)) - {os.getpid()}:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    subprocess.run(["ip", "netns", "delete", namespace], check=True)


def _ip(namespace: str, *commands: str) -> None:
    batch = "".join(f"{command}\n" for command in commands)
    subprocess.run(["ip", "-netns", namespace, "-batch", "-"], input=batch, text=True, check=True)
