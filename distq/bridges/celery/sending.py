"""The producer's side: every way of sending a task ends in ``app.amqp.send_task_message``."""

from __future__ import annotations

import logging
import secrets
from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any

from celery import Celery, Task
from celery.app.control import Control
from kombu import Producer, serialization
from kombu.utils.encoding import ensure_bytes
from msgspec.structs import replace

from distq.bridges.celery.installation import Installation, RedisAway, patiently
from distq.bridges.celery.messages import MARK, OPTIONS, Mark, Message, destination
from distq.bridges.celery.options import NONE, Options, parse_options
from distq.bridges.celery.running import current_run
from distq.bridges.registry import BRIDGES
from distq.errors import InputError
from distq.model.labels import in_context, labels
from distq.model.spelling import is_slip
from distq.redis.outage import FAILURES

log = logging.getLogger("distq")

_OF_THIS_CALL = "retry", "retry_policy", "declare", "timeout", "confirm_timeout"
_DELAYING_EXCHANGE, _DELAYING_WORDS = "celery_delayed_27", 28


def intercept_sending(app: Celery) -> None:
    amqp = app.amqp
    # Celery's own sender reads the configuration, which may not have been loaded yet.
    earlier = vars(amqp).get("send_task_message")
    sender = cache(lambda: earlier or amqp._create_task_sender())

    def send_task_message(producer: Producer, name: str, message: Any, **options: Any) -> Any:
        given = parse_options(options.pop("distq", None), name)
        for typed in options:
            if typed[0] in "dD" and is_slip(typed, "distq"):
                raise InputError(
                    f"{name}: the option {typed} would be ignored. Did you mean distq?"
                )
        publish = partial(_submit, Installation.on(app), producer, name, given)
        return sender()(_Capture(producer, message[2], publish), name, message, **options)

    amqp.send_task_message = send_task_message


@cache
def intercept_revoking() -> None:
    """Workers forget what was revoked, and a task may wait in distq for longer."""
    original = Control.revoke

    @wraps(original)
    def revoke(control: Control, task_id: Any, *arguments: Any, **options: Any) -> Any:
        if installation := Installation.of(control.app):
            try:
                installation.revoke(task_id)
            except FAILURES as error:
                raise RedisAway(f"distq cannot revoke {task_id}: Redis failed: {error}") from error
        return original(control, task_id, *arguments, **options)

    Control.revoke = revoke


@cache
def intercept_commits() -> None:
    """``delay_on_commit`` sends its task later, perhaps outside the labels that it was given."""
    try:
        from celery.contrib.django.task import DjangoTask
    except ImportError:  # Celery has it from 5.4.
        return

    def keeping_labels(method: Callable[..., None]) -> Callable[..., None]:
        return wraps(method)(lambda task, *args, **kwargs: method(_Labelled(task), *args, **kwargs))

    for name in ("delay_on_commit", "apply_async_on_commit"):
        setattr(DjangoTask, name, keeping_labels(getattr(DjangoTask, name)))


class _Labelled:
    """A task whose methods run with the labels that were in force when this was made."""

    def __init__(self, task: Task) -> None:
        self._task, self._labels = task, in_context.get()

    def __getattr__(self, name: str) -> Any:
        return labels(self._labels)(getattr(self._task, name))


class _Capture:
    """A producer that hands one body to ``publish``. Events and all else go to the real one."""

    def __init__(self, producer: Producer, body: object, publish: Callable[..., Any]) -> None:
        self._producer, self._body, self._publish = producer, body, publish

    def publish(self, body: object, **options: Any) -> Any:
        return (self._publish if body is self._body else self._producer.publish)(body, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._producer, name)


def _submit(
    installation: Installation,
    producer: Producer,
    name: str,
    given: Options,
    body: object,
    **publishing: Any,
) -> Any:
    headers = publishing["headers"]
    if "id" not in headers:
        raise InputError("distq needs Celery's default task_protocol, which is 2")
    options = _options(installation, name, headers, given)
    headers.pop(MARK, None)
    headers.pop(OPTIONS, None)
    if options != NONE:
        headers[OPTIONS] = replace(options, id=str(headers["id"])).to_header()
    queue, route = _route(installation.app, publishing)
    if queue is None or options.is_exempt:
        return producer.publish(body, **publishing)

    message, uid = _message(body, publishing | route), secrets.token_hex(6)
    request, run = installation.request(message, options, queue, uid), current_run()
    request.publishes = True
    is_accepted = bool(run and (run.has_returned or run.key == request.key))
    submit = partial(installation.submit, request, is_accepted=is_accepted)
    try:
        reply = patiently(submit) if run else submit()
    except FAILURES as error:
        raise RedisAway(f"distq cannot take {name}, as its Redis failed: {error}") from error
    if reply.get("is_free"):
        return producer.publish(body, **publishing)
    if reply.get("is_admitted"):
        own = {option: publishing[option] for option in _OF_THIS_CALL if option in publishing}
        try:
            message.publish(producer, Mark(reply["epoch"], uid, reply["key"]), **own)
        except Exception as error:  # Each transport has errors of its own.
            log.warning("the broker failed, so a worker will publish %s: %s", reply["key"], error)
    return None


def _options(
    installation: Installation, name: str, headers: dict[str, Any], given: Options
) -> Options:
    """A retry has the header of its last attempt."""
    app, inherited = installation.app, dict(in_context.get())
    if current_run() is None:
        for bridge in BRIDGES:
            if job := bridge.running_here(installation.space.client):
                inherited = {**job.labels, **inherited}
    options = Options(inherited=inherited) if inherited else NONE
    if headers.get("retries") or (current_run() and headers.get(OPTIONS)):
        earlier = Options.from_header(headers.get(OPTIONS), str(headers["id"]))
        options = options.over(replace(earlier, debounce=None))
    if not app.finalized or (task := app.tasks.get(name)) is None:
        return replace(given.over(options), is_partial=True)
    if (own := installation.own_options(task)) is not NONE:
        options = options.over(replace(own, debounce=None) if headers.get("retries") else own)
    return options if given is NONE else given.over(options)


def _route(app: Celery, publishing: dict[str, Any]) -> tuple[str | None, dict[str, Any]]:
    """The queue, and how to reach it once the task is due."""
    exchange, key = publishing["exchange"], publishing["routing_key"] or ""
    exchange, queues = getattr(exchange, "name", exchange), app.amqp.queues.values()
    if exchange != _DELAYING_EXCHANGE:
        return destination(queues, exchange, key), {"exchange": exchange}
    # With quorum queues, Celery sends a task that is not due through a ladder of exchanges.
    key = key.split(".", _DELAYING_WORDS)[-1]
    names = {queue.exchange.name for queue in queues if queue.exchange}
    found = [(queue, name) for name in names if name and (queue := destination(queues, name, key))]
    queue, exchange = found[0] if len(found) == 1 else (None, exchange)
    return queue, {"exchange": exchange, "routing_key": key}


def _message(body: object, publishing: dict[str, Any]) -> Message:
    options = {
        name: value
        for name, value in publishing.items()
        if value is not None and name not in (*_OF_THIS_CALL, "headers", "serializer")
    }
    options["content_type"], options["content_encoding"], data = serialization.dumps(
        body, publishing["serializer"]
    )
    return Message(ensure_bytes(data), publishing["headers"], options)
