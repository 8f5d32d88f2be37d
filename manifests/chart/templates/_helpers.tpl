{{/* Names are fixed, because the controller looks its objects up by them: one install per cluster. */}}

{{- define "gatekeeper.selector" -}}
app.kubernetes.io/name: quota-gatekeeper
{{- end }}

{{- define "gatekeeper.labels" -}}
{{ include "gatekeeper.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* Takes a list: the root context and more labels, which win over ours. */}}
{{- define "gatekeeper.labelsWith" -}}
{{ merge (dict) (last . | default dict) (include "gatekeeper.labels" (first .) | fromYaml) | toYaml }}
{{- end }}

{{/* The API server calls webhook configurations in name order, and YuniKorn's sets schedulerName. */}}
{{- define "gatekeeper.webhookConfiguration" -}}
{{ if .Values.yunikorn.namespace }}zz-{{ end }}quota-gatekeeper
{{- end }}

{{/* CEL: whether a DaemonSet controls the pod. Takes "object" or "oldObject". */}}
{{- define "gatekeeper.cel.ownedByDaemonSet" -}}
{{ . }}.metadata.?ownerReferences.orValue([]).exists(o, o.kind == 'DaemonSet' && o.?controller.orValue(false))
{{- end }}

{{/* CEL: whether the caller may be the DaemonSet controller. Other controllers can share its user. */}}
{{- define "gatekeeper.cel.fromDaemonSetUser" -}}
request.userInfo.?username.orValue('') in {{ toJson .Values.daemonSetControllerUsers }}
{{- end }}

{{/* CEL: asked with no namespace, so that no RoleBinding can grant it. */}}
{{- define "gatekeeper.cel.mayRelease" -}}
authorizer.group('quota-gatekeeper.io').resource('quotaqueues').check('release').allowed()
{{- end }}

{{/* Takes a list: the root context and the policy's name. */}}
{{- define "gatekeeper.policyBinding" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ last . }}
  labels:
    {{- include "gatekeeper.labels" (first .) | nindent 4 }}
spec:
  policyName: {{ last . }}
  validationActions: [Deny]
{{- end }}
