"""Harm to Celery's broker."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

import kombu
from local_rabbitmq import RabbitMq
from local_redis import Server

from chaos_run.faults import Faults

_CONTENT = "body", "headers", "content_type", "content_encoding"


@dataclass
class ToBroker(Faults):
    broker: Server | RabbitMq

    def weights(self) -> dict[str, int]:
        return {"purge_queue": 8, "duplicate_messages": 10, "restart_broker": 1}

    def purge_queue(self) -> None:
        """For a while, since a message is there only for a moment."""
        with kombu.Connection(self.broker.url) as connection:
            queue = self._queue(connection)
            for _ in range(15):
                queue.purge()
                self.processes.pass_time(0.01)

    def duplicate_messages(self) -> None:
        taken: list[kombu.Message] = []
        with kombu.Connection(self.broker.url) as connection:
            with connection.Consumer(self._queue(connection), on_message=taken.append, no_ack=True):
                for _ in range(3):
                    with suppress(TimeoutError):
                        connection.drain_events(timeout=0.2)
            for each in taken * 3:
                content = {name: getattr(each, name) for name in _CONTENT}
                connection.Producer().publish(routing_key="celery", **content)

    def restart_broker(self) -> None:
        """A Redis broker comes back empty."""
        self.broker.kill()
        self.processes.pass_time(self.chance.uniform(0, 0.5))
        self.broker.start()

    def _queue(self, connection: kombu.Connection) -> kombu.Queue:
        queue = kombu.Queue("celery", kombu.Exchange("celery"), "celery")(connection)
        queue.declare()
        return queue
