{{- if not .Values.createNamespace }}
# `helm uninstall` prints nothing of a chart's but the names of what it keeps. So this name is the message.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: quota-gatekeeper:waiting-pods-stay-gated:run-gatekeeper-uninstall-to-release-them
  labels:
    {{- include "gatekeeper.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
    kubernetes.io/description: >-
      This role grants nothing. helm uninstall releases no pod, since an autoscaler may buy nodes for a whole backlog,
      so pods that wait for quota stay SchedulingGated. The command gatekeeper uninstall releases them and deletes
      this notice. Installing again puts them back in their queues.
{{- end }}
