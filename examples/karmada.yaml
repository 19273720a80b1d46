# Karmada: two clusters for batch work, with 24 and 12 CPUs free.
apiVersion: v1
kind: List
items:
  - apiVersion: cluster.karmada.io/v1alpha1
    kind: Cluster
    metadata: {name: east}
    spec: {syncMode: Push, region: us-east}
    status:
      apiEnablements: &apis
        - groupVersion: apps/v1
          resources: [{name: deployments, kind: Deployment}]
        - groupVersion: rbac.authorization.k8s.io/v1
          resources: [{name: clusterroles, kind: ClusterRole}]
      resourceSummary:
        allocatable: {cpu: "64", memory: 256Gi, pods: "220"}
        allocated: {cpu: "40", memory: 96Gi, pods: "70"}
  - apiVersion: cluster.karmada.io/v1alpha1
    kind: Cluster
    metadata: {name: west}
    spec: {syncMode: Push, region: us-west}
    status:
      apiEnablements: *apis
      resourceSummary:
        allocatable: {cpu: "32", memory: 128Gi, pods: "110"}
        allocated: {cpu: "20", memory: 48Gi, pods: "45"}
---
# Divided by free room.
apiVersion: work.karmada.io/v1alpha2
kind: ResourceBinding
metadata: {name: etl, namespace: data}
spec:
  resource: {apiVersion: apps/v1, kind: Deployment, namespace: data, name: etl}
  replicas: 6
  replicaRequirements: {resourceRequest: {cpu: "2", memory: 4Gi}}
  schedulePriority: {priority: 100}
  placement:
    replicaScheduling:
      replicaDivisionPreference: Weighted
      weightPreference: {dynamicWeight: AvailableReplicas}
---
# Too big for what is free.
apiVersion: work.karmada.io/v1alpha2
kind: ResourceBinding
metadata: {name: reindex, namespace: data}
spec:
  resource: {apiVersion: apps/v1, kind: Deployment, namespace: data, name: reindex}
  replicas: 4
  replicaRequirements: {resourceRequest: {cpu: "16"}}
  placement:
    replicaScheduling: {replicaDivisionPreference: Aggregated}
---
# Has no replicas, so it goes to every cluster.
apiVersion: work.karmada.io/v1alpha2
kind: ClusterResourceBinding
metadata: {name: auditor}
spec:
  resource: {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, name: auditor}
  placement: {}
