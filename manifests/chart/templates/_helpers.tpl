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

{{/* A namespace selector's expression: the namespaces whose pods may be gated. */}}
{{- define "gatekeeper.notExempt" -}}
{{- $exempt := list "kube-system" .Release.Namespace .Values.yunikorn.namespace | compact | uniq | toJson -}}
{key: kubernetes.io/metadata.name, operator: NotIn, values: {{ $exempt }}}
{{- end }}

{{/*
CEL: the keys that users write. They are listed, since the API server's time to scan a map for a prefix
grows with the square of its size, and a large enough object would fail the check.
*/}}
{{- define "gatekeeper.cel.settings" -}}
['quota-gatekeeper.io/queue', 'quota-gatekeeper.io/application', 'quota-gatekeeper.io/application-label',
 'quota-gatekeeper.io/gang', 'quota-gatekeeper.io/gang-size', 'quota-gatekeeper.io/gang-reserve',
 'quota-gatekeeper.io/gang-topology', 'quota-gatekeeper.io/index-node-labels', 'quota-gatekeeper.io/flavor']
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

{{/* Takes a list: the root context, the action and the policy's name. */}}
{{- define "gatekeeper.policyBinding" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ last . }}
  labels:
    {{- include "gatekeeper.labels" (first .) | nindent 4 }}
spec:
  policyName: {{ last . }}
  validationActions: [{{ index . 1 }}]
{{- end }}

{{/* A ValidatingAdmissionPolicy that fails closed, after its binding and up to its matchConstraints. Takes a list: the
root context and the policy's name. */}}
{{- define "gatekeeper.denyingPolicy" -}}
{{ include "gatekeeper.policyBinding" (list (first .) "Deny" (last .)) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ last . }}
  labels:
    {{- include "gatekeeper.labels" (first .) | nindent 4 }}
spec:
  failurePolicy: Fail
{{- end }}

{{/* CEL: the keys of queueOwners whose groups the caller is in. */}}
{{- define "gatekeeper.cel.owned" -}}
{{- if .Values.queueOwners -}}
[{{ toJson .Values.queueOwners }}].map(owners, owners.filter(queue,
  owners[queue].exists(group, group in request.userInfo.?groups.orValue([]))))[0]
{{- else -}}
[''].filter(queue, false)
{{- end }}
{{- end }}
