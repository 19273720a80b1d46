"""Upstream's fields that distq does not read, because they cannot change its decisions."""

from __future__ import annotations

from functools import cache

from distq.model import gang, pod_set, share, throttle
from distq.model.priority import PriorityClass
from distq.model.resource import Metadata, Resource, Shape
from distq.profiles.fleet import api as fleet
from distq.profiles.karmada import api as karmada
from distq.profiles.ocm import api as ocm
from distq.profiles.pods import api as pods

_FIELDS: dict[type[Shape], str] = {
    Resource: "apiVersion kind status",
    Metadata: """clusterName deletionGracePeriodSeconds finalizers generateName generation
        managedFields ownerReferences resourceVersion selfLink""",
    throttle.Namespace: "spec",
    PriorityClass: "description preemptionPolicy",
    gang.PodGroupSpec: "application queue",
    share.WorkloadPriorityClass: "description",
    # distq admits a Pod, and leaves it to kube-scheduler to find it a node.
    pods.PodSpec: """activeDeadlineSeconds automountServiceAccountToken dnsConfig dnsPolicy
        enableServiceLinks ephemeralContainers hostAliases hostIPC hostNetwork hostPID hostUsers
        hostname hostnameOverride imagePullSecrets os preemptionPolicy readinessGates
        restartPolicy runtimeClassName schedulingGates securityContext serviceAccount
        serviceAccountName setHostnameAsFQDN shareProcessNamespace subdomain
        terminationGracePeriodSeconds topologySpreadConstraints volumes""",
    pod_set.Affinity: "podAffinity podAntiAffinity",
    pod_set.NodeAffinity: "preferredDuringSchedulingIgnoredDuringExecution",
    pods.Container: """args command env envFrom image imagePullPolicy lifecycle livenessProbe ports
        readinessProbe resizePolicy restartPolicyRules securityContext startupProbe stdin stdinOnce
        terminationMessagePath terminationMessagePolicy tty volumeDevices volumeMounts
        workingDir""",
    pods.Resources: "claims",
    fleet.BindingSpec: """applyStrategy clusterResourceOverrideSnapshots resourceOverrideSnapshots
        resourceSnapshotName""",
    fleet.ClusterDecision: "clusterName reason selected",
    fleet.MemberSpec: "deleteOptions heartbeatPeriodSeconds identity",
    fleet.PolicySpec: """policyHash resourceSelectors revisionHistoryLimit statusReportingScope
        strategy""",
    karmada.BindingSpec: """conflictResolution failover preserveResourcesOnDeletion propagateDeps
        schedulerName""",
    karmada.ClusterAffinity: "affinityName",
    karmada.ClusterSpec: """apiEndpoint id impersonatorSecretRef insecureSkipTLSVerification
        proxyHeader proxyURL secretRef syncMode""",
    karmada.Dependent: "clusters namespace",
    karmada.EvictionTask: """clustersBeforeFailover creationTimestamp gracePeriodSeconds message
        preservedLabelState producer purgeMode reason replicas suppressDeletion""",
    karmada.ModelRange: "max",
    karmada.ObjectReference: "name namespace resourceVersion",
    karmada.Placement: "workloadAffinity",
    karmada.ReplicaRequirements: "namespace nodeClaim priorityClassName",
    karmada.Suspension: "dispatching dispatchingOnClusters",
    karmada.TargetCluster: "components",
    ocm.ManagedClusterSetBinding: "spec",
    ocm.PlacementSpec: "scoreRateLimit sortBy",
    ocm.SetSpec: "managedNamespaces",
}


@cache
def harmless_fields(shape: type[Shape]) -> frozenset[str]:
    """A shape that is defined elsewhere may list more, as ``harmless``."""
    texts = (_FIELDS.get(base) or vars(base).get("harmless", "") for base in shape.__mro__)
    return frozenset(" ".join(texts).split())
