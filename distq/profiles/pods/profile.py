"""A Pod has no cluster to choose, so only its throttles stand in its way."""

from __future__ import annotations

from collections.abc import Collection

from distq.framework.profile import Profile
from distq.model.decision import UNDECIDED, Decision
from distq.model.resource import ObservedDecision
from distq.profiles.pods.api import Pod

_RUNNING = Decision("scheduled", "Running")


class Pods(Profile[Pod]):
    name = "pods"
    kinds = (Pod,)
    is_self_contained = True

    def current_decision(
        self, workload: Pod, observed: Collection[ObservedDecision], stored: Decision | None
    ) -> Decision:
        return _RUNNING if workload.running else stored or UNDECIDED
