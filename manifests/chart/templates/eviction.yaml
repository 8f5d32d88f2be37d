{{- if .Values.eviction.enabled }}
{{- if .Values.yunikorn.namespace }}
{{- fail "eviction.enabled cannot go with yunikorn.namespace: YuniKorn preempts by itself" }}
{{- end }}
# The right to evict. It is used only on the pods of queues that set spec.eviction.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: quota-gatekeeper-eviction
  labels:
    {{- include "gatekeeper.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # To evict none of a request's victims, if a budget would stop us halfway.
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
---
{{ include "gatekeeper.binding" (list . "ClusterRole" "quota-gatekeeper-eviction" "") }}
{{- end }}
