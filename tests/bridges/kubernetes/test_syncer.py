"""The outbox of writes to an API server, while Redis is out of reach."""

from unittest import mock

import redis

from distq.bridges.kubernetes import syncer as syncing
from distq.bridges.kubernetes.bridge import outbox_of
from distq.bridges.kubernetes.intake import Options
from distq.bridges.kubernetes.recorder import Recorder
from distq.bridges.kubernetes.requests import Register
from distq.bridges.registry import open_partition
from distq.manifests.parsing import parse_objects
from distq.queue.consumer import Consumer
from distq.queue.elector import flush
from distq.redis.runtime import complete
from distq.store.apply import write
from distq.store.informer import Informer
from tests.builders import throttle


def test_outages_in_mid_delivery_do_not_kill_a_write(client, clock, monkeypatch):
    live = open_partition(client, "live", clock)
    live.send(Register("kubernetes", "1"))
    write(live, parse_objects([throttle("t")]))
    syncer = syncing.Syncer(None, Recorder(None), Informer(live), Options(), 30_000)
    outbox = outbox_of(live)
    pop, prepare = syncer._consumer.pop, mock.Mock(side_effect=redis.ConnectionError)

    def pop_once_the_lease_has_lapsed(limit, timeout):
        clock.advance(30)
        flush(outbox)
        if prepare.call_count == 6:  # Four lapses would be the death of it.
            syncer.stop()
        return pop(limit, 0)

    monkeypatch.setattr(syncing, "OUTAGE_PAUSE", 0)
    monkeypatch.setattr(syncer, "_prepare", prepare)
    monkeypatch.setattr(syncer._consumer, "pop", pop_once_the_lease_has_lapsed)
    syncer.run()
    left = complete(Consumer(outbox, 30_000).pop(9, 0))
    assert [(item.key, item.attempts) for item in left] == [("Throttle/default/t", 7)]
