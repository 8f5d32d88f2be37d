{{- define "gatekeeper.isTheController" -}}
- name: is-the-controller
  expression: request.userInfo.?username.orValue('') == 'system:serviceaccount:{{ .Release.Namespace }}:quota-gatekeeper'
{{- end -}}
# RBAC can only let the controller patch every field of every pod. This leaves it what a release writes.
{{ include "gatekeeper.denyingPolicy" (list . "quota-gatekeeper-controller") }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods], scope: Namespaced}
  matchConditions:
    {{- include "gatekeeper.isTheController" . | nindent 4 }}
  variables:
    - name: written
      expression: |-
        ['quota-gatekeeper.io/queue', 'quota-gatekeeper.io/admitted-at', 'quota-gatekeeper.io/flavor',
         'quota-gatekeeper.io/takeover', 'quota-gatekeeper.io/evicting',
         'autoscaling.x-k8s.io/consume-provisioning-request', 'autoscaling.x-k8s.io/provisioning-class-name'{{ if .Values.yunikorn.namespace }}, 'yunikorn.apache.org/schedulingPolicyParameters'{{ end }}]
    - name: old
      expression: oldObject.metadata.?annotations.orValue({})
    - name: new
      expression: object.metadata.?annotations.orValue({})
  validations:
    - expression: |-
        {{- range list "spec.containers" "spec.?initContainers" "spec.?activeDeadlineSeconds" "spec.?terminationGracePeriodSeconds" "metadata.?labels" "metadata.?ownerReferences" }}
        object.{{ . }} == oldObject.{{ . }} &&
        {{- end }}
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        ({{ include "gatekeeper.cel.gated" "oldObject" }}
          ? oldObject.spec.schedulingGates.all(gate,
              gate.name == 'quota-gatekeeper.io/quota' || gate in object.spec.?schedulingGates.orValue([]))
          : object.spec == oldObject.spec)
      reason: Forbidden
      message: >-
        quota-gatekeeper may only remove its own gate from a pod, and narrow where that pod runs; if a mutating webhook
        changes pods on update, exempt quota-gatekeeper's service account from it
    # The API server's time to scan a map grows with the square of its size. So past a thousand, keys are only counted.
    - expression: |-
        size(variables.new) - size(variables.written.filter(key, key in variables.new)) ==
          size(variables.old) - size(variables.written.filter(key, key in variables.old)) &&
        (size(variables.old) > 1000 ||
          variables.old.all(key, key in variables.written || variables.new[?key] == variables.old[?key]))
      reason: Forbidden
      message: >-
        quota-gatekeeper may only write its own annotations; if a mutating webhook changes pods on update, exempt
        quota-gatekeeper's service account from it
{{- if not .Values.yunikorn.namespace }}
---
# This leaves the right to patch a Job what a suspension writes.
{{ include "gatekeeper.denyingPolicy" (list . "quota-gatekeeper-suspensions") }}
  matchConstraints:
    resourceRules:
      {{- include "gatekeeper.rules.suspendable" (list . "UPDATE" "") | trim | nindent 6 }}
  matchConditions:
    {{- include "gatekeeper.isTheController" . | nindent 4 }}
  variables:
    - name: flag
      expression: |-
        {{ include "gatekeeper.suspendable" . }}[request.resource.group + '/' + request.resource.resource]
    - name: specs
      expression: "[dyn(object).spec, dyn(oldObject).spec]"
    - name: parents
      expression: "variables.specs.map(spec, size(variables.flag) == 1 ? spec : spec[?variables.flag[0]].orValue({}))"
    - name: notes
      expression: "[object, oldObject].map(each, dyn(each).metadata.?annotations.orValue({}))"
  validations:
    - expression: |-
        {{- range list "labels" "ownerReferences" "finalizers" }}
        object.metadata.?{{ . }} == oldObject.metadata.?{{ . }} &&
        {{- end }}
        variables.specs.all(spec, spec.all(key,
          key == variables.flag[0] || variables.specs[0][?key] == variables.specs[1][?key])) &&
        variables.parents.all(parent, parent.all(key,
          key == variables.flag[size(variables.flag) - 1] || variables.parents[0][?key] == variables.parents[1][?key])) &&
        size(variables.notes[0]) - ('quota-gatekeeper.io/suspended' in variables.notes[0] ? 1 : 0) ==
          size(variables.notes[1]) - ('quota-gatekeeper.io/suspended' in variables.notes[1] ? 1 : 0) &&
        (size(variables.notes[1]) > 1000 || variables.notes[1].all(key,
          key == 'quota-gatekeeper.io/suspended' || variables.notes[0][?key] == variables.notes[1][?key]))
      reason: Forbidden
      message: >-
        quota-gatekeeper may only suspend and resume a Job; if a mutating webhook changes Jobs on update, exempt
        quota-gatekeeper's service account from it
---
{{ include "gatekeeper.denyingPolicy" (list . "quota-gatekeeper-start-times") }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [batch], apiVersions: [v1], operations: [UPDATE], resources: [jobs/status], scope: Namespaced}
  matchConditions:
    {{- include "gatekeeper.isTheController" . | nindent 4 }}
  variables:
    - {name: new, expression: dyn(object).status}
    - {name: old, expression: dyn(oldObject).status}
  validations:
    - expression: |-
        {{- range list "labels" "annotations" "ownerReferences" "finalizers" }}
        object.metadata.?{{ . }} == oldObject.metadata.?{{ . }} &&
        {{- end }}
        oldObject.spec.suspend && !has(object.status.startTime) &&
        [variables.new, variables.old].all(status, status.all(key,
          key == 'startTime' || variables.new[?key] == variables.old[?key]))
      reason: Forbidden
      message: quota-gatekeeper may only remove the start time of a suspended Job
{{- end }}
{{- if and (include "gatekeeper.gatesByWebhook" .) (not .Values.certManager.enabled) }}
---
# With other rules or another address, the webhook could change any object in the cluster.
{{ include "gatekeeper.denyingPolicy" (list . "quota-gatekeeper-ca-bundle") }}
  matchConstraints:
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [mutatingwebhookconfigurations]
        scope: Cluster
  matchConditions:
    {{- include "gatekeeper.isTheController" . | nindent 4 }}
  validations:
    - expression: |-
        size(object.webhooks) == size(oldObject.webhooks) &&
        object.webhooks.all(new, oldObject.webhooks.exists(old,
          {{- range list "rules" "namespaceSelector" "objectSelector" "matchConditions" "matchPolicy" "failurePolicy" "timeoutSeconds" "reinvocationPolicy" "clientConfig.?url" "clientConfig.?service" }}
          new.?{{ . }} == old.?{{ . }} &&
          {{- end }}
          new.name == old.name))
      reason: Forbidden
      message: quota-gatekeeper may only write the caBundle of its webhooks
{{- end }}
