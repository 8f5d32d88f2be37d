{{- /* What the two ways of gating share: webhook.yaml and policy-gating.yaml. */}}

{{- /* The version in which the cluster serves MutatingAdmissionPolicy, or nothing. */}}
{{- define "gatekeeper.mutatingPolicyVersion" -}}
{{- $group := "admissionregistration.k8s.io" }}
{{- $served := .Capabilities.APIVersions }}
{{- if or ($served.Has (print $group "/v1/MutatingAdmissionPolicy")) (semverCompare ">=1.36.0-0" .Capabilities.KubeVersion.Version) }}
{{- $group }}/v1
{{- else if $served.Has (print $group "/v1beta1/MutatingAdmissionPolicy") }}
{{- $group }}/v1beta1
{{- end }}
{{- end }}

{{- /*
Webhook, Policy or Both. Helm deletes the old way before the API server has taken up the new, and pods would slip
between them. So an upgrade that finds only the old way at work renders both, and the next one finishes the switch.
*/}}
{{- define "gatekeeper.gating" -}}
{{- $wanted := .Values.gating }}
{{- $switching := false }}
{{- with and .Release.IsUpgrade (include "gatekeeper.mutatingPolicyVersion" .) }}
{{- $policy := lookup . "MutatingAdmissionPolicyBinding" "" "quota-gatekeeper" }}
{{- $configuration := lookup "admissionregistration.k8s.io/v1" "MutatingWebhookConfiguration" "" (include "gatekeeper.webhookConfiguration" $) }}
{{- $webhook := and $configuration (first $configuration.webhooks).clientConfig.caBundle }}
{{- $switching = ternary (and $webhook (not $policy)) (and $policy (not $webhook)) (eq $wanted "Policy") }}
{{- end }}
{{- if $switching }}Both{{ else }}{{ $wanted }}{{ end }}
{{- end }}

{{- define "gatekeeper.gatesByWebhook" -}}
{{ if ne (include "gatekeeper.gating" .) "Policy" }}true{{ end }}
{{- end }}

{{- define "gatekeeper.gatesByPolicy" -}}
{{ if ne (include "gatekeeper.gating" .) "Webhook" }}true{{ end }}
{{- end }}

{{- /* A namespace selector's expression: the namespaces that `gatekeeper bypass` has not opened. */}}
{{- define "gatekeeper.notBypassed" -}}
{key: quota-gatekeeper.io/bypass, operator: NotIn, values: ["true"]}
{{- end }}

{{- /* CEL: whether a namespace's new pods skip the gate. Takes the namespace, such as "namespaceObject". */}}
{{- define "gatekeeper.cel.isBypassed" -}}
{{ . }}.metadata.?labels[?'quota-gatekeeper.io/bypass'].orValue('') == 'true'
{{- end }}

{{- define "gatekeeper.rules.pods" -}}
- {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
{{- end }}

{{- define "gatekeeper.rules.jobs" -}}
- {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [jobs], scope: Namespaced}
{{- end }}

{{- /* Conditions for the pods that can be gated. A Job meets them. */}}
{{- define "gatekeeper.gateable" -}}
# A pod that is born with a node is gated too, and the node becomes its affinity. A mirror pod must keep its node.
- name: has-no-node-that-it-may-keep
  expression: |-
    object.spec.?nodeName.orValue('') == '' ||
    !({{ include "gatekeeper.cel.isMirror" . }} ||
      {{ include "gatekeeper.cel.mayRelease" . }})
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

{{- /* CEL: whether our gate is on the pod. Takes "object" or "oldObject". */}}
{{- define "gatekeeper.cel.gated" -}}
{{ . }}.spec.?schedulingGates.orValue([]).exists(g, g.name == 'quota-gatekeeper.io/quota')
{{- end }}

{{- define "gatekeeper.cel.jobNamesQueue" -}}
({{ include "gatekeeper.cel.namesQueue" "object" }} ||
 {{ include "gatekeeper.cel.namesQueue" "object.spec.template" }})
{{- end }}

{{- /* CEL: whether a Job has a key that its template lacks, and that a new Job's would get or the old one's had. */}}
{{- define "gatekeeper.cel.templateLacksAKey" -}}
{{ include "gatekeeper.cel.settings" . }}.exists(key,
  ['labels', 'annotations'].exists(place,
    object.metadata[?place][?key].hasValue() &&
    !object.spec.template.?metadata[?place][?key].hasValue() &&
    (oldObject == null || oldObject.spec.template.?metadata[?place][?key].hasValue())))
{{- end }}

{{- /* CEL: whether a new Job may need its user written, or an update would change the one that was. */}}
{{- define "gatekeeper.cel.templateLacksItsUser" -}}
{{- /* Kubernetes 1.30 cannot compile this with optMap. */ -}}
[oldObject == null ? request.userInfo.?username : oldObject.spec.template.?metadata.?annotations[?'quota-gatekeeper.io/user']]
  .exists(user, user.hasValue() &&
    user.value() != object.spec.template.?metadata.?annotations[?'quota-gatekeeper.io/user'].orValue(''))
{{- end }}

{{- define "gatekeeper.cel.fromServiceAccount" -}}
request.userInfo.?username.orValue('').startsWith('system:serviceaccount:')
{{- end }}

{{- define "gatekeeper.cel.isMirror" -}}
object.metadata.?annotations[?'kubernetes.io/config.mirror'].hasValue()
{{- end }}

{{- /* CEL: whether the namespace has a default queue. Not for a matchCondition, which cannot see the namespace. */}}
{{- define "gatekeeper.cel.hasDefaultQueue" -}}
namespaceObject.metadata.?labels[?'quota-gatekeeper.io/default-queue'].hasValue()
{{- end }}

{{- /* The training jobs whose pods would outlive them: gatekeeper/webhook/cleanup.py. */}}
{{- define "gatekeeper.rules.trainingJobs" -}}
- {apiGroups: [kubeflow.org], apiVersions: [v2beta1], operations: [CREATE], resources: [mpijobs], scope: Namespaced}
- {apiGroups: [kubeflow.org], apiVersions: [v1], operations: [CREATE], resources: [tfjobs], scope: Namespaced}
{{- end }}

{{- /* CEL: a training job's roles, by name. */}}
{{- define "gatekeeper.cel.roles" -}}
dyn(object).spec[?(request.kind.kind == 'MPIJob' ? 'mpiReplicaSpecs' : 'tfReplicaSpecs')].orValue({})
{{- end }}

{{- define "gatekeeper.leavesPodsRunning" -}}
- name: would-leave-pods-running
  expression: |-
    !dyn(object).spec.?runPolicy.?cleanPodPolicy.hasValue() &&
    [{{ include "gatekeeper.cel.roles" . }}.map(role, role.lowerAscii())]
      .exists(roles, request.kind.kind == 'MPIJob' || 'ps' in roles && !('evaluator' in roles))
{{- end }}

{{- define "gatekeeper.cel.aRoleNamesQueue" -}}
[{{ include "gatekeeper.cel.roles" . }}]
  .exists(roles, roles.exists(role,
    {{- include "gatekeeper.cel.namesQueue" "roles[role].?template" | nindent 4 }}))
{{- end }}

{{- /* JSON: the kinds that can be suspended, by group/plural, each with its flag. A user's row replaces ours. */}}
{{- define "gatekeeper.suspendable" -}}
{{- $kinds := dict }}
{{- range concat (.Files.Get "kinds.yaml" | fromYaml).kinds (.Values.gangKinds | default list) }}
{{- $resource := printf "%s/%s" .group .plural }}
{{- $_ := unset $kinds $resource }}
{{- with .suspend }}{{ $_ := set $kinds $resource (rest (splitList "." .field)) }}{{ end }}
{{- end }}
{{- toJson $kinds }}
{{- end }}

{{- /* Admission rules for those kinds. Takes the root, an operation, and a group/plural to leave out. */}}
{{- define "gatekeeper.rules.suspendable" -}}
{{- range $resource, $_ := omit (include "gatekeeper.suspendable" (first .) | fromJson) (last .) }}
- {apiGroups: [{{ dir $resource | quote }}], apiVersions: ["*"], operations: [{{ index $ 1 }}], resources: [{{ base $resource | quote }}], scope: Namespaced}
{{- end }}
{{- end }}
