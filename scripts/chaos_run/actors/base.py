"""What every actor has, and the body of its process."""

from __future__ import annotations

import logging
import os
import random
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from itertools import count
from typing import Any

import redis

import distq
from chaos_run import tampering
from chaos_run.history import Recorder
from chaos_run.network import reroute
from chaos_run.stage import Stage
from distq.bridges.kubernetes.protocol import ApiError
from distq.bridges.registry import open_partition
from distq.store.informer import Informer


class Actor:
    def __init__(self, stage: Stage, name: str, route: Mapping[int, int]) -> None:
        self.stage, self.name, self.route = stage, name, route
        self.chance, self.record = random.Random(name), Recorder(stage.folder)

    @cached_property
    def client(self) -> Any:
        return until_it_works(lambda: distq.connect(self.stage.url, **self.stage.options))

    @cached_property
    def informer(self) -> Informer:
        return Informer(open_partition(self.client, "default").fail_fast())


Role = Callable[[Actor], None]


def play(role: Role, stage: Stage, name: str, route: Mapping[int, int]) -> None:
    log = os.open(stage.folder / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(log, stream)
    logging.basicConfig(level="INFO", format=f"%(asctime)s {name} %(message)s")
    actor = Actor(stage, name, route)
    logging.info("starts as %s, with the pid %d", role.__name__, os.getpid())

    def crash(error: BaseException | None) -> None:
        logging.error("crashed", exc_info=error)
        actor.record("crashed", who=name, error=repr(error))
        os._exit(1)

    threading.excepthook = lambda arguments: crash(arguments.exc_value)
    reroute(route)
    tampering.record_calls(actor.record)
    tampering.drop_replies_on_signal(actor.record)
    tampering.skew_clocks_on_signal(actor.chance)
    try:
        role(actor)
    except Exception as error:
        crash(error)


def until_it_works(call: Callable[[], Any]) -> Any:
    """A process that starts in an outage gives up, and its supervisor would start it again."""
    while True:
        try:
            return call()
        except (redis.RedisError, ApiError):
            time.sleep(0.05)


def rounds(pause: float) -> Iterator[int]:
    for n in count():
        yield n
        time.sleep(pause)


def in_threads(*jobs: Callable[[], object]) -> None:
    for job in jobs:
        threading.Thread(target=job, daemon=True).start()
    while True:
        time.sleep(0.05)  # Signal handlers run only in this thread.
