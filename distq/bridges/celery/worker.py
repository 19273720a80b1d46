"""The side of a worker's parent, which alone sees every way in which a task can end."""

from __future__ import annotations

import secrets
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import count
from typing import Any

from celery import bootsteps, signals
from celery.concurrency.base import BasePool
from celery.exceptions import Ignore, Retry, Terminated
from celery.worker import state
from celery.worker.control import Panel
from celery.worker.request import Request

from distq.bridges.celery import running
from distq.bridges.celery.installation import Installation
from distq.bridges.celery.messages import MARK, Mark, destination
from distq.bridges.celery.publisher import Publisher
from distq.bridges.celery.reporter import Offer, Reporter
from distq.bridges.celery.requests import Ended, Heartbeat
from distq.bridges.celery.running import NOT_STARTED, PUT_BACK, Errand, Raised, run_task
from distq.text import error_line

_KILLED_AFTER, _LONGEST_ERROR = 5.0, 20_000
_AHEAD, _MEASURED_OVER = 0.025, 0.25


@dataclass(slots=True)
class Delivery:
    """A message that distq has published, from its arrival here until it is done with."""

    header: str
    run: str
    request: Request | None = None
    is_in_pool: bool = False
    is_requeued: bool = False
    is_over: bool = False
    stop: str | None = None
    stop_since: float = 0.0


class Pace:
    """A hand-over takes a few milliseconds, so very short tasks must be admitted a little ahead."""

    def __init__(self) -> None:
        self.ends, self._since, self._ahead = 0, time.monotonic(), 0

    def ahead(self) -> int:
        """How many have lately ended in ``_AHEAD`` seconds."""
        if (passed := time.monotonic() - self._since) >= _MEASURED_OVER:
            wanted = int(self.ends / passed * _AHEAD)
            # To shrink takes tasks back, so it does not follow every dip.
            self._ahead = self._ahead if self._ahead / 2 < wanted < self._ahead else wanted
            self.ends, self._since = 0, self._since + passed
        return self._ahead


class Step(bootsteps.StartStopStep):  # type: ignore[misc]
    """Celery starts it with each connection to the broker, and shuts it down after its pool."""

    requires = ("celery.worker.consumer.tasks:Tasks",)

    def __init__(self, consumer: Any, **options: Any) -> None:
        super().__init__(consumer, **options)
        installation = Installation.on(consumer.app)
        self._consumer, self._installation = consumer, installation
        self._name, self._numbers = secrets.token_hex(8), count()
        self._deliveries: dict[str, Delivery] = {}
        self._is_consuming, self._resting = False, set[str]()
        self._slots, self._pace = 0, Pace()
        self._waker, self._woken = socket.socketpair()
        self._waker.setblocking(False)
        publisher = Publisher(consumer)
        self._reporter = Reporter(
            installation, self._name, publisher, self._offer, self._ask_to_stop
        )

        running.apps[self._name] = consumer.app
        consumer.disable_rate_limits |= installation.has_global_rates
        make_handler, pool = consumer.create_task_handler, consumer.pool
        consumer.create_task_handler = lambda: partial(self._on_message, make_handler())
        pool.apply_async = partial(self._apply, pool.apply_async)
        consumer.on_close = consumer.blueprint.on_close = partial(self._on_close, consumer.on_close)
        signals.task_received.connect(self._on_received)
        signals.task_revoked.connect(self._on_revoked)
        _intercept_revoke_command()

    def start(self, consumer: Any) -> None:
        self._is_consuming = True
        self._reporter.start()

    def register_with_event_loop(self, consumer: Any, hub: Any) -> None:
        hub.add_reader(self._woken, self._woken.recv, 4096)

    def stop(self, consumer: Any) -> None:
        self._is_consuming = False
        self._resting.clear()
        self._reporter.beat_soon()

    def shutdown(self, consumer: Any) -> None:
        self.stop(consumer)
        self._reporter.close()

    def _on_close(self, close: Callable[[], None]) -> None:
        """With its connection, Celery forgets all that it has not seen a child accept. But a child
        that has been sent a task may have started it, and its end must still be heard.
        """
        sent = []
        for delivery in list(self._deliveries.values()):
            result: Any = delivery.request and delivery.request._apply_result
            job = result and result()
            if not delivery.is_in_pool or getattr(job, "_write_to", True) is None:
                self._deliveries.pop(delivery.header, None)
            elif hasattr(job, "_write_to"):
                job.discard = lambda: None
                sent.append(job)
        close()
        for job in sent:  # Older releases empty the pool's table of jobs, running ones included.
            if not job.ready():
                job._cache[job._job] = job

    @property
    def _can_stop(self) -> bool:
        return self._consumer.pool.terminate_job.__func__ is not BasePool.terminate_job

    def _offer(self) -> Offer:
        consumer, lease = self._consumer, self._installation.lease
        if not (tasks := self._is_consuming and consumer.task_consumer):
            size = self._slots = 0
        else:
            # An older Celery's gevent pool counts only the greenlets that run.
            own = consumer.pool.limit if consumer.pool.is_green else consumer.pool.num_processes
            size = getattr(consumer.controller, "max_concurrency", 0) or own
            self._slots = size + self._pace.ahead()
        is_idle = len(state.reserved_requests) < size
        heartbeat = Heartbeat(self._slots, lease, self._can_stop, is_idle)
        waiting = (each for each in list(self._deliveries.values()) if not each.is_in_pool)
        kept = [Mark.parse(each.header).key for each in waiting] if is_idle else []
        gathering = _AHEAD / 3 if self._slots > size + 2 else 0
        return Offer(
            [queue.name for queue in tasks.queues] if tasks else [], heartbeat, kept, gathering
        )

    def _in_event_loop(self, function: Callable[..., object], *arguments: Any) -> None:
        self._consumer.call_soon(function, *arguments)
        with suppress(BlockingIOError):
            self._waker.send(b".")

    def _queue_of(self, info: dict[str, Any]) -> str | None:
        queues = self._consumer.app.amqp.queues.consume_from.values()
        return destination(queues, info.get("exchange") or "", info.get("routing_key") or "")

    def _on_message(self, handle: Callable[[Any], object], message: Any) -> None:
        if not (header := (message.headers or {}).get(MARK)):
            handle(message)
        elif header in self._deliveries:
            message.ack()  # A second copy.
        elif not (len(self._deliveries) >= self._slots > 0 and self._pass_on(message)):
            delivery = self._deliveries[header] = Delivery(header, self._new_run())
            handle(message)
            if delivery.request is None:
                error = "Celery has refused its message: the task is unknown, or does not decode."
                self._end(delivery, "failed", error, is_final=True)

    def _pass_on(self, message: Any) -> bool:
        """distq's own tasks fill this worker, so the message was admitted for another's free slot.

        The broker would go on filling this one's prefetch, so it rests from that queue meanwhile.
        """
        tasks, name = self._consumer.task_consumer, self._queue_of(message.delivery_info)
        queue = next((each for each in tasks.queues if each.name == name), None)
        if not self._consumer.hub or queue is None or queue.auto_delete or queue.exclusive:
            return False
        self._resting.add(queue.name)
        if tag := tasks._active_tags.pop(queue.name, None):
            tasks.channel.basic_cancel(tag)
        message.requeue()
        self._resume()  # A pool's thread may have ended a task just now.
        return True

    def _resume(self) -> None:
        if self._resting and len(self._deliveries) < self._slots:
            self._resting.clear()
            self._consumer.task_consumer.consume()

    def _new_run(self) -> str:
        return f"{self._name}-{next(self._numbers)}"

    def _on_received(self, request: Request, **_: Any) -> None:
        if delivery := self._deliveries.get(request.request_dict.get(MARK)):
            delivery.request, reject = request, request.on_reject

            def on_reject(logger: Any, errors: Any, requeue: bool) -> None:
                delivery.is_requeued = requeue
                reject(logger, errors, requeue)

            request.on_reject = on_reject

    def _on_revoked(self, request: Any, terminated: bool, **_: Any) -> None:
        delivery = self._deliveries.get(request.get(MARK))
        if delivery and not (terminated or delivery.is_in_pool):
            self._end(delivery, "canceled", is_final=True)

    def _apply(self, apply: Callable[..., Any], trace: Any, args: Any = (), **options: Any) -> Any:
        request = getattr(options.get("accept_callback"), "__self__", None)
        if not isinstance(request, Request):
            return apply(trace, args, **options)
        header = request.request_dict.get(MARK) or ""
        delivery = self._deliveries.get(header) or Delivery(header, self._new_run(), request)
        delivery.is_in_pool = True
        on_error = partial(self._on_error, delivery, options["error_callback"])
        options |= {
            "callback": partial(self._on_result, delivery, options["callback"], on_error),
            "error_callback": on_error,
            "timeout_callback": partial(self._on_timeout, delivery, options["timeout_callback"]),
        }
        queue = self._queue_of(request.delivery_info)
        errand = Errand(self._name, delivery.run, queue, self._reporter.is_cut_off)
        return apply(run_task, (trace, errand, *args), **options)

    def _on_result(self, delivery: Delivery, callback: Any, on_error: Any, result: Any) -> None:
        if isinstance(result, Raised):
            on_error(result.info, is_final=True)
            return None
        if result in (NOT_STARTED, PUT_BACK):
            _discard(delivery.request)
            # A start may have been recorded, though its reply was lost.
            return self._end(delivery, "again" if result == PUT_BACK else None)
        if delivery.header and _is_of_killed_greenlet(result):
            if delivery.request and delivery.stop == "deleted":
                delivery.request._announce_revoked("terminated", True, None, False)
            delivery.is_requeued |= not delivery.stop and _is_to_come_again(delivery.request)
            _discard(delivery.request)
            return self._end(delivery, "stopped")
        try:
            callback(result)
        finally:
            has_failed, info, _ = result if isinstance(result, tuple) else (True, result, 0)
            if has_failed and not isinstance(_cause(info), Retry | Ignore):
                self._end(delivery, "failed", error_line(_cause(info)), info.traceback)
            else:
                self._end(delivery, "finished")
        return None

    def _on_error(
        self, delivery: Delivery, callback: Any, info: Any, is_final: bool = False
    ) -> None:
        is_stopped = delivery.stop or isinstance(_cause(info), Terminated)
        try:
            if delivery.stop in ("preempted", "lost"):
                _discard(delivery.request)  # distq runs it again.
            else:
                callback(info)
        finally:
            delivery.is_requeued |= _is_to_come_again(delivery.request)
            outcome = "stopped" if is_stopped else "failed"
            # At a hard time limit this comes first, and the child is killed afterwards.
            line = error_line(_cause(info))
            self._in_event_loop(self._end, delivery, outcome, line, info.traceback, is_final)

    def _on_timeout(self, delivery: Delivery, callback: Any, soft: bool, timeout: float) -> None:
        callback(soft, timeout)
        if not soft:
            error = f"It has passed its time limit of {timeout} s."
            self._in_event_loop(self._end, delivery, "failed", error)

    def _end(
        self,
        delivery: Delivery,
        outcome: str | None,
        error: str = "",
        trace: str = "",
        is_final: bool = False,
    ) -> None:
        if delivery.is_over or not delivery.header:
            return
        delivery.is_over = True
        if self._deliveries.get(delivery.header) is delivery:
            del self._deliveries[delivery.header]
        if self._resting:
            self._in_event_loop(self._resume)
        if outcome:
            mark, text = (
                Mark.parse(delivery.header),
                (trace or error)[-_LONGEST_ERROR:].encode(errors="replace"),
            )
            ended = Ended(mark.key, delivery.run, outcome, error or None, text.decode() or None)
            if delivery.is_requeued:
                ended.outcome = "again"
            elif is_final:
                ended.uid = mark.uid
            self._pace.ends += 1
            self._reporter.report(ended)

    def _ask_to_stop(self, run: str, why: str) -> None:
        self._in_event_loop(self._stop_run, run, why)

    def _stop_run(self, run: str, why: str) -> None:
        delivery = next((each for each in list(self._deliveries.values()) if each.run == run), None)
        if not (self._can_stop and delivery and delivery.request and delivery.request.worker_pid):
            return
        pool, pid = self._consumer.pool, delivery.request.worker_pid
        if delivery.stop is None:
            # Eventlet's pool gives the result before `terminate_job` returns.
            delivery.stop, delivery.stop_since = why, time.monotonic()
            pool.terminate_job(pid, signal.SIGTERM)
        elif time.monotonic() > delivery.stop_since + _KILLED_AFTER:
            pool.terminate_job(pid, signal.SIGKILL)


def _is_of_killed_greenlet(result: Any) -> bool:
    """A task that has returned has a 0 or a 1 there."""
    return isinstance(result, tuple) and result[0] is False


def _is_to_come_again(request: Request | None) -> bool:
    """Celery cancels a task that it expects the broker to deliver again."""
    return bool(request and request.task.acks_late and not request.acknowledged)


def _discard(request: Request) -> None:
    state.task_ready(request)
    request.acknowledge()


def _cause(info: Any) -> BaseException:
    cause: BaseException = info.exception
    return cause.exc if type(cause).__name__ == "ExceptionWithTraceback" else cause  # type: ignore


@cache
def _intercept_revoke_command() -> None:
    """Flower, say, revokes without the app, and so without distq."""
    original = Panel.data["revoke"]

    def revoke(panel: Any, task_id: Any, **options: Any) -> Any:
        reply = original(panel, task_id, **options)
        if installation := Installation.of(panel.app):
            installation.revoke(task_id)
        return reply

    Panel.data["revoke"] = revoke
