{{- /* Binds the role of the same name to those groups. Takes a list: the root context, the role's kind, its namespace. */}}
{{- define "gatekeeper.readers" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ index . 1 }}Binding
metadata:
  name: quota-gatekeeper-queue-readers
  {{- with index . 2 }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "gatekeeper.labels" (first .) | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ index . 1 }}
  name: quota-gatekeeper-queue-readers
subjects:
  {{- range (first .).Values.queueReaders }}
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: {{ quote . }}
  {{- end }}
{{- end -}}

{{- if .Values.queueReaders }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: quota-gatekeeper-queue-readers
  labels:
    {{- include "gatekeeper.labels" . | nindent 4 }}
rules:
  - apiGroups: [quota-gatekeeper.io]
    resources: [quotaqueues, quotaflavors]
    verbs: [get, list, watch]
  # A suspended Job's place in line depends on its class.
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list]
  # The command line finds the controller's settings on it, in whichever namespace.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [quota-gatekeeper]
    verbs: [list]
---
{{ include "gatekeeper.readers" (list . "ClusterRole" "") }}
{{- with .Values.yunikorn.namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: quota-gatekeeper-queue-readers
  namespace: {{ quote . }}
  labels:
    {{- include "gatekeeper.labels" $ | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [yunikorn-configs, yunikorn-defaults]
    verbs: [get, list]
---
{{ include "gatekeeper.readers" (list $ "Role" .) }}
{{- end }}
{{- end }}
