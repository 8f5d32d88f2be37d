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
    path: /mutate
    port: 443
{{- end }}

{{- define "gatekeeper.rule.pods" -}}
{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
{{- end }}

{{- define "gatekeeper.rule.jobs" -}}
{apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [jobs], scope: Namespaced}
{{- end }}

{{- /* Conditions for the pods that can be gated. A Job meets them. */}}
{{- define "gatekeeper.gateable" -}}
# The API server refuses a pod that has both a node and a gate.
- name: has-no-node
  expression: object.spec.?nodeName.orValue('') == ''
- name: not-from-the-daemonset-controller
  expression: |-
    !({{ include "gatekeeper.cel.fromDaemonSetUser" . }} &&
      {{ include "gatekeeper.cel.ownedByDaemonSet" "object" }})
{{- end }}

{{- /* CEL: takes what has the metadata, such as "object". */}}
{{- define "gatekeeper.cel.namesQueue" -}}
({{ . }}.?metadata.?annotations[?'quota-gatekeeper.io/queue'].hasValue() ||
  {{ . }}.?metadata.?labels[?'quota-gatekeeper.io/queue'].hasValue())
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
{{- end -}}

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
    rules:
      - {{ include "gatekeeper.rule.pods" . }}
    matchConditions:
      {{- include "gatekeeper.gateable" . | nindent 6 }}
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
        - {key: quota-gatekeeper.io/default-queue, operator: DoesNotExist}
    rules:
      - {{ include "gatekeeper.rule.pods" . }}
      - {{ include "gatekeeper.rule.jobs" . }}
    matchConditions:
      {{- include "gatekeeper.gateable" . | nindent 6 }}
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
        - {key: quota-gatekeeper.io/default-queue, operator: Exists}
    rules:
      - {{ include "gatekeeper.rule.pods" . }}
      - {{ include "gatekeeper.rule.jobs" . }}
    matchConditions:
      {{- include "gatekeeper.gateable" . | nindent 6 }}
      {{- include "gatekeeper.jobWouldLoseItsQueue" . | nindent 6 }}
  # A Job's other keys. Without them its pods are still within their quota.
  - name: job.quota-gatekeeper.io
    failurePolicy: Ignore
    {{- include "gatekeeper.webhook" . | nindent 4 }}
    namespaceSelector:
      matchExpressions:
        - {{ include "gatekeeper.notExempt" . }}
    rules:
      - {{ include "gatekeeper.rule.jobs" . }}
    matchConditions:
      - name: has-a-key-that-its-template-lacks
        expression: |-
          {{- include "gatekeeper.cel.settings" . | nindent 10 }}.exists(key,
            ['labels', 'annotations'].exists(place,
              object.metadata[?place][?key].hasValue() &&
              !object.spec.template.?metadata[?place][?key].hasValue() &&
              (oldObject == null || oldObject.spec.template.?metadata[?place][?key].hasValue())))
  {{- end }}
