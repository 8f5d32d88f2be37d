# The right to read the replicas' metrics. Only a ClusterRoleBinding can grant it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: quota-gatekeeper-metrics-reader
  labels:
    {{- include "gatekeeper.labels" . | nindent 4 }}
rules:
  - nonResourceURLs: [/metrics]
    verbs: [get]
{{- if .Values.serviceMonitor.enabled }}
---
# The ServiceMonitor's account. It has no other right, so Prometheus never sends us a token of its own.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: quota-gatekeeper-metrics-reader
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gatekeeper.labels" . | nindent 4 }}
automountServiceAccountToken: false
---
# Kubernetes writes the token. A ServiceMonitor can take one only from a Secret in its own namespace.
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: quota-gatekeeper-metrics-reader
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gatekeeper.labels" . | nindent 4 }}
  annotations:
    kubernetes.io/service-account.name: quota-gatekeeper-metrics-reader
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: quota-gatekeeper-metrics-reader
  labels:
    {{- include "gatekeeper.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: quota-gatekeeper-metrics-reader
subjects:
  - kind: ServiceAccount
    name: quota-gatekeeper-metrics-reader
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
