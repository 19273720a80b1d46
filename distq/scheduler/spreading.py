"""Spread the leading of partitions among the processes that serve them."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence

from distq.redis.identity import process_name
from distq.scheduler.replica import Replica
from distq.store.requests import ListProcesses


def hand_over_some(replicas: Sequence[Replica]) -> None:
    """To processes that lead at least two fewer, until that holds of none.

    Each hand-over costs the successor a load, so none is made that would only swap the two.
    """
    led = [replica for replica in replicas if replica.leading]
    if len(led) < 2:
        return
    given = Counter[str]()
    for replica in sorted(led, key=lambda each: len(each.informer.versions)):
        present = replica.informer.space.send(ListProcesses()).data["processes"] or {}
        others = [
            (fields["leads"] + given[name], name, fields["candidate"])
            for name, text in present.items()
            if "candidate" in (fields := json.loads(text)) and "stalled" not in fields
            if name != process_name()
        ]
        if others and (fewest := min(others))[0] + 2 <= len(led) - given.total():
            assert replica.leader is not None
            replica.leader.elector.hand_over(fewest[2])
            given[fewest[1]] += 1
