"""The systems whose manifests distq schedules."""

from typing import Any

from distq.dialects.fleet.profile import Fleet
from distq.dialects.jobs.profile import Jobs
from distq.dialects.karmada.profile import Karmada
from distq.dialects.ocm.profile import Ocm
from distq.dialects.pods.profile import Pods
from distq.scheduler.dialect import Dialect

DIALECTS: tuple[type[Dialect[Any]], ...] = (Ocm, Fleet, Karmada, Pods, Jobs)
