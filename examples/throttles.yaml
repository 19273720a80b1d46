# kube-throttler: the ML team may use four GPUs, and all research together 32 CPUs.
apiVersion: v1
kind: Namespace
metadata: {name: ml, labels: {budget: research}}
---
apiVersion: v1
kind: Namespace
metadata: {name: data, labels: {budget: research}}
---
apiVersion: schedule.k8s.everpeace.github.com/v1alpha1
kind: ClusterThrottle
metadata: {name: research}
spec:
  throttlerName: kube-throttler
  selector:
    selectorTerms:
      - namespaceSelector:
          matchLabels: {budget: research}
  threshold:
    resourceRequests: {cpu: "32"}
---
apiVersion: schedule.k8s.everpeace.github.com/v1alpha1
kind: Throttle
metadata: {name: gpus, namespace: ml}
spec:
  throttlerName: kube-throttler
  selector:
    selectorTerms:
      - podSelector: {}
  threshold:
    resourceRequests: {nvidia.com/gpu: "4"}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: urgent}
value: 1000
---
# Runs already, so it is counted first.
apiVersion: v1
kind: Pod
metadata: {name: notebook, namespace: ml}
spec:
  nodeName: gpu-node-1
  containers:
    - name: main
      image: notebook
      resources:
        requests: {cpu: "2"}
        limits: {nvidia.com/gpu: "1"}
status: {phase: Running}
---
# Comes before the next in the file, but waits, because that one is urgent.
apiVersion: v1
kind: Pod
metadata: {name: sweep, namespace: ml}
spec:
  containers:
    - name: main
      image: trainer
      resources:
        requests: {cpu: "4"}
        limits: {nvidia.com/gpu: "2"}
---
apiVersion: v1
kind: Pod
metadata: {name: retrain, namespace: ml}
spec:
  priorityClassName: urgent
  containers:
    - name: main
      image: trainer
      resources:
        requests: {cpu: "4"}
        limits: {nvidia.com/gpu: "2"}
