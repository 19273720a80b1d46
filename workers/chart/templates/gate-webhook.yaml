{{- if eq (include "distq.gate" .) "webhook" }}
{{- $own := list . "webhook" }}
{{- $name := printf "%s-webhook" (include "distq.name" .) }}
{{- $host := printf "%s.%s.svc" $name .Release.Namespace }}
{{- $isManaged := .Values.gate.webhook.certManager }}
{{- /* Each source has its own Secret, so that neither finds the other's. */}}
{{- $secret := ternary (printf "%s-issued" $name) $name $isManaged }}
{{- $tls := dict }}
{{- $annotations := dict }}
{{- if $isManaged }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- include "distq.metadata" $own | nindent 2 }}
spec: {selfSigned: {}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "distq.metadata" $own | nindent 2 }}
spec:
  secretName: {{ $secret }}
  issuerRef: {name: {{ $name }}}
  commonName: {{ $name }}
  dnsNames: [{{ $host }}]
  duration: 87600h
{{- else }}
{{- $tls = (lookup "v1" "Secret" .Release.Namespace $secret).data }}
{{- if not $tls }}
{{- $authority := genCA (printf "%s-ca" $name) 3650 }}
{{- $signed := genSignedCert $name nil (list $host) 3650 $authority }}
{{- $tls = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $signed.Cert) "tls.key" (b64enc $signed.Key) }}
{{- end }}
{{- /* New Pods have a new certificate sooner than a kubelet would bring it to the old ones. */}}
{{- $_ := set $annotations "checksum/certificate" (get $tls "tls.crt" | sha256sum) }}
apiVersion: v1
kind: Secret
metadata: {{- include "distq.metadata" $own | nindent 2 }}
type: kubernetes.io/tls
data: {{- toYaml $tls | nindent 2 }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "distq.metadata" $own | nindent 2 }}
spec:
  replicas: {{ .Values.gate.webhook.replicas }}
  selector:
    matchLabels: {{- include "distq.selector" $own | nindent 6 }}
  template:
    {{- include "distq.pod" (append $own $annotations) | trim | nindent 4 }}
      automountServiceAccountToken: false
      containers:
        - name: webhook
          {{- include "distq.container" . | nindent 10 }}
          # A firewall between the control plane and the nodes lets the kubelet's port through.
          args: [webhook, "--address=::", --port=10250, --certificate=/etc/distq/tls/tls.crt, --key=/etc/distq/tls/tls.key]
          ports: [{name: https, containerPort: 10250}]
          startupProbe: {httpGet: &health {path: /healthz, port: https, scheme: HTTPS}, periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 90}
          livenessProbe: {httpGet: *health, timeoutSeconds: 5}
          readinessProbe: {httpGet: *health, periodSeconds: 5, timeoutSeconds: 5}
          lifecycle: {preStop: {sleep: {seconds: 5}}} # It answers until the Service has dropped it.
          resources: {{- toYaml .Values.gate.webhook.resources | nindent 12 }}
          volumeMounts: [{name: tls, mountPath: /etc/distq/tls, readOnly: true}]
      volumes: [{name: tls, secret: {secretName: {{ $secret }}}}]
---
{{ include "distq.disruptionBudget" $own }}
---
apiVersion: v1
kind: Service
metadata: {{- include "distq.metadata" $own | nindent 2 }}
spec:
  selector: {{- include "distq.selector" $own | nindent 4 }}
  ports: [{name: https, port: 10250, targetPort: https}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "distq.clusterName" . }}-gate
  labels: {{- include "distq.labels" $own | nindent 4 }}
  {{- if $isManaged }}
  annotations: {cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ $name }}}
  {{- end }}
webhooks:
  {{- range $purpose, $mutation := include "distq.mutations" . | fromYaml }}
  - name: {{ $purpose }}.{{ $host }}
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail # A Pod that got by would pass every limit.
    reinvocationPolicy: IfNeeded
    timeoutSeconds: 5
    rules: [{{ toJson $mutation.rule }}]
    namespaceSelector: {{- include "distq.gatedNamespaces" $ | nindent 6 }}
    matchConditions: {{- toYaml $mutation.conditions | nindent 6 }}
    clientConfig:
      service: {name: {{ $name }}, namespace: {{ quote $.Release.Namespace }}, port: 10250, path: /{{ $purpose }}}
      {{- if not $isManaged }}
      caBundle: {{ get $tls "ca.crt" }}
      {{- end }}
  {{- end }}
{{- end }}
