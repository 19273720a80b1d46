"""A Pod has no cluster to choose, so only its throttles stand in its way."""

from __future__ import annotations

from collections.abc import Collection

from distq.dialects.pods.api import Pod
from distq.model.decision import UNDECIDED, Decision
from distq.model.resource import Seed
from distq.scheduler.dialect import Dialect

_RUNNING = Decision("scheduled", "Running")


class Pods(Dialect[Pod]):
    name = "pods"
    kinds = (Pod,)

    def standing(self, workload: Pod, seeds: Collection[Seed], stored: Decision | None) -> Decision:
        return _RUNNING if workload.running else stored or UNDECIDED
