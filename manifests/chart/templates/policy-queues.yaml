# The checks on amounts that the QuotaQueue definition cannot hold.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: quota-gatekeeper-queues
  labels:
    {{- include "gatekeeper.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [quota-gatekeeper.io]
        apiVersions: [v1alpha1]
        operations: [CREATE, UPDATE]
        resources: [quotaqueues]
        scope: Cluster
  matchConditions:
    # A queue stored while this policy was absent can still be labelled, and lose its finalizers.
    - name: spec-changes
      expression: oldObject == null || object.metadata.generation != oldObject.metadata.generation
  variables:
    {{- range list "max" "guaranteed" "userMax" "surge" }}
    - name: {{ . }}
      expression: |-
        dyn(object).?spec.orValue(null) == null || dyn(object).spec.?{{ . }}.orValue(null) == null
          ? {} : dyn(object).spec.{{ . }}
    - name: {{ . }}BadNames
      expression: |-
        variables.{{ . }}.filter(name, name != 'pods' && (name.startsWith('count/') ||
          name.matches(r'(^|\.)resource\.k8s\.io/') && !name.endsWith('.deviceclass.resource.k8s.io/devices') ||
          !name.matches(
          r'^((requests|limits)\.)?(cpu|vcore|memory|ephemeral-storage|hugepages-[0-9]+([KMGT]i|[kMGT])?|' +
          r'[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$')))
    - name: {{ . }}BadAmounts
      expression: |-
        variables.{{ . }}.filter(name, ![variables.{{ . }}[name]].all(amount,
          type(amount) == string
            ? size(amount) <= 64 && (
                amount.matches(r'^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$') ||
                amount.matches(r'^(100(\.0+)?|[0-9]{1,2}(\.[0-9]+)?)%$'))
            : (type(amount) == int || type(amount) == double) && double(amount) >= 0.0))
    {{- end }}
  validations:
    {{- range list "max" "guaranteed" "userMax" "surge" }}
    - expression: size(variables.{{ . }}BadNames) == 0
      messageExpression: >-
        'spec.{{ . }}: no pod can request "' + string(variables.{{ . }}BadNames[0]) + '"; write cpu, memory,
        ephemeral-storage, pods, hugepages-2Mi, a name with a domain such as nvidia.com/gpu, a limit such as
        limits.cpu, or CLASS.deviceclass.resource.k8s.io/devices'
    - expression: size(variables.{{ . }}BadAmounts) == 0
      messageExpression: >-
        'spec.{{ . }}.' + string(variables.{{ . }}BadAmounts[0]) + ': must be a quantity of 0 or more, such as
        10, 0.5, 500m, 10G or 10Gi, or a percentage of at most 100%'
    {{- end }}
---
{{ include "gatekeeper.policyBinding" (list . "Deny" "quota-gatekeeper-queues") }}
