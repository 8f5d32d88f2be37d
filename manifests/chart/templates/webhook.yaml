{{- /* What every entry shares. */}}
{{- define "gatekeeper.webhook" -}}
admissionReviewVersions: [v1]
sideEffects: None
reinvocationPolicy: IfNeeded
timeoutSeconds: 10
clientConfig:
  service:
    name: quota-gatekeeper
    namespace: {{ .Release.Namespace | quote }}
    path: {{ .path | default "/mutate" }}
    port: 443
{{- end }}

{{- /* Policies run first, so beside ours the webhook gets only what that has missed. */}}
{{- define "gatekeeper.needsTheWebhook" -}}
{{ include "gatekeeper.gateable" . }}
{{- if include "gatekeeper.gatesByPolicy" . }}
- name: not-gated-by-the-policy
  expression: |-
    !{{ include "gatekeeper.cel.gated" "object" }}
{{- end }}
{{- end }}

{{- /* An update is sent only if it drops what was copied to the template, as `kubectl replace` does. */}}
{{- define "gatekeeper.jobWouldLoseItsQueue" -}}
- name: a-pod-or-a-job-that-would-lose-its-queue
  expression: |-
    request.resource.resource == 'pods' ||
    {{- include "gatekeeper.cel.namesQueue" "object" | nindent 4 }} &&
    {{- printf "!%s" (include "gatekeeper.cel.namesQueue" "object.spec.template") | nindent 4 }} &&
    (oldObject == null ||
      {{- include "gatekeeper.cel.namesQueue" "oldObject.spec.template" | nindent 6 }})
{{- end }}

{{- if include "gatekeeper.gatesByWebhook" . -}}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "gatekeeper.webhookConfiguration" . }}
  labels:
    {{- include "gatekeeper.labels" . | nindent 4 }}
  annotations:
    # Otherwise AKS edits each namespaceSelector, and the next server-side apply conflicts with it.
    admissions.enforcer/disabled: "true"
    {{- if .Values.certManager.enabled }}
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/quota-gatekeeper
    {{- end }}
webhooks:
  {{- if .Values.yunikorn.namespace }}
  # YuniKorn checks quota again, so a pod that misses the gate is still limited.
  - name: yunikorn.quota-gatekeeper.io
    failurePolicy: Ignore
    {{- include "gatekeeper.webhook" . | nindent 4 }}
    namespaceSelector:
      matchExpressions:
        - {{ include "gatekeeper.notExempt" . }}
        - {{ include "gatekeeper.notBypassed" . }}
    rules:
      {{- include "gatekeeper.rules.pods" . | nindent 6 }}
    matchConditions:
      {{- include "gatekeeper.needsTheWebhook" . | nindent 6 }}
      - name: scheduled-by-yunikorn
        expression: object.spec.?schedulerName.orValue('') == 'yunikorn'
  {{- else }}
  # These two divide namespaces, not pods: a pod that we have stamped with its queue must still match
  # the entry that took it, or the API server would not call us again after a later webhook's change.
  # They take Jobs too, since an entry that an upgrade adds has no caBundle at first, and so must fail open.
  - name: queue.quota-gatekeeper.io
    failurePolicy: Fail
    {{- include "gatekeeper.webhook" . | nindent 4 }}
    namespaceSelector:
      matchExpressions:
        - {{ include "gatekeeper.notExempt" . }}
        - {{ include "gatekeeper.notBypassed" . }}
        - {key: quota-gatekeeper.io/default-queue, operator: DoesNotExist}
    rules:
      {{- include "gatekeeper.rules.pods" . | nindent 6 }}
      {{- include "gatekeeper.rules.jobs" . | nindent 6 }}
    matchConditions:
      {{- include "gatekeeper.needsTheWebhook" . | nindent 6 }}
      - name: names-a-queue
        expression: |-
          {{- include "gatekeeper.cel.namesQueue" "object" | nindent 10 }}
      {{- include "gatekeeper.jobWouldLoseItsQueue" . | nindent 6 }}
  - name: default-queue.quota-gatekeeper.io
    failurePolicy: Fail
    {{- include "gatekeeper.webhook" . | nindent 4 }}
    namespaceSelector:
      matchExpressions:
        - {{ include "gatekeeper.notExempt" . }}
        - {{ include "gatekeeper.notBypassed" . }}
        - {key: quota-gatekeeper.io/default-queue, operator: Exists}
    rules:
      {{- include "gatekeeper.rules.pods" . | nindent 6 }}
      {{- include "gatekeeper.rules.jobs" . | nindent 6 }}
    matchConditions:
      {{- include "gatekeeper.needsTheWebhook" . | nindent 6 }}
      {{- include "gatekeeper.jobWouldLoseItsQueue" . | nindent 6 }}
  # A Job's user and its other keys, and a training job's cleanPodPolicy. Without them, pods are still within their quota.
  # These also serve a bypassed namespace, so that its Jobs are whole when the bypass ends.
  {{- range $name, $label := dict "job" "DoesNotExist" "default-queue-job" "Exists" }}
  - name: {{ $name }}.quota-gatekeeper.io
    failurePolicy: Ignore
    {{- include "gatekeeper.webhook" $ | nindent 4 }}
    namespaceSelector:
      matchExpressions:
        - {{ include "gatekeeper.notExempt" $ }}
        - {key: quota-gatekeeper.io/default-queue, operator: {{ $label }}}
    rules:
      {{- include "gatekeeper.rules.jobs" $ | nindent 6 }}
    matchConditions:
      - name: is-new-or-its-template-lacks-a-key-or-its-user
        expression: |-
          {{- include "gatekeeper.cel.templateLacksAKey" $ | nindent 10 }} ||
          {{- if eq $label "DoesNotExist" }}
          {{- include "gatekeeper.cel.jobNamesQueue" $ | nindent 10 }} &&
          {{- end }}
          (oldObject == null ||
          {{- include "gatekeeper.cel.templateLacksItsUser" $ | nindent 12 }})
  - name: training-{{ $name }}.quota-gatekeeper.io
    failurePolicy: Ignore
    {{- include "gatekeeper.webhook" $ | nindent 4 }}
    namespaceSelector:
      matchExpressions:
        - {{ include "gatekeeper.notExempt" $ }}
        - {key: quota-gatekeeper.io/default-queue, operator: {{ $label }}}
    rules:
      {{- include "gatekeeper.rules.trainingJobs" $ | nindent 6 }}
    matchConditions:
      {{- include "gatekeeper.leavesPodsRunning" $ | nindent 6 }}
      {{- if eq $label "DoesNotExist" }}
      - name: names-a-queue
        expression: |-
          {{- include "gatekeeper.cel.aRoleNamesQueue" $ | nindent 10 }}
      {{- end }}
  {{- end }}
  # For waitingJobs: Suspend. A Job that misses this is suspended once its pods wait.
  - name: suspend.quota-gatekeeper.io
    failurePolicy: Ignore
    {{- include "gatekeeper.webhook" (dict "Release" .Release "path" "/suspend") | nindent 4 }}
    namespaceSelector:
      matchExpressions:
        - {{ include "gatekeeper.notExempt" . }}
        - {{ include "gatekeeper.notBypassed" . }}
    rules:
      {{- include "gatekeeper.rules.suspendable" (list . "CREATE" "batch/jobs") | trim | nindent 6 }}
  {{- end }}
{{- end }}
