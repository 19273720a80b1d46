# docs/guides/deploying.md explains these values, and values.schema.json refuses any others.

image:
  repository: distq # Build workers/Dockerfile, and push it to a registry of yours.
  tag: "" # By default, the chart's appVersion.
  pullPolicy: IfNotPresent

# The partitions to serve. A name may be a pattern, such as team-*.
partitions: [default]
# Manifests, such as throttles and pools. Workers apply them at their start, and if Redis loses them.
limits: []

worker:
  replicas: 2 # Unless they are autoscaled.
  extraArgs: []
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    limits: {memory: 2Gi}

autoscaling:
  method: none # Or keda, or hpa, which needs an adapter that serves distq:ready_keys.
  minReplicas: 2
  maxReplicas: 8
  readyKeysPerWorker: 2000
  prometheusUrl: "" # For keda.

dashboard:
  enabled: true
  allowChanges: false
  existingSecret: "" # A Secret with the key token. By default the chart makes one.
  allowFrom: [] # The NetworkPolicy's peers. With none, only kubectl port-forward reaches it.
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}

redis:
  enabled: true # One server with a password. Turn it off to use a Redis of your own.
  # A Secret with the key redis-url, and for the chart's own server redis-password too.
  # By default the chart makes one.
  existingSecret: ""
  image: redis:8
  maxmemory: 1gb # Half the memory limit, since a rewrite of the append-only file may copy every page.
  allowFrom: [{podSelector: {}}] # The NetworkPolicy's peers: by default, the Pods of its namespace.
  storage: 8Gi
  storageClassName: "" # By default, the cluster's.
  resources:
    requests: {cpu: 250m, memory: 1Gi}
    limits: {memory: 2Gi}

# Whether the workers follow an API server. They get rights only for what is turned on here.
kubernetes:
  enabled: false
  shadow: false # Only read, and report where distq would differ.
  pods: true
  kueue: false
  volcano: false
  podGroupPhase: false
  ocm: false
  karmada: false
  kubefleet: false
  # A Secret with the key kubeconfig, to follow another API server than this cluster's.
  kubeconfigSecret: ""

# What gives new Pods distq's scheduling gate, in namespaces with the label distq/admission=enabled.
gate:
  method: auto # Or v1 or v1beta1 for that version of MutatingAdmissionPolicy, or webhook, or none.
  webhook:
    replicas: 2
    certManager: false # Have cert-manager issue the certificate, in the chart's place.
    resources:
      requests: {cpu: 50m, memory: 64Mi}
      limits: {memory: 256Mi}

monitoring:
  podMonitor: false # This and prometheusRule need the Prometheus operator.
  prometheusRule: false
  grafanaDashboard: false # A ConfigMap, for Grafana's sidecar.
  labels: {} # For those three, so that your Prometheus selects them.

# For the workers and the dashboard: such as DISTQ_PLUGINS, or the certificates of your Redis.
env: []
volumes: []
volumeMounts: []

# For every Pod.
priorityClassName: "" # By default the chart makes a class, which goes first and preempts nothing.
imagePullSecrets: []
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
