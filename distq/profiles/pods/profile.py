"""A Pod has no cluster to choose, so only its throttles stand in its way."""

from __future__ import annotations

from collections.abc import Collection

from distq.framework.profile import Outcome, Profile
from distq.model.decision import UNDECIDED, Decision
from distq.model.resource import ObservedDecision, Resource
from distq.profiles.pods.api import Pod, refuse_claims
from distq.profiles.pods.whole_jobs import WHOLE_JOBS, WholeJob

_RUNNING = Decision("scheduled", "Running")


class Pods(Profile[Pod | WholeJob]):
    name = "pods"
    kinds = (Pod, *WHOLE_JOBS.values())
    is_self_contained = True

    def current_decision(
        self,
        workload: Pod | WholeJob,
        observed: Collection[ObservedDecision],
        stored: Decision | None,
    ) -> Decision:
        return _RUNNING if workload.running else stored or UNDECIDED

    def revised(
        self, stored: Decision, old: Resource, new: Resource | None, *, by_hub: bool
    ) -> Decision | None:
        """A job that has been stopped waits again. With None it would lose its place in line."""
        if isinstance(old, WholeJob) and isinstance(new, WholeJob) and old.running:
            return stored if new.running else UNDECIDED
        return stored

    def decide(self, workload: Pod | WholeJob, previous: Decision, now: int) -> Outcome:
        if isinstance(workload, WholeJob):
            workload.check()
        elif workload.has_share:
            refuse_claims(workload.spec)
        return Outcome(Decision("scheduled", "Admitted", memo=previous.memo))
