# The workers, for `kubectl apply -f workers/rbac.yaml -f workers/deployment.yaml`.
# Set the image, and make the Secret first:
#   kubectl -n distq create secret generic distq --from-literal=redis-url=redis://...
apiVersion: apps/v1
kind: Deployment
metadata: {name: distq-worker, namespace: distq}
spec:
  selector:
    matchLabels: &labels {app.kubernetes.io/name: distq, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: *labels
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9090"}
    spec:
      serviceAccountName: distq
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: *labels}
      containers:
        - name: worker
          image: distq:0.2.0
          args: [worker, --kubernetes, --metrics-port=9090, --log-format=json]
          env:
            - name: DISTQ_REDIS_URL
              valueFrom: {secretKeyRef: {name: distq, key: redis-url}}
          ports: [{name: metrics, containerPort: 9090}]
          livenessProbe: {httpGet: {path: /healthz, port: metrics}, initialDelaySeconds: 10, periodSeconds: 5, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, timeoutSeconds: 5}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: tmp, mountPath: /tmp}]
      # The certificates that a kubeconfig embeds are written to files here.
      volumes: [{name: tmp, emptyDir: {medium: Memory, sizeLimit: 16Mi}}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: distq-worker, namespace: distq}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: distq, app.kubernetes.io/component: worker}
---
# One worker for each 2,000 ready keys. It needs an adapter that serves the recording rule of
# alerts.yaml as an external metric. Without one, it keeps minReplicas.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: distq-worker, namespace: distq}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: distq-worker}
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: External
      external:
        metric: {name: "distq:ready_keys"}
        target: {type: AverageValue, averageValue: "2000"}
