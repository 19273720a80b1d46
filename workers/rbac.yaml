# All that `distq worker --kubernetes` needs. For --shadow, bind only distq-read.
apiVersion: v1
kind: Namespace
metadata: {name: distq}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: distq, namespace: distq}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: distq-read}
rules:
  - {apiGroups: [""], resources: [namespaces, pods], verbs: &read [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: *read}
  - apiGroups: [schedule.k8s.everpeace.github.com]
    resources: [throttles, clusterthrottles]
    verbs: *read
  - apiGroups: [scheduling.godel.kubewharf.io, scheduling.x-k8s.io, scheduling.volcano.sh]
    resources: [podgroups]
    verbs: *read
  - apiGroups: [cluster.open-cluster-management.io]
    resources:
      - addonplacementscores
      - managedclusters
      - managedclustersetbindings
      - managedclustersets
      - placementdecisions
      - placements
    verbs: *read
  - {apiGroups: [cluster.karmada.io], resources: [clusters], verbs: *read}
  - {apiGroups: [""], resources: [services], verbs: [list]} # Optional: to notice Karmada's estimators.
  - {apiGroups: [work.karmada.io], resources: [resourcebindings, clusterresourcebindings], verbs: *read}
  - {apiGroups: [cluster.kubernetes-fleet.io], resources: [memberclusters], verbs: *read}
  - apiGroups: [placement.kubernetes-fleet.io]
    resources:
      - clusterresourcebindings
      - clusterresourceplacements
      - clusterschedulingpolicysnapshots
      - resourcebindings
      - resourceplacements
      - schedulingpolicysnapshots
    verbs: *read
  - apiGroups: [kueue.x-k8s.io]
    resources: [clusterqueues, cohorts, localqueues, resourceflavors, workloadpriorityclasses]
    verbs: *read
  # The rest is used only with --kueue: the jobs that are admitted whole, and the owners of Pods.
  - {apiGroups: [batch], resources: [cronjobs, jobs], verbs: *read}
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: *read}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: *read}
  - {apiGroups: [ray.io], resources: [rayclusters, rayjobs], verbs: *read}
  - apiGroups: [kubeflow.org]
    resources: [jaxjobs, mpijobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs]
    verbs: *read
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: distq-write}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/status], verbs: [update]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]} # Used only with --kueue.
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - apiGroups: [schedule.k8s.everpeace.github.com]
    resources: [throttles/status, clusterthrottles/status]
    verbs: [update]
  - apiGroups: [scheduling.godel.kubewharf.io, scheduling.x-k8s.io]
    resources: [podgroups/status] # Used only with --pod-group-phase.
    verbs: [update]
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [placementdecisions]
    verbs: [create, patch, delete]
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [placementdecisions/status, placements/status, placements/finalizers]
    verbs: [update]
  - {apiGroups: [work.karmada.io], resources: [resourcebindings, clusterresourcebindings], verbs: [patch]}
  - apiGroups: [work.karmada.io]
    resources: [resourcebindings/status, clusterresourcebindings/status]
    verbs: [update]
  - apiGroups: [placement.kubernetes-fleet.io]
    resources: [clusterresourcebindings, resourcebindings]
    verbs: [create, patch, delete]
  - apiGroups: [placement.kubernetes-fleet.io]
    resources: [clusterresourceplacements, resourceplacements]
    verbs: [patch]
  - apiGroups: [placement.kubernetes-fleet.io]
    resources: [clusterschedulingpolicysnapshots/status, schedulingpolicysnapshots/status]
    verbs: [update]
  # The rest is used only with --kueue.
  - {apiGroups: [batch], resources: [jobs, jobs/status], verbs: [patch]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [patch]}
  - {apiGroups: [ray.io], resources: [rayjobs], verbs: [patch]}
  - apiGroups: [kubeflow.org]
    resources: [jaxjobs, mpijobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs]
    verbs: [patch]
  - {apiGroups: [kueue.x-k8s.io], resources: [clusterqueues/status, localqueues/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: distq-read}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: distq-read}
subjects: [{kind: ServiceAccount, name: distq, namespace: distq}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: distq-write}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: distq-write}
subjects: [{kind: ServiceAccount, name: distq, namespace: distq}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: distq-record, namespace: distq}
rules: # What must outlast a loss of Redis's data is kept in a ConfigMap.
  - {apiGroups: [""], resources: [configmaps], verbs: [get, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: distq-record, namespace: distq}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: distq-record}
subjects: [{kind: ServiceAccount, name: distq, namespace: distq}]
