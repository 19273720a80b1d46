"""CRDs for a local API server: upstream's where they are present, and otherwise minimal ones."""

from __future__ import annotations

import os
from pathlib import Path

import distq
from distq.bridges.kubernetes.protocol import Object

CRDS = Path(os.environ.get("DISTQ_CRDS", Path(__file__).parents[2] / "shared/upstream"))
"""May have upstream's own CRDs, as <system>/crds/*.yaml."""

_TABLE = """
ocm       cluster.open-cluster-management.io  v1               Cluster     ManagedCluster
ocm       cluster.open-cluster-management.io  v1beta2          Cluster     ManagedClusterSet
ocm       cluster.open-cluster-management.io  v1beta2          Namespaced  ManagedClusterSetBinding
ocm       cluster.open-cluster-management.io  v1beta1          Namespaced  Placement
ocm       cluster.open-cluster-management.io  v1beta1          Namespaced  PlacementDecision
ocm       cluster.open-cluster-management.io  v1alpha1         Namespaced  AddOnPlacementScore
fleet     cluster.kubernetes-fleet.io         v1beta1,v1       Cluster     MemberCluster
fleet     placement.kubernetes-fleet.io       v1beta1,v1       Cluster     ClusterResourcePlacement
fleet     placement.kubernetes-fleet.io       v1beta1,v1       Cluster     ClusterResourceBinding
fleet     placement.kubernetes-fleet.io       v1beta1,v1  Cluster  ClusterSchedulingPolicySnapshot
fleet     placement.kubernetes-fleet.io       v1beta1,v1       Namespaced  ResourcePlacement
fleet     placement.kubernetes-fleet.io       v1beta1,v1       Namespaced  ResourceBinding
fleet     placement.kubernetes-fleet.io       v1beta1,v1       Namespaced  SchedulingPolicySnapshot
karmada   cluster.karmada.io                  v1alpha1         Cluster     Cluster
karmada   work.karmada.io                     v1alpha2         Cluster     ClusterResourceBinding
karmada   work.karmada.io                     v1alpha2         Namespaced  ResourceBinding
throttle  schedule.k8s.everpeace.github.com   v1alpha1         Cluster     ClusterThrottle
throttle  schedule.k8s.everpeace.github.com   v1alpha1         Namespaced  Throttle
godel     scheduling.godel.kubewharf.io       v1alpha1         Namespaced  PodGroup
kueue     kueue.x-k8s.io                      v1beta2,v1beta1  Cluster     ClusterQueue
kueue     kueue.x-k8s.io                      v1beta2,v1beta1  Cluster     Cohort
kueue     kueue.x-k8s.io                      v1beta2,v1beta1  Cluster     ResourceFlavor
kueue     kueue.x-k8s.io                      v1beta2,v1beta1  Cluster     WorkloadPriorityClass
kueue     kueue.x-k8s.io                      v1beta2,v1beta1  Namespaced  LocalQueue
"""
"""System, API group, versions, scope and kind."""


def minimal_crd(group: str, versions: str, scope: str, kind: str) -> Object:
    """A CRD that checks no field. The first of the comma-separated versions is stored."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    served = [
        {"name": name, "served": True, "storage": number == 0, "schema": schema}
        | {"subresources": {"status": {}}}
        for number, name in enumerate(versions.split(","))
    ]
    names = {"kind": kind, "plural": kind.lower() + ("es" if kind.endswith("s") else "s")}
    annotations = {"api-approved.kubernetes.io": "unapproved, a stand-in"}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{names['plural']}.{group}", "annotations": annotations},
        "spec": {"group": group, "scope": scope, "names": names, "versions": served},
    }


def minimal_crds(system: str) -> list[Object]:
    rows = (line.split() for line in _TABLE.strip().splitlines())
    return [minimal_crd(*row) for name, *row in rows if name == system]


def crds_of(system: str) -> list[Object]:
    """A kind that upstream's folder lacks takes the schema of its cluster-scoped twin, if any."""
    folder = CRDS / system / "crds"
    upstream = {
        crd["metadata"]["name"]: crd for crd in (distq.load(folder) if folder.is_dir() else ())
    }
    crds = {crd["metadata"]["name"]: crd for crd in minimal_crds(system)}
    for name, crd in crds.items():
        if twin := upstream.get(f"cluster{name}"):
            crd["spec"]["versions"] = twin["spec"]["versions"]
    return list((crds | upstream).values())
