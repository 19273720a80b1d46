# Gives distq's scheduling gate to each new Pod in the namespaces that ask for it:
#   kubectl label namespace NAME distq/admission=enabled
# Kubernetes 1.34 and 1.35 need the feature gate MutatingAdmissionPolicy, and this API version enabled.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {name: distq-gate}
spec:
  failurePolicy: Fail
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    namespaceSelector:
      matchLabels: {distq/admission: enabled}
      matchExpressions:
        # With no worker running, a worker's own gate would never be lifted.
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [distq, kube-system]}
  matchConditions:
    - name: has-no-node # The API server refuses a Pod that has both a node and a gate.
      expression: object.spec.?nodeName.orValue("") == ""
  mutations:
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: >-
          Object{spec: Object.spec{schedulingGates: [Object.spec.schedulingGates{name: "distq/admission"}]}}
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: distq-gate}
spec: {policyName: distq-gate}
