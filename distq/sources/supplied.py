"""What a hub always has, and people's files therefore leave out."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

from distq.manifests.parsing import Manifest, parse_manifest
from distq.profiles.karmada.api import KarmadaCluster
from distq.profiles.ocm.api import GROUP, ManagedClusterSet, ManagedClusterSetBinding

_SETS: dict[str, dict[str, Any]] = {
    "global": {"spec": {"clusterSelector": {"selectorType": "LabelSelector", "labelSelector": {}}}},
    "default": {"takesUnlabelled": True},
}


def supplied(
    objects: Mapping[str, Manifest | None], stored: Callable[[Collection[str]], Collection[str]]
) -> dict[str, Manifest]:
    """``stored`` says which of some keys the partition has."""
    bound, clusters = dict[str, str](), dict[str, Manifest]()
    for key, manifest in objects.items():
        resource = manifest and manifest.resource
        if isinstance(resource, ManagedClusterSetBinding) and resource.name in _SETS:
            bound[f"{ManagedClusterSet.kind}/{resource.name}"] = resource.name
        elif manifest and isinstance(resource, KarmadaCluster) and not manifest.body.get("status"):
            clusters[key] = parse_manifest(
                manifest.body | {"servesAll": True}, manifest.read_from, key
            )
    missing = bound.keys() - objects.keys()
    typed = {"apiVersion": f"{GROUP}/v1beta2", "kind": ManagedClusterSet.kind}
    return clusters | {
        key: parse_manifest(
            typed | {"metadata": {"name": bound[key]}} | _SETS[bound[key]], "the hub", key
        )
        for key in sorted(missing.difference(stored(missing)))
    }
