"""The systems whose manifests distq schedules."""

from typing import Any

from distq.framework.profile import Profile
from distq.profiles.fleet.profile import Fleet
from distq.profiles.jobs.profile import Jobs
from distq.profiles.karmada.profile import Karmada
from distq.profiles.ocm.profile import Ocm
from distq.profiles.pods.profile import Pods

PROFILES: tuple[type[Profile[Any]], ...] = (Ocm, Fleet, Karmada, Pods, Jobs)
