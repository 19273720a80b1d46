"""Bring the API versions that upstream has retired, but that people still keep, up to date."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from distq.model.gang import COSCHEDULING_MEMBER, VOLCANO, CoschedulingPodGroup
from distq.profiles.ocm.api import GROUP as OCM

_COSCHEDULING = "scheduling.sigs.k8s.io"
_OLD_MEMBER = f"pod-group.{_COSCHEDULING}"
_POD_GROUPS = {
    f"{_COSCHEDULING}/v1alpha1": f"{CoschedulingPodGroup.group}/v1alpha1",
    "scheduling.incubator.k8s.io/v1alpha1": f"{VOLCANO}/v1beta1",
    "scheduling.sigs.dev/v1alpha2": f"{VOLCANO}/v1beta1",
}


def upgrade(body: dict[str, Any]) -> None:
    """In place. What has the wrong shape is left for the check that follows."""
    api_version, kind = body["apiVersion"], body["kind"]
    with suppress(LookupError, TypeError, AttributeError):
        if kind == "PodGroup":
            body["apiVersion"] = _POD_GROUPS[api_version]
        elif kind == "Pod" and _OLD_MEMBER in (labels := body["metadata"].get("labels", ())):
            labels.setdefault(COSCHEDULING_MEMBER, labels[_OLD_MEMBER])
        elif (api_version, kind) == (f"{OCM}/v1beta1", "ManagedClusterSet"):
            selector = body["spec"]["clusterSelector"]
            if selector["selectorType"] == "LegacyClusterSetLabel":
                selector["selectorType"] = "ExclusiveClusterSetLabel"
        elif (api_version, kind) == (f"{OCM}/v1alpha1", "Placement"):
            for prioritizer in body["spec"]["prioritizerPolicy"]["configurations"]:
                if name := prioritizer.pop("name", None):
                    prioritizer.setdefault("scoreCoordinate", {"builtIn": name})
