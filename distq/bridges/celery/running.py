"""The side of a worker's child: a task starts only if distq says so."""

from __future__ import annotations

import hashlib
import logging
import math
import threading
import time
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, NamedTuple

import redis
from billiard.einfo import ExceptionInfo
from celery import Celery, Task, current_app
from celery.app.trace import build_tracer
from celery.exceptions import Retry, SoftTimeLimitExceeded
from kombu import serialization
from kombu.utils.encoding import ensure_bytes
from msgspec.structs import replace

from distq.bridges.celery import requests
from distq.bridges.celery.installation import Installation, patiently
from distq.bridges.celery.messages import MARK, OPTIONS, Mark, Message
from distq.bridges.celery.options import NONE, Options
from distq.bridges.interface import Running
from distq.errors import BackOff
from distq.model.labels import in_context
from distq.model.share import heritable
from distq.redis.outage import FAILURES
from distq.tasks.current import current_task
from distq.tasks.settling import settle_by

log = logging.getLogger("distq")

NOT_STARTED = "distq: not started"
"""The result of a message that was stale, or whose task now waits in distq."""
PUT_BACK = "distq: put back"
"""The result of a message that is to come again, as Redis is away."""

_NOT_HEADERS = (
    *("properties", "reply_to", "correlation_id", "hostname", "delivery_info"),
    *("args", "kwargs", "compression", MARK),
)
_TRUSTED_FOR, _TRIED_FOR = 1.0, 0.5

_lock = threading.Lock()
_found_free: dict[tuple[str, ...], float] = {}
apps: dict[str, Celery] = {}
"""By worker. A child that was not forked goes by Celery's current app."""


class Errand(NamedTuple):
    """What a worker's parent adds to the arguments of Celery's tracer."""

    worker: str
    run: str
    queue: str | None
    is_cut_off: bool
    """The worker has not reached Redis lately."""


class Raised(NamedTuple):
    """Not every pool reports an exception that the tracer has let through."""

    info: ExceptionInfo


class Run:
    """One task, while it runs here."""

    def __init__(self, installation: Installation, task: Task, run_id: str) -> None:
        self.installation, self.task, self.id = installation, task, run_id
        self.key: str | None = None
        """None if no limit selects it."""
        self.devices: dict[str, list[str]] = {}
        self.has_returned = False
        """What is sent from then on is the rest of a workflow that has been accepted."""

    def settle(self, cost: dict[str, int]) -> None:
        def send(is_vetted: bool) -> Any:
            request = requests.Settle(self.key or "", self.id, cost, is_vetted)
            return self.installation.space.send(request).data

        if self.key:
            settle_by(send, self.key, cost)

    def back_off(self, reason: BackOff) -> Retry:
        length, is_alone = math.ceil(1000 * reason.seconds), True
        if self.key:
            request = requests.BackOff(self.key, self.id, length, reason.throttle)
            is_alone = patiently(partial(self.installation.space.send, request)).data.get(
                "is_alone"
            )
        else:
            self.has_returned = True
            self.task.signature_from_request(countdown=reason.seconds).apply_async()
        if is_alone and not reason.has_closed:
            log.warning(
                "%s is under no such throttle or rate, so only it backs off", self.task.name
            )
        return Retry(str(reason), when=reason.seconds)


def current_run() -> Run | None:
    return run if isinstance(run := current_task.get(), Run) else None


def running_here() -> Running | None:
    run = current_run()
    return Running(run.installation.partition, run.key, {}) if run and run.key else None


def run_task(trace: Callable[..., Any], errand: Errand, name: str, *arguments: Any) -> Any:
    """The pool calls this in the place of Celery's tracer."""
    try:
        task_id, request, *content = arguments
        app = apps.get(errand.worker) or current_app
        installation = Installation.on(app)
        run = Run(installation, app.tasks[name], errand.run)
        sent, own = Options.from_header(request.get(OPTIONS), str(task_id)), NONE
        if sent is NONE or sent.is_partial:
            own = installation.own_options(run.task)
        options = replace(sent.over(own), id=str(task_id))
        is_amended = own is not NONE and not options.is_exempt
        try:
            if not _may_start(run, errand, options, request, content, is_amended):
                return NOT_STARTED
        except (*FAILURES, SoftTimeLimitExceeded):
            # To wait here would use up the task's time limit.
            _put_back(run, errand, options, request, content)
            return PUT_BACK
        _catch_back_offs(run.task, request["hostname"])
        own_task, labels = current_task.set(run), in_context.set(heritable(options.all_labels))
        try:
            return trace(name, *arguments)
        finally:
            in_context.reset(labels)
            current_task.reset(own_task)
    except Exception:
        return Raised(ExceptionInfo())


def _may_start(
    run: Run,
    errand: Errand,
    options: Options,
    request: dict[str, Any],
    content: list[Any],
    is_amended: bool,
) -> bool:
    """Its options are amended if its producer did not know the task's own."""
    if not request.get(MARK):
        return _is_free(run, errand, options, request, content)
    mark, installation = Mark.parse(request[MARK]), run.installation
    if is_amended and errand.queue:
        submit = _intake(run, errand.queue, options, request, content)
        submit.key, submit.replaces, submit.must_wait = mark.key, mark.uid, True
        installation.submit(submit, is_accepted=True, should_retry=_briefly(errand))
        return False
    start = requests.Start(mark.key, mark.uid, mark.epoch, errand.worker, run.id)
    start.acks_late, start.is_dead_lettered = bool(run.task.acks_late), "x-death" in request
    reply = installation.space.send(start, should_retry=_briefly(errand)).data
    if reply.get("is_unknown"):
        return _is_free(run, errand, options, request, content)
    run.key, run.devices = mark.key, reply.get("devices") or {}
    # The broker knows only of this copy.
    request["delivery_info"] = request["delivery_info"] | {"redelivered": "has_run" in reply}
    return not reply["is_stale"]


def _is_free(
    run: Run, errand: Errand, options: Options, request: dict[str, Any], content: list[Any]
) -> bool:
    """A message has come past distq. If a limit selects it by now, it goes there to wait."""
    shape = errand.worker, run.task.name, errand.queue or "", replace(options, id="").to_header()
    if errand.queue is None or options.is_exempt or time.monotonic() < _found_free.get(shape, 0):
        return True
    submit = _intake(run, errand.queue, options, request, content)
    reply = run.installation.submit(submit, is_accepted=True, should_retry=_briefly(errand))
    if not reply.get("is_free"):
        return False
    if len(_found_free) > 1000:
        _found_free.clear()
    _found_free[shape] = time.monotonic() + _TRUSTED_FOR
    return True


def _briefly(errand: Errand) -> Callable[[], bool]:
    if errand.is_cut_off:
        time.sleep(_TRIED_FOR)
        raise redis.ConnectionError("the worker cannot reach Redis")
    give_up = time.monotonic() + _TRIED_FOR
    return lambda: time.monotonic() < give_up


def _put_back(
    run: Run, errand: Errand, options: Options, request: dict[str, Any], content: list[Any]
) -> None:
    """distq publishes its own tasks again."""
    if errand.queue and not request.get(MARK):
        message = _message(run, errand.queue, options, request, content)
        with run.task.app.producer_or_acquire() as producer:
            producer.publish(message.body, headers=message.headers, retry=True, **message.options)


def _intake(
    run: Run, queue: str, options: Options, request: dict[str, Any], content: list[Any]
) -> requests.Submit:
    message = _message(run, queue, options, request, content)
    # If the broker delivers it twice, both have the same uid.
    identity = f"{queue} {request['id']} {request.get('retries')} ".encode() + message.body
    uid = hashlib.sha256(identity).hexdigest()[:12]
    return run.installation.request(message, options, queue, uid)


def _message(
    run: Run, queue: str, options: Options, request: dict[str, Any], content: list[Any]
) -> Message:
    body, content_type, content_encoding = content
    if not content_type:  # Celery has decoded a message of its first protocol.
        content_type, content_encoding, body = serialization.dumps(body, run.task.serializer)
    body = ensure_bytes(body if isinstance(body, str) else bytes(body))
    headers = {name: value for name, value in request.items() if name not in _NOT_HEADERS}
    headers[OPTIONS] = options.to_header()
    publishing = {
        "exchange": "",
        "routing_key": queue,
        "content_type": content_type,
        "content_encoding": content_encoding,
        "reply_to": request.get("reply_to") or "",
        "correlation_id": request.get("correlation_id"),
        "priority": request["delivery_info"].get("priority") or 0,
        "delivery_mode": (request.get("properties") or {}).get("delivery_mode") or 2,
    }
    return Message(body, headers, publishing)


def _catch_back_offs(task: Task, hostname: str) -> None:
    """Celery's tracer would record a failure, and ``autoretry_for`` would use up a retry."""
    if "_distq_catches" in vars(task):
        return
    with _lock:
        if "_distq_catches" not in vars(task):
            name = "_orig_run" if hasattr(task, "_orig_run") else "run"
            setattr(task, name, _catching(task, getattr(task, name)))
            task.__trace__ = build_tracer(task.name, task, task.app.loader, hostname, app=task.app)
            task._distq_catches = True


def _catching(task: Task, function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        run = current_run()
        if run is None or run.task is not task or task.request.called_directly:
            return function(*args, **kwargs)
        try:
            return function(*args, **kwargs)
        except BackOff as reason:
            raise run.back_off(reason) from None
        finally:
            run.has_returned = True

    return call
