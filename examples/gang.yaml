# A simulation whose ranks start together or not at all. Only two of the three are here, so they
# wait and hold nothing. Apply a third, and all are admitted in one step.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {name: weather, namespace: data}
spec: {minMember: 3, scheduleTimeoutSeconds: 600}
---
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Pod
    metadata:
      name: weather-0
      namespace: data
      labels: &member {scheduling.x-k8s.io/pod-group: weather}
    spec: &rank
      containers:
        - {name: main, image: forecast, resources: {requests: {cpu: "4"}}}
  - apiVersion: v1
    kind: Pod
    metadata: {name: weather-1, namespace: data, labels: *member}
    spec: *rank
