"""What a worker does for distq that may block on the broker or the result backend."""

from __future__ import annotations

import logging
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import kombu
from celery.worker.request import Request

from distq.bridges.celery.messages import Mark, Message

log = logging.getLogger("distq")


class Publisher:
    def __init__(self, consumer: Any) -> None:
        self._consumer = consumer
        self._producer: kombu.Producer | None = None
        self._publishing = ThreadPoolExecutor(1, "distq-publisher")
        self._announcing = ThreadPoolExecutor(1, "distq-announcer")
        self._last_announced: Future[None] | None = None

    @property
    def is_free(self) -> bool:
        """Whether all the drops that it was given have been announced."""
        return self._last_announced is None or self._last_announced.done()

    def publish(self, mark: Mark, queue: str, stored: bytes) -> None:
        self._publishing.submit(self._publish, mark, queue, stored)

    def announce_drop(self, entry: bytes) -> None:
        self._last_announced = self._announcing.submit(self._announce, entry)

    def close(self) -> None:
        self._publishing.shutdown(cancel_futures=True)
        self._announcing.shutdown()
        self._disconnect()

    def _publish(self, mark: Mark, queue: str, stored: bytes) -> None:
        """The first try may find that the connection has gone stale."""
        app = self._consumer.app
        declare = [app.amqp.queues[queue]] if queue in app.amqp.queues else []
        for is_last in (False, True):
            try:
                if self._producer is None:
                    connection = app.connection_for_write()
                    connection.ensure_connection(max_retries=0)
                    self._producer = app.amqp.Producer(connection, auto_declare=False)
                return Message.decode(stored).publish(self._producer, mark, declare=declare)
            except Exception as error:  # Each transport has errors of its own.
                self._disconnect()
                if is_last:
                    log.warning("could not publish %s, and will try again: %r", mark.key, error)
        return None

    def _disconnect(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            with suppress(Exception):
                producer.connection.collect()

    def _announce(self, entry: bytes) -> None:
        """Have Celery record a task as revoked, just as if it had found it so on the broker."""
        why, _, stored = entry.partition(b" ")
        consumer, message = self._consumer, Message.decode(stored)
        options = message.options
        received = kombu.Message(
            message.body,
            content_type=options["content_type"],
            content_encoding=options["content_encoding"],
            delivery_info=options,
            properties=options,
            headers=message.headers,
            accept=kombu.serialization.prepare_accept_content(consumer.app.conf.accept_content),
        )
        try:
            where = {"hostname": consumer.hostname, "eventer": consumer.event_dispatcher}
            request = Request(received, app=consumer.app, **where)
            request._announce_revoked(why.decode(), False, None, why == b"expired")
        except Exception as error:  # The backend's, or the serializer's.
            log.warning("could not record that %s is revoked: %r", message.headers["id"], error)
