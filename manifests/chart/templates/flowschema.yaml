{{- if .Values.flowSchema.enabled }}
# By default a lease renewal waits in workload-low, in the same flow as our own releases, so a burst of
# them could cost the leader its lease. Releases stay there: that level is shared fairly by user, and
# workload-high would set them against the scheduler.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: quota-gatekeeper-lease
  labels:
    {{- include "gatekeeper.labels" . | nindent 4 }}
spec:
  priorityLevelConfiguration:
    name: leader-election
  matchingPrecedence: 200
  distinguisherMethod:
    type: ByUser
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount:
            name: quota-gatekeeper
            namespace: {{ .Release.Namespace | quote }}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          namespaces: [{{ .Release.Namespace | quote }}]
          verbs: [get, create, update]
{{- end }}
