{{- if eq (include "distq.gate" .) "v1beta1" }}
{{- $name := printf "%s-gated" (include "distq.clusterName" .) }}
{{- $gate := (include "distq.mutations" . | fromYaml).gate }}
# An API server whose feature gate is off still stores v1beta1's policies, and ignores them. The chart
# cannot see that, and every Pod would pass its limits unnoticed.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "distq.labels" (list . "gate") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules: [{{ toJson $gate.rule }}]
    namespaceSelector: {{- include "distq.gatedNamespaces" . | nindent 6 }}
  matchConditions: {{- toYaml $gate.conditions | nindent 4 }}
  validations:
    - expression: object.spec.?schedulingGates.orValue([]).exists(g, g.name == "distq/admission")
      message: >-
        distq's gate was not added. Turn on the API server's feature gate MutatingAdmissionPolicy,
        or install distq's chart with gate.method=webhook
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "distq.labels" (list . "gate") | nindent 4 }}
spec: {policyName: {{ $name }}, validationActions: [Deny]}
{{- end }}
