"""The systems whose manifests distq schedules."""

from collections.abc import Iterable
from typing import Any

from distq.framework.profile import Profile
from distq.model.resource import Cluster, Resource
from distq.profiles.fleet.profile import Fleet
from distq.profiles.jobs.profile import Jobs
from distq.profiles.karmada.profile import Karmada
from distq.profiles.ocm.profile import Ocm
from distq.profiles.pods.profile import Pods

PROFILES: tuple[type[Profile[Any]], ...] = (Ocm, Fleet, Karmada, Pods, Jobs)


def warnings_about(resources: Iterable[Resource | None]) -> list[str]:
    clusters = [resource for resource in resources if isinstance(resource, Cluster)]
    return [text for profile in PROFILES for text in profile.warnings(clusters)]
