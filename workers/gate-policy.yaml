# Gives distq's scheduling gate to each new Pod in the namespaces that ask for it, and suspends each
# new job there that names a queue:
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
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {name: distq-suspend}
spec:
  failurePolicy: Fail
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules: # distq itself suspends the other kinds, whose Pods are gated until then.
      - {apiGroups: [batch], apiVersions: [v1], resources: [jobs], operations: [CREATE]}
    namespaceSelector:
      matchLabels: {distq/admission: enabled}
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [distq, kube-system]}
  matchConditions:
    - name: names-a-queue
      expression: object.metadata.?labels[?"kueue.x-k8s.io/queue-name"].orValue("") != ""
    - name: is-not-part-of-another-job # Such as a JobSet, which is admitted in its place.
      expression: object.metadata.?ownerReferences.orValue([]).all(o, o.kind == "CronJob")
  mutations:
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: "Object{spec: Object.spec{suspend: true}}"
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: distq-suspend}
spec: {policyName: distq-suspend}
---
# A Pod that names its node cannot have a gate, so it would start whatever its queue's quota.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: distq-no-node}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
      - apiGroups: [apps]
        apiVersions: [v1]
        resources: [deployments, replicasets, statefulsets]
        operations: [CREATE, UPDATE]
    namespaceSelector:
      matchLabels: {distq/admission: enabled}
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [distq, kube-system]}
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
metadata: {name: distq-no-node}
spec: {policyName: distq-no-node, validationActions: [Deny]}
