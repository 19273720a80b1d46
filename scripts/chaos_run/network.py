"""A TCP proxy on loopback, which gives each actor a link of its own to the Redis servers."""

from __future__ import annotations

import asyncio
import ctypes
import multiprocessing
import socket
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any
from unittest import mock

from local_redis import HOST, free_port

from chaos_run.history import now


class Link(ctypes.Structure):
    """Until when each fault lasts. It is in memory that the proxy shares."""

    _fields_ = [
        (name, ctypes.c_double)
        for name in (
            "cut_until",
            "loses_requests_until",
            "loses_replies_until",
            "slow_until",
            "lag",
        )
    ]


class Network(ExitStack[None]):
    def __init__(self, ports: Iterable[int], links: int) -> None:
        super().__init__()
        self.links: list[Link] = list(multiprocessing.RawArray(Link, links))
        self.routes: list[dict[int, int]] = [{} for _ in self.links]
        """For each link, the proxy's port by the server's."""
        with ExitStack() as stack:
            listeners = []
            for port in ports:
                for link, route in zip(self.links, self.routes, strict=True):
                    route[port] = free_port()
                    listener = stack.enter_context(socket.create_server((HOST, route[port])))
                    listeners.append((listener, port, link))
            proxy = multiprocessing.get_context("fork").Process(
                target=lambda: asyncio.run(_serve(listeners))
            )
            proxy.start()
        self.callback(proxy.join)
        self.callback(proxy.kill)


def reroute(route: Mapping[int, int]) -> None:
    """Sentinels and clusters name their servers' own ports, so a proxy's URL would not do."""
    connect = socket.socket.connect

    def connecting(own: socket.socket, address: Any) -> None:
        connect(own, (address[0], route.get(address[1], address[1])))

    mock.patch.object(socket.socket, "connect", connecting).start()


async def _serve(listeners: list[tuple[socket.socket, int, Link]]) -> None:
    servers = [
        await asyncio.start_server(partial(_relay, port, link), sock=listener)
        for listener, port, link in listeners
    ]
    await asyncio.gather(*(server.serve_forever() for server in servers))


async def _relay(
    port: int, link: Link, requests: asyncio.StreamReader, to_client: asyncio.StreamWriter
) -> None:
    with suppress(OSError):
        replies, to_server = await asyncio.open_connection(HOST, port)
        await asyncio.gather(
            _forward(requests, to_server, link, "loses_requests_until"),
            _forward(replies, to_client, link, "loses_replies_until"),
        )
    to_client.close()


async def _forward(
    source: asyncio.StreamReader, target: asyncio.StreamWriter, link: Link, loss: str
) -> None:
    with suppress(OSError):
        while data := await source.read(65536):
            if (left := getattr(link, loss) - now()) > 0:
                await asyncio.sleep(left)
                break  # A stream cannot go on after a gap.
            if link.slow_until > now():
                await asyncio.sleep(link.lag)
            # As TCP does, it delivers once a partition has healed, though the sender has given up.
            while (left := link.cut_until - now()) > 0:
                await asyncio.sleep(left)
            target.write(data)
    target.close()
