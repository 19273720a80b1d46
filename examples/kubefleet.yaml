# KubeFleet: three stores. A member whose heartbeat is five minutes old cannot be picked, so
# these are dated far ahead. For an exported hub, pass --now instead.
apiVersion: v1
kind: List
items:
  - apiVersion: cluster.kubernetes-fleet.io/v1beta1
    kind: MemberCluster
    metadata: {name: lyon, labels: {country: fr}}
    spec: &member
      identity: {kind: ServiceAccount, name: member-agent, namespace: fleet-system}
    status:
      agentStatus: &healthy
        - type: MemberAgent
          lastReceivedHeartbeat: "2099-01-01T00:00:00Z"
          conditions:
            - {type: Joined, status: "True"}
            - {type: Healthy, status: "True"}
      properties:
        kubernetes-fleet.io/node-count: {value: "5"}
  - apiVersion: cluster.kubernetes-fleet.io/v1beta1
    kind: MemberCluster
    metadata: {name: paris, labels: {country: fr}}
    spec: *member
    status:
      agentStatus: *healthy
      properties:
        kubernetes-fleet.io/node-count: {value: "9"}
  - apiVersion: cluster.kubernetes-fleet.io/v1beta1
    kind: MemberCluster
    metadata: {name: porto, labels: {country: pt}}
    spec: *member
    status:
      agentStatus: *healthy
      properties:
        kubernetes-fleet.io/node-count: {value: "3"}
---
# Everywhere.
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterResourcePlacement
metadata: {name: tills}
spec:
  resourceSelectors: [{group: "", version: v1, kind: Namespace, name: tills}]
---
# Two stores in different countries, the larger the better.
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterResourcePlacement
metadata: {name: stock}
spec:
  resourceSelectors: [{group: "", version: v1, kind: Namespace, name: stock}]
  policy:
    placementType: PickN
    numberOfClusters: 2
    topologySpreadConstraints: [{topologyKey: country, maxSkew: 1}]
    affinity:
      clusterAffinity:
        preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 50
            preference:
              propertySorter: {name: kubernetes-fleet.io/node-count, sortOrder: Descending}
