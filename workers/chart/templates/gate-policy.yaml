{{- $method := include "distq.gate" . }}
{{- $name := include "distq.clusterName" . }}
{{- $labels := include "distq.labels" (list . "gate") }}
{{- if has $method (list "v1" "v1beta1") }}
{{- range $purpose, $mutation := include "distq.mutations" . | fromYaml }}
---
apiVersion: admissionregistration.k8s.io/{{ $method }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ $name }}-{{ $purpose }}
  labels: {{- $labels | nindent 4 }}
spec:
  failurePolicy: Fail
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules: [{{ toJson $mutation.rule }}]
    namespaceSelector: {{- include "distq.gatedNamespaces" $ | nindent 6 }}
  matchConditions: {{- toYaml $mutation.conditions | nindent 4 }}
  mutations:
    - patchType: ApplyConfiguration
      applyConfiguration: {expression: {{ quote $mutation.change }}}
---
apiVersion: admissionregistration.k8s.io/{{ $method }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-{{ $purpose }}
  labels: {{- $labels | nindent 4 }}
spec: {policyName: {{ $name }}-{{ $purpose }}}
{{- end }}
{{- end }}
{{- if and (ne $method "none") .Values.kubernetes.kueue }}
---
# A Pod that names its node cannot have a gate, so it would start whatever its queue's quota.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-no-node
  labels: {{- $labels | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
      - apiGroups: [apps]
        apiVersions: [v1]
        resources: [deployments, replicasets, statefulsets]
        operations: [CREATE, UPDATE]
    namespaceSelector: {{- include "distq.gatedNamespaces" . | nindent 6 }}
  matchConditions:
    - name: names-a-queue
      expression: object.metadata.?labels[?"kueue.x-k8s.io/queue-name"].orValue("") != ""
  variables:
    - name: pod
      expression: 'request.kind.kind == "Pod" ? dyn(object).spec : dyn(object).spec.template.spec'
  validations:
    - expression: variables.pod.?nodeName.orValue("") == ""
      message: work in a queue cannot set nodeName. Use a nodeSelector for kubernetes.io/hostname
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-no-node
  labels: {{- $labels | nindent 4 }}
spec: {policyName: {{ $name }}-no-node, validationActions: [Deny]}
{{- end }}
