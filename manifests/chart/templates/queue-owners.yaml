{{- /* CEL: what an owner may not change, by its name in a message. Takes "object" or "oldObject". */}}
{{- define "gatekeeper.cel.forAdmins" -}}
[{{ . }} == null || dyn({{ . }}).?spec.orValue(null) == null ? dyn({}) : dyn({{ . }}).spec].map(spec, {
  {{- range list "eviction" "unlent" "backfillFor" "gangTimeout" }}
  'spec.{{ . }}': dyn(spec.?{{ . }}.orValue(null)),
  {{- end }}
  'spec.flavors[].unlent': dyn(spec.?flavors.orValue(null) == null ? [] : spec.flavors
    .filter(entry, entry.?unlent.orValue(null) != null).map(entry, [entry.name, entry.unlent])),
  'spec.mode: Observe': dyn(spec.?mode.orValue('') == 'Observe'),
  'spec.waitingJobs: Gate': dyn(spec.?waitingJobs.orValue('') == 'Gate')
})[0]
{{- end -}}

{{- if and .Values.queueOwners (not .Values.yunikorn.namespace) }}
{{- $groups := list }}
{{- range .Values.queueOwners }}{{ $groups = concat $groups . }}{{ end -}}
# RBAC cannot limit a right to names with a prefix, so the policy below does.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: quota-gatekeeper-queue-owners
  labels:
    {{- include "gatekeeper.labels" . | nindent 4 }}
rules:
  - apiGroups: [quota-gatekeeper.io]
    resources: [quotaqueues]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [quota-gatekeeper.io]
    resources: [quotaflavors]
    verbs: [get, list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [quota-gatekeeper]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: quota-gatekeeper-queue-owners
  labels:
    {{- include "gatekeeper.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: quota-gatekeeper-queue-owners
subjects:
  {{- range uniq $groups }}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: {{ quote . }}}
  {{- end }}
---
# Nothing that an owner writes may change what a queue outside the subtree gets.
{{ include "gatekeeper.denyingPolicy" (list . "quota-gatekeeper-queue-owners") }}
  matchConstraints:
    resourceRules:
      - apiGroups: [quota-gatekeeper.io]
        apiVersions: [v1alpha1]
        operations: [CREATE, UPDATE, DELETE]
        resources: [quotaqueues]
        scope: Cluster
  matchConditions:
    - name: is-an-owner-and-no-admin
      expression: |-
        request.userInfo.?groups.orValue([]).exists(group, group in {{ uniq $groups | toJson }}) &&
        !{{ include "gatekeeper.cel.mayRelease" . }}
  variables:
    - name: owned
      expression: |-
        {{- include "gatekeeper.cel.owned" . | nindent 8 }}
    - name: name
      expression: "object == null ? oldObject.metadata.name : object.metadata.name"
    - name: new
      expression: |-
        {{- include "gatekeeper.cel.forAdmins" "object" | nindent 8 }}
    - name: old
      expression: |-
        {{- include "gatekeeper.cel.forAdmins" "oldObject" | nindent 8 }}
    - name: changed
      expression: "object == null ? [] : variables.new.filter(field, variables.new[field] != variables.old[field])"
  validations:
    - expression: variables.owned.exists(queue, variables.name.startsWith(queue + '.'))
      reason: Forbidden
      messageExpression: >-
        'you own only the queues below ' + variables.owned.join(' and ') + '; writing ' + variables.name +
        ' takes the verb release on quotaqueues, which cluster administrators have'
    - expression: size(variables.changed) == 0
      reason: Forbidden
      messageExpression: >-
        variables.changed.join(', ') + ' bears on queues that you do not own; changing it takes the verb release on
        quotaqueues, which cluster administrators have'
{{- end }}
