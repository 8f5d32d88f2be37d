{{- /* CEL: the keys that the controller reads. */}}
{{- define "gatekeeper.cel.keys" -}}
({{ include "gatekeeper.cel.settings" . }} + ['quota-gatekeeper.io/user', 'quota-gatekeeper.io/admitted-at',
 'quota-gatekeeper.io/evicting'])
{{- end }}

{{- /* CEL: whether an update adds, changes or removes `key`. Takes "annotations" or "labels". */}}
{{- define "gatekeeper.cel.changes" -}}
object.metadata.?{{ . }}[?key] != oldObject.metadata.?{{ . }}[?key]
{{- end }}

{{- $user := "metadata.?annotations[?'quota-gatekeeper.io/user']" }}
{{- $admittedAt := "metadata.?annotations[?'quota-gatekeeper.io/admitted-at']" -}}
# The ledger is rebuilt from pods, so whoever can edit our gate or our keys can edit the ledger.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: quota-gatekeeper
  labels:
    {{- include "gatekeeper.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        # A status update can change annotations and labels too.
        resources: [pods, pods/status]
        scope: Namespaced
  matchConditions:
    # The controller holds `release`; asking the authorizer each time would only slow releases.
    - name: not-the-controller
      expression: request.userInfo.?username.orValue('') != 'system:serviceaccount:{{ .Release.Namespace }}:quota-gatekeeper'
    - name: touches-our-gate-or-keys
      expression: |-
        oldObject == null ? object.{{ $admittedAt }}.hasValue() : (
          ({{ include "gatekeeper.cel.gated" "oldObject" }} &&
            !{{ include "gatekeeper.cel.gated" "object" }}) ||
          {{- include "gatekeeper.cel.keys" . | nindent 10 }}.exists(key,
            {{ include "gatekeeper.cel.changes" "annotations" }} ||
            {{ include "gatekeeper.cel.changes" "labels" }}))
  variables:
    - name: mayRelease
      expression: {{ include "gatekeeper.cel.mayRelease" . }}
    - name: wasGated
      expression: oldObject != null && {{ include "gatekeeper.cel.gated" "oldObject" }}
    # A release may write the queue in another spelling than the pod's manifest, which must stay applicable.
    - name: queues
      expression: |-
        [oldObject, object]
          .map(pod, pod.metadata.?annotations[?'quota-gatekeeper.io/queue'].orValue('').lowerAscii())
          .map(queue, queue in ['', 'root'] || queue.startsWith('root.') ? queue : 'root.' + queue)
    - name: onlyRespellsTheQueue
      expression: |-
        variables.queues[0] != '' && variables.queues[0] == variables.queues[1] &&
        {{- include "gatekeeper.cel.keys" . | nindent 8 }}.all(key,
          !({{ include "gatekeeper.cel.changes" "labels" }}) &&
          (key == 'quota-gatekeeper.io/queue' ||
            !({{ include "gatekeeper.cel.changes" "annotations" }})))
  # Only requests that touch our gate or our keys get this far.
  validations:
    # The webhook strips the annotation, so a new pod that has it was never sent to the webhook.
    - expression: oldObject != null || variables.mayRelease
      reason: Forbidden
      message: >-
        the annotation quota-gatekeeper.io/admitted-at is written only when a pod is released; remove it
        from the new pod
    - expression: >-
        !variables.wasGated ||
        {{ include "gatekeeper.cel.gated" "object" }} ||
        variables.mayRelease
      reason: Forbidden
      message: >-
        the gate quota-gatekeeper.io/quota comes off when the pod fits its queue; removing it by hand takes
        the verb release on quotaqueues
    - expression: >-
        !variables.wasGated ||
        object.{{ $admittedAt }} ==
        oldObject.{{ $admittedAt }} ||
        variables.mayRelease
      reason: Forbidden
      message: >-
        the annotation quota-gatekeeper.io/admitted-at is written only when a pod is released; writing it
        by hand takes the verb release on quotaqueues
    - expression: >-
        !variables.wasGated ||
        object.{{ $user }} ==
        oldObject.{{ $user }} ||
        {{ include "gatekeeper.cel.fromServiceAccount" . }} ||
        variables.mayRelease
      reason: Forbidden
      message: >-
        the annotation quota-gatekeeper.io/user is written when a pod is created; only a service account may
        name another user
    - expression: oldObject == null || variables.wasGated || variables.onlyRespellsTheQueue || variables.mayRelease
      reason: Forbidden
      message: >-
        the quota-gatekeeper.io/ annotations and labels of a pod can change only while it is gated; create
        a new pod instead, or ask someone with the verb release on quotaqueues
---
{{ include "gatekeeper.policyBinding" (list . "Deny" "quota-gatekeeper") }}
