{{- /* What every entry shares. It ends inside matchConditions, so that an entry can add its own. */}}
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
rules:
  - apiGroups: [""]
    apiVersions: [v1]
    operations: [CREATE]
    resources: [pods]
    scope: Namespaced
matchConditions:
  # The API server refuses a pod that has both a node and a gate.
  - name: has-no-node
    expression: object.spec.?nodeName.orValue('') == ''
  - name: not-from-the-daemonset-controller
    expression: |-
      !({{ include "gatekeeper.cel.fromDaemonSetUser" . }} &&
        {{ include "gatekeeper.cel.ownedByDaemonSet" "object" }})
{{- end }}

{{- $exempt := list "kube-system" .Release.Namespace .Values.yunikorn.namespace | compact | uniq | toJson -}}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "gatekeeper.webhookConfiguration" . }}
  labels:
    {{- include "gatekeeper.labels" . | nindent 4 }}
  {{- if .Values.certManager.enabled }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/quota-gatekeeper
  {{- end }}
webhooks:
  {{- if .Values.yunikorn.namespace }}
  # YuniKorn checks quota again, so a pod that misses the gate is still limited.
  - name: yunikorn.quota-gatekeeper.io
    failurePolicy: Ignore
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ $exempt }}}
    {{- include "gatekeeper.webhook" . | nindent 4 }}
      - name: scheduled-by-yunikorn
        expression: object.spec.?schedulerName.orValue('') == 'yunikorn'
  {{- else }}
  # The entries divide namespaces, not pods: a pod that we have stamped with its queue must still match
  # the entry that took it, or the API server would not call us again after a later webhook's change.
  - name: queue.quota-gatekeeper.io
    failurePolicy: Fail
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ $exempt }}}
        - {key: quota-gatekeeper.io/default-queue, operator: DoesNotExist}
    {{- include "gatekeeper.webhook" . | nindent 4 }}
      - name: names-a-queue
        expression: |-
          'quota-gatekeeper.io/queue' in object.metadata.?annotations.orValue({}) ||
          'quota-gatekeeper.io/queue' in object.metadata.?labels.orValue({})
  - name: default-queue.quota-gatekeeper.io
    failurePolicy: Fail
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ $exempt }}}
        - {key: quota-gatekeeper.io/default-queue, operator: Exists}
    {{- include "gatekeeper.webhook" . | nindent 4 }}
  {{- end }}
