# Open Cluster Management: a web shop on four clusters, one of them under maintenance.
apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
# A cluster's scores are kept in a namespace of its name.
apiVersion: v1
kind: Namespace
metadata: {name: milan}
---
apiVersion: cluster.open-cluster-management.io/v1beta2
kind: ManagedClusterSet
metadata: {name: retail}
---
apiVersion: cluster.open-cluster-management.io/v1beta2
kind: ManagedClusterSetBinding
metadata: {name: retail, namespace: shop}
spec: {clusterSet: retail}
---
apiVersion: cluster.open-cluster-management.io/v1
kind: ManagedCluster
metadata:
  name: dublin
  labels: {cluster.open-cluster-management.io/clusterset: retail, region: eu, pci: "true"}
spec: {hubAcceptsClient: true}
status:
  capacity: {cpu: "64", memory: 256Gi}
  allocatable: {cpu: "62", memory: 240Gi}
---
apiVersion: cluster.open-cluster-management.io/v1
kind: ManagedCluster
metadata:
  name: milan
  labels: {cluster.open-cluster-management.io/clusterset: retail, region: eu}
spec: {hubAcceptsClient: true}
status:
  capacity: {cpu: "32", memory: 128Gi}
  allocatable: {cpu: 30500m, memory: 120Gi}
---
apiVersion: cluster.open-cluster-management.io/v1
kind: ManagedCluster
metadata:
  name: oslo
  labels: {cluster.open-cluster-management.io/clusterset: retail, region: eu, pci: "true"}
spec:
  hubAcceptsClient: true
  taints:
    - {key: maintenance, effect: NoSelect, timeAdded: "2026-01-10T22:00:00Z"}
status:
  capacity: {cpu: "48", memory: 192Gi}
  allocatable: {cpu: "46", memory: 180Gi}
---
apiVersion: cluster.open-cluster-management.io/v1
kind: ManagedCluster
metadata:
  name: ohio
  labels: {cluster.open-cluster-management.io/clusterset: retail, region: us}
spec: {hubAcceptsClient: true}
status:
  capacity: {cpu: "96", memory: 384Gi}
  allocatable: {cpu: "93", memory: 360Gi}
---
apiVersion: cluster.open-cluster-management.io/v1alpha1
kind: AddOnPlacementScore
metadata: {name: latency, namespace: milan}
status:
  scores: [{name: customers, value: 80}]
---
# The two largest clusters.
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata: {name: web, namespace: shop}
spec:
  numberOfClusters: 2
  prioritizerPolicy:
    configurations:
      - scoreCoordinate: {builtIn: ResourceAllocatableCPU}
        weight: 2
---
# The cluster nearest to the customers.
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata: {name: search, namespace: shop}
spec:
  numberOfClusters: 1
  prioritizerPolicy:
    configurations:
      - scoreCoordinate:
          type: AddOn
          addOn: {resourceName: latency, scoreName: customers}
---
# Wants two PCI clusters, and gets one while oslo is tainted.
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata: {name: payments, namespace: shop}
spec:
  numberOfClusters: 2
  predicates:
    - requiredClusterSelector:
        labelSelector:
          matchLabels: {pci: "true"}
