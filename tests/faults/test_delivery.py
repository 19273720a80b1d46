"""The outbox of writes to an API server, while Redis is out of reach."""

from unittest import mock

import redis

from distq.bridges.kubernetes import delivery
from distq.bridges.kubernetes.scripts import OUTBOX, REGISTER
from distq.manifests.parsing import parse_objects
from distq.queue.consumer import Consumer
from distq.queue.leader import flush
from distq.store.mirror import Mirror
from distq.store.scripts import open_partition, outbox_of
from distq.store.writing import write
from tests.builders import throttle


def test_outages_in_mid_delivery_do_not_kill_a_write(client, clock, monkeypatch):
    live = open_partition(client, "live", clock)
    live.send(REGISTER(bridge="kubernetes", generation="1"))
    write(live, parse_objects([throttle("t")]))
    courier, outbox = delivery.Courier(None, Mirror(live), 30_000), outbox_of(live)
    pop, prepare = courier._consumer.pop, mock.Mock(side_effect=redis.ConnectionError)

    def pop_once_the_lease_has_lapsed(limit, timeout):
        clock.advance(30)
        flush(outbox)
        if prepare.call_count == 6:  # Four lapses would be the death of it.
            courier.stop()
        return pop(limit, 0)

    monkeypatch.setattr(delivery, "OUTAGE_PAUSE", 0)
    monkeypatch.setattr(courier, "_prepare", prepare)
    monkeypatch.setattr(courier._consumer, "pop", pop_once_the_lease_has_lapsed)
    courier.run()
    left = Consumer(outbox, 30_000, OUTBOX).pop(9, 0)
    assert [(item.key, item.attempts) for item in left] == [("Throttle/default/t", 7)]
