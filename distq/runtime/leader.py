"""A partition's leader: one thread fires the timers, and another follows the change log."""

from __future__ import annotations

import logging
import threading
from typing import Any

import redis

from distq.errors import DistqError
from distq.queue.leader import Campaign
from distq.runtime.follower import Follower
from distq.store.mirror import Mirror
from distq.store.scripts import TICK

log = logging.getLogger("distq")


class Leader:
    """Stands for election from ``start`` until ``stop``."""

    def __init__(self, mirror: Mirror) -> None:
        self._follower = Follower(mirror)
        self._campaign = Campaign(mirror.space, TICK, self._ticked)
        self._thread = threading.Thread(target=self._follow, name="distq-follow", daemon=True)
        self._wake = threading.Event()
        self.leading = False
        self._stopped = False

    def start(self) -> None:
        self._thread.start()
        self._campaign.start()

    def stop(self) -> None:
        """Finish the step under way, and resign."""
        self._stopped = True
        self._wake.set()
        self._thread.join()
        self._campaign.stop()
        self._campaign.join()

    def _ticked(self, reply: dict[str, Any]) -> None:
        changed, self.leading = self.leading != reply["leading"], reply["leading"]
        if changed or reply.get("behind"):
            self._wake.set()

    def _follow(self) -> None:
        while self._wake.wait():
            self._wake.clear()
            if self._stopped:
                return
            try:
                if self.leading:
                    self._follower.step()
                else:
                    self._follower.stand_down()
            except (redis.RedisError, DistqError) as error:  # The next tick brings another try.
                log.warning("could not follow the change log: %s", error)
            except Exception:
                log.exception("could not follow the change log")
