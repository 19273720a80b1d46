"""One app's way to its partition, in each process that has the app."""

from __future__ import annotations

import hashlib
import logging
import time
from collections.abc import Callable
from datetime import datetime
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import quote

from celery import Celery, Task
from celery.utils.time import maybe_iso8601, maybe_make_aware
from kombu.exceptions import OperationalError
from msgspec.structs import astuple, replace

from distq.bridges.celery.messages import Message
from distq.bridges.celery.options import RATE_LABEL, Options, global_rate, parse_options
from distq.bridges.celery.requests import Continue, NewTask, Revoke, Submit
from distq.bridges.registry import open_partition
from distq.clock import Duration, positive_millis
from distq.errors import DistqError, InputError
from distq.limits.names import Names
from distq.profiles.jobs.api import Job
from distq.redis.connection import connect
from distq.redis.keyspace import Keyspace
from distq.redis.outage import FAILURES, OUTAGE_PAUSE, is_outage, jittered
from distq.redis.request import Blob, chunks
from distq.redis.transport import Client
from distq.store.names import remembered
from distq.tasks.changing import TASKS_PER_CALL
from distq.tasks.implied import imply_throttle, lacks_implied_throttle
from distq.tasks.refusals import raise_if_refused
from distq.tasks.vetting import vet_spec

log = logging.getLogger("distq")

T = TypeVar("T")

_SHORTEST_LEASE_MS, _LONGEST_DESCRIPTION, _LONGEST_ID = 2000, 200, 230
_PLUMBING = {
    f"celery.{name}"
    for name in ("accumulate", "backend_cleanup", "chain", "chord", "chord_unlock", "group")
}
"""These run none of the user's code. ``chord_unlock`` polls, and would spend a rate."""


class RedisAway(DistqError, OperationalError):  # type: ignore[misc]
    """distq's Redis did not take the task. Celery raises the same base when its broker is away."""


class Installation:
    def __init__(
        self,
        app: Celery,
        redis: str | Client,
        partition: str,
        namespace: str,
        has_global_rates: bool,
        lease: Duration,
        broker_name: str | None,
    ) -> None:
        try:
            self.lease = positive_millis(lease, "lease")
        except (TypeError, ValueError) as error:
            raise InputError(f"install: {error}") from None
        if self.lease < _SHORTEST_LEASE_MS:
            raise InputError(f"install: lease must be {_SHORTEST_LEASE_MS // 1000} s or more")
        if not (isinstance(partition, str) and partition):
            raise InputError(f"install: partition must be the name of one, not {partition!r:.60}")
        vet_spec(Names(), Job, namespace, {})
        self.app, self.partition, self.namespace = app, partition, namespace
        self.has_global_rates, self._broker_name = has_global_rates, broker_name
        self._redis = redis
        self._own_options: dict[tuple[str, object], Options] = {}
        self._warned = set[str]()

    def attach(self) -> None:
        self.app._distq = self

    @classmethod
    def of(cls, app: Celery) -> Installation | None:
        found: Installation | None = getattr(app, "_distq", None)
        return found

    @classmethod
    def on(cls, app: Celery) -> Installation:
        """For an app that is known to have one."""
        found: Installation = app._distq
        return found

    @cached_property
    def space(self) -> Keyspace:
        """It is opened late, since importing an app must not need Redis."""
        client = connect(self._redis) if isinstance(self._redis, str) else self._redis
        return open_partition(client, self.partition)

    @cached_property
    def prefix(self) -> str:
        """It tells one broker's queues from another's, and has nothing of its address or login."""
        host = str(self.app.connection_for_write().virtual_host or "").strip("/")
        name = self._broker_name or (host if host != "0" else "")
        return f"celery.{quote(name, safe='')}" if name else "celery"

    @cached_property
    def _priority_sign(self) -> int:
        """On Redis, Celery's highest priority is 0."""
        return -1 if self.app.connection_for_write().transport.driver_type == "redis" else 1

    def key_of(self, task_id: object) -> str:
        name = quote(str(task_id), safe=":@=+,")
        name = name if len(name) <= _LONGEST_ID else hashlib.sha256(name.encode()).hexdigest()
        return f"{Job.kind}/{self.namespace}/{name}"

    def own_options(self, task: Task) -> Options:
        """Those that the task's decorator gives."""
        rate_limit = task.rate_limit if self.has_global_rates else None
        if (options := self._own_options.get((task.name, rate_limit))) is None:
            default = False if task.name in _PLUMBING else None
            options = parse_options(getattr(task, "distq", default), task.name)
            if rate := global_rate(rate_limit):
                label = {RATE_LABEL + rate.replace("/", "-in-"): task.name}
                options = replace(options, labels=options.labels | label)
            self._own_options[task.name, rate_limit] = options
        return options

    def request(self, message: Message, options: Options, queue: str, uid: str) -> Submit:
        headers, priority = message.headers, message.options.get("priority") or 0
        spec = options.spec(headers["task"], queue, uid, self._priority_sign * int(priority))
        arguments = f"{headers.get('argsrepr') or ''} {headers.get('kwargsrepr') or ''}"
        description = f"{headers.get('shadow') or headers['task']} {arguments.removesuffix(' {}')}"
        message.expires_at = self._millis(headers.get("expires"))
        new = NewTask(
            spec,
            self.prefix,
            description[:_LONGEST_DESCRIPTION].encode(errors="replace").decode(),
            self._millis(headers.get("eta")),
            message.expires_at,
            headers["task"],
        )
        request = Submit(self.key_of(headers["id"]), new, Blob(message.encode()))
        request.must_wait = options.priority is not None or options.debounce is not None
        request.debounce, request.max_delay = options.debounce or (None, None)
        return request

    def submit(self, request: Submit, *, is_accepted: bool, **options: Any) -> dict[str, Any]:
        """Work that ``is_accepted`` already is never refused. ``options`` are those of a call."""
        request = Continue(*astuple(request)) if is_accepted else request
        spec, memory = request.new.spec, remembered(self.space)
        for label in spec["labels"] if self.has_global_rates else ():
            name = label.replace("distq/", "celery-")
            if label.startswith(RATE_LABEL) and lacks_implied_throttle(self.space, name):
                rate = label.removeprefix(RATE_LABEL).replace("-in-", "/")
                imply_throttle(self.space, name, per=label, rate=rate)
        while True:
            if not is_accepted:
                try:
                    vet_spec(memory.names, Job, self.namespace, spec)
                except InputError:
                    vet_spec(memory.refresh(self.space), Job, self.namespace, spec)
                request.names = memory.names.version
            reply: dict[str, Any] = self.space.send(request, **options).data
            if "names" not in reply:
                break
            memory.learn(reply["names"], reply["counts"])
        raise_if_refused(reply, request.key)
        if reply.get("lacks_worker"):
            self.warn_once(f"a task in {self.partition!r} waits for `distq worker`, and none runs")
        if reply.get("lacks_celery_worker"):
            self.warn_once(f"tasks wait for a Celery worker with distq on {spec['queue']!r}")
        return reply

    def revoke(self, task_ids: object) -> None:
        ids = task_ids if isinstance(task_ids, list | tuple | set | frozenset) else [task_ids]
        for keys in chunks([self.key_of(each) for each in ids], TASKS_PER_CALL):
            self.space.send(Revoke(keys))

    def warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            log.warning("%s", text)

    def _millis(self, moment: str | datetime | None) -> int | None:
        if not moment:
            return None
        try:
            aware = maybe_make_aware(maybe_iso8601(moment), self.app.timezone)
        except (TypeError, ValueError) as error:
            raise InputError(f"{moment!r:.60} is not a time: {error}") from None
        return int(aware.timestamp() * 1000) + 1


def patiently(call: Callable[[], T]) -> T:
    """For a worker, where to give up would lose a task or pass a limit."""
    has_warned = False
    while True:
        try:
            return call()
        except FAILURES as error:
            if not is_outage(error):
                raise
            if not has_warned:
                log.warning("distq's Redis failed, and the task waits for it: %s", error)
            has_warned = True
            time.sleep(jittered(OUTAGE_PAUSE))
