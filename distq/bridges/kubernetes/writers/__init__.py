"""What to write for each kind, as a key spells it.

A writer is called with the snapshot locked. It reads what it needs, and returns a function that
makes the requests later, or None if it has nothing to write.
"""

from collections.abc import Callable

from distq.admission.states import States
from distq.bridges.kubernetes.writers import fleet, gangs, jobs, karmada, ocm, pods, throttles
from distq.bridges.kubernetes.writers.context import SyncContext, Write
from distq.cache.snapshot import Snapshot
from distq.profiles.pods.job_kinds import JOB_KINDS

GATED = {"Pod", *JOB_KINDS}
"""The kinds that distq only holds back and lets go."""

WRITERS: dict[str, Callable[[SyncContext, Snapshot, States], Write | None]] = {
    "Placement": ocm.prepare,
    "ResourceBinding": karmada.prepare,
    "ClusterResourceBinding": karmada.prepare,
    "ClusterResourcePlacement": fleet.prepare,
    "ResourcePlacement": fleet.prepare,
    "Pod": pods.prepare,
    **dict.fromkeys(JOB_KINDS, jobs.prepare),
    "PodGroup": gangs.prepare,
    "PodGroup.scheduling.x-k8s.io": gangs.prepare,
    "PodGroup.kueue.x-k8s.io": gangs.prepare,
    "PodGroup.scheduling.volcano.sh": gangs.prepare,
    "Throttle": throttles.prepare,
    "ClusterThrottle": throttles.prepare,
}
