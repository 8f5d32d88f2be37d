{{- /* Binds a role to the controller. Takes a list: the root context, the role's kind and name, and its namespace. */}}
{{- define "gatekeeper.binding" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ index . 1 }}Binding
metadata:
  name: {{ index . 2 }}
  {{- with index . 3 }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "gatekeeper.labels" (first .) | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ index . 1 }}
  name: {{ index . 2 }}
subjects:
  - kind: ServiceAccount
    name: quota-gatekeeper
    namespace: {{ (first .).Release.Namespace | quote }}
{{- end -}}

apiVersion: v1
kind: ServiceAccount
metadata:
  name: quota-gatekeeper
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gatekeeper.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: quota-gatekeeper
  labels:
    {{- include "gatekeeper.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  # To learn whether a token may read /metrics.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  # An event on a workload needs its UID, which the pods of these do not have.
  {{- $kinds := (.Files.Get "kinds.yaml" | fromYaml).kinds }}
  {{- range $kinds }}
  {{- if .version }}
  - {apiGroups: [{{ .group }}], resources: [{{ .plural }}], verbs: [get]}
  {{- end }}
  {{- end }}
  {{- with .Values.openshift.sccs }}
  # OpenShift admits a pod again when its gate comes off, on our rights and its service account's.
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: {{ toJson . }}
    verbs: [use]
  {{- end }}
  # No request has this verb: the admission policy asks for it.
  - apiGroups: [quota-gatekeeper.io]
    resources: [quotaqueues]
    verbs: [release]
  {{- if not .Values.yunikorn.namespace }}
  - apiGroups: [quota-gatekeeper.io]
    resources: [quotaqueues, quotaflavors]
    verbs: [list, watch]
  - apiGroups: [quota-gatekeeper.io]
    resources: [quotaqueues/status, quotaflavors/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [karpenter.sh]
    resources: [nodepools]
    verbs: [list, watch]
  # To learn what an autoscaler says of a gang that lacks nodes, and whether it is starting one.
  - {apiGroups: [""], resources: [events], verbs: [list]}
  - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [get]}
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [capacityquotas]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceclaims, resourceclaimtemplates]
    verbs: [list, watch]
  # The kinds that a gang's minimum is read from.
  {{- $plurals := dict }}
  {{- range concat $kinds (.Values.gangKinds | default list) }}
  {{- if or .read .roles }}
  {{- $_ := set $plurals .group (append (get $plurals .group | default list) .plural | uniq) }}
  {{- end }}
  {{- end }}
  {{- range $group, $resources := $plurals }}
  - apiGroups: [{{ quote $group }}]
    resources: {{ toJson $resources }}
    verbs: [list, watch]
  {{- end }}
  # To suspend and resume. An admission policy leaves this right only the flag and our marker.
  {{- range $resource, $_ := include "gatekeeper.suspendable" . | fromJson }}
  - {apiGroups: [{{ dir $resource | quote }}], resources: [{{ base $resource | quote }}], verbs: [get, patch]}
  {{- end }}
  # To remove a suspended Job's start time, against which its controller would check the deadline at the resumption.
  - {apiGroups: [batch], resources: [jobs/status], verbs: [patch]}
  # A suspended Job has no pod to show its priority.
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
  {{- end }}
  {{- if and (include "gatekeeper.gatesByWebhook" .) (not .Values.certManager.enabled) }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [{{ include "gatekeeper.webhookConfiguration" . }}]
    verbs: [get, list, watch, patch]
  {{- end }}
---
{{ include "gatekeeper.binding" (list . "ClusterRole" "quota-gatekeeper" "") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: quota-gatekeeper
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gatekeeper.labels" . | nindent 4 }}
# RBAC cannot limit `create` to a name.
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [quota-gatekeeper]
    verbs: [get, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [quota-gatekeeper-tls]
    verbs: [get, list, watch{{ if not .Values.certManager.enabled }}, update{{ end }}]
  {{- if not .Values.certManager.enabled }}
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  {{- end }}
---
{{ include "gatekeeper.binding" (list . "Role" "quota-gatekeeper" .Release.Namespace) }}
{{- with .Values.yunikorn.namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: quota-gatekeeper-yunikorn
  namespace: {{ quote . }}
  labels:
    {{- include "gatekeeper.labels" $ | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
---
{{ include "gatekeeper.binding" (list $ "Role" "quota-gatekeeper-yunikorn" .) }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: quota-gatekeeper-view
  labels:
    {{- include "gatekeeper.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [quota-gatekeeper.io]
    resources: [quotaqueues, quotaflavors]
    verbs: [get, list, watch]
