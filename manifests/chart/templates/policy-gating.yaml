{{- /* What gatekeeper/webhook/ does, inside the API server. e2e/admission/test_gating.py holds the two to the same results. */}}

{{- /* All of a policy up to its conditions. Takes a list: the root context, the policy's name and its rules. */}}
{{- define "gatekeeper.mutatingPolicy" -}}
{{- $root := first . -}}
apiVersion: {{ include "gatekeeper.mutatingPolicyVersion" $root }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ index . 1 }}
  labels:
    {{- include "gatekeeper.labels" $root | nindent 4 }}
spec:
  policyName: {{ index . 1 }}
---
apiVersion: {{ include "gatekeeper.mutatingPolicyVersion" $root }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ index . 1 }}
  labels:
    {{- include "gatekeeper.labels" $root | nindent 4 }}
spec:
  failurePolicy: Fail
  # Policies run before webhooks, and run again only if they matched. A webhook may yet name the queue or the
  # scheduler, and a condition cannot see the namespace, so whether an object is ours is for the mutation to say.
  reinvocationPolicy: IfNeeded
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - {{ include "gatekeeper.notExempt" $root }}
        {{- if eq (last .) "gatekeeper.rules.pods" }}
        - {{ include "gatekeeper.notBypassed" $root }}
        {{- end }}
    resourceRules:
      {{- include (last .) $root | nindent 6 }}
{{- end }}

{{- /* Variables of both policies. Takes what has the pod's metadata and spec. */}}
{{- define "gatekeeper.gatingVariables" -}}
- name: defaultQueue
  expression: namespaceObject.metadata.?labels[?'quota-gatekeeper.io/default-queue']
- name: namedUser
  expression: |-
    [{{ . }}, object].map(o, o.?metadata.?annotations[?'quota-gatekeeper.io/user'].orValue(''))
      .filter(user, user != '')[?0]
- name: user
  expression: |-
    object.metadata.?ownerReferences.orValue([]).exists(o, o.?controller.orValue(false))
      ? variables.namedUser.orValue(
          'system:serviceaccount:' + request.namespace + ':' + {{ . }}.spec.?serviceAccountName.orValue('default'))
      : {{ include "gatekeeper.cel.fromServiceAccount" . }}
        ? variables.namedUser.orValue(request.userInfo.username)
        : request.userInfo.?username.orValue('')
{{- end }}

{{- if include "gatekeeper.gatesByPolicy" . }}
{{- if not (include "gatekeeper.mutatingPolicyVersion" .) }}
{{- fail (printf "gating: %s needs MutatingAdmissionPolicy, which this cluster does not serve (it is on from Kubernetes 1.36, and a beta feature in 1.34 and 1.35); use gating: Webhook, or tell helm template your cluster's --kube-version or --api-versions" .Values.gating) }}
{{- end }}
{{- if not .Values.yunikorn.namespace }}
{{ include "gatekeeper.mutatingPolicy" (list . "quota-gatekeeper-jobs" "gatekeeper.rules.jobs") }}
  matchConditions:
    - name: is-new-or-would-lose-what-was-written
      expression: |-
        oldObject == null ||
        {{- include "gatekeeper.cel.templateLacksAKey" . | nindent 8 }} ||
        {{- include "gatekeeper.cel.templateLacksItsUser" . | nindent 8 }}
  variables:
    {{- include "gatekeeper.gatingVariables" "object.spec.template" | nindent 4 }}
    - name: template
      expression: dyn(object.spec.template.?metadata.orValue({}))
    # A template cannot change. So a manifest that is sent again gets back what was written, and nothing new.
    - name: source
      expression: "dyn(oldObject == null ? object.metadata : oldObject.spec.template.?metadata.orValue({}))"
    # A setting that the template makes itself wins, in any form.
    - name: keys
      expression: |-
        {{- include "gatekeeper.cel.settings" . | nindent 8 }}.filter(key,
          (object.metadata.?labels[?key].hasValue() || object.metadata.?annotations[?key].hasValue()) &&
          !variables.template.?annotations[?key].hasValue() &&
          !(key == 'quota-gatekeeper.io/queue' && variables.template.?labels[?key].hasValue()) &&
          ![['quota-gatekeeper.io/application', 'quota-gatekeeper.io/application-label'],
            ['quota-gatekeeper.io/gang', 'quota-gatekeeper.io/gang-size', 'quota-gatekeeper.io/gang-reserve']
          ].exists(forms, key in forms && forms.exists(form, variables.template.?annotations[?form].hasValue())))
    - name: labels
      expression: |-
        variables.keys.filter(key,
          variables.source.?labels[?key].hasValue() && !variables.template.?labels[?key].hasValue())
    - name: annotations
      expression: variables.keys.filter(key, variables.source.?annotations[?key].hasValue())
    - name: userToWrite
      expression: |-
        !(variables.defaultQueue.hasValue() ||
          {{- include "gatekeeper.cel.jobNamesQueue" . | nindent 10 }}) ? '' :
        oldObject == null ? variables.user : variables.source.?annotations[?'quota-gatekeeper.io/user'].orValue('')
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: |-
          {{- range list "labels" "annotations" }}
          (has(variables.template.{{ . }}) ? [] :
            [JSONPatch{op: 'add', path: '/spec/template/metadata/{{ . }}', value: {}}]) +
          variables.{{ . }}.map(key, JSONPatch{
            op: 'add',
            path: '/spec/template/metadata/{{ . }}/' + jsonpatch.escapeKey(string(key)),
            value: variables.source.{{ . }}[key]
          }) +
          {{- end }}
          (variables.userToWrite == '' ? [] : [JSONPatch{
            op: 'add',
            path: '/spec/template/metadata/annotations/quota-gatekeeper.io~1user',
            value: variables.userToWrite
          }])
---
{{ include "gatekeeper.mutatingPolicy" (list . "quota-gatekeeper-training-jobs" "gatekeeper.rules.trainingJobs") }}
  matchConditions:
    {{- include "gatekeeper.leavesPodsRunning" . | nindent 4 }}
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: |-
          !({{ include "gatekeeper.cel.hasDefaultQueue" . }} ||
            {{- include "gatekeeper.cel.aRoleNamesQueue" . | nindent 12 }}) ? [] :
          (dyn(object).spec.?runPolicy.hasValue() ? [] : [JSONPatch{op: 'add', path: '/spec/runPolicy', value: {}}]) +
          [JSONPatch{op: 'add', path: '/spec/runPolicy/cleanPodPolicy', value: 'Running'}]
---
{{- end }}
{{ include "gatekeeper.mutatingPolicy" (list . "quota-gatekeeper" "gatekeeper.rules.pods") }}
  matchConditions:
    {{- include "gatekeeper.gateable" . | nindent 4 }}
  variables:
    {{- if .Values.yunikorn.namespace }}
    - name: ours
      expression: object.spec.?schedulerName.orValue('') == 'yunikorn'
    {{- else }}
    {{- include "gatekeeper.gatingVariables" "object" | nindent 4 }}
    - name: queue
      expression: |-
        object.metadata.?annotations[?'quota-gatekeeper.io/queue'].or(
          object.metadata.?labels[?'quota-gatekeeper.io/queue'].or(variables.defaultQueue)
            .optMap(name, string(name).lowerAscii())
            .optMap(name, name.startsWith('root.') ? name.substring(5) : name))
    - name: ours
      expression: variables.queue.hasValue()
    {{- end }}
    - name: terms
      expression: |-
        dyn(object.spec.?affinity.?nodeAffinity.?requiredDuringSchedulingIgnoredDuringExecution.?nodeSelectorTerms
          .orValue([]))
    - name: pin
      expression: "{'key': dyn('metadata.name'), 'operator': dyn('In'), 'values': dyn([object.spec.nodeName])}"
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: |-
          !variables.ours ? [] :
          (!object.metadata.?annotations[?'quota-gatekeeper.io/admitted-at'].hasValue() ? [] :
            [JSONPatch{op: 'remove', path: '/metadata/annotations/quota-gatekeeper.io~1admitted-at'}]) +
          {{- if not .Values.yunikorn.namespace }}
          (has(object.metadata.annotations) ? [] : [JSONPatch{op: 'add', path: '/metadata/annotations', value: {}}]) +
          [JSONPatch{op: 'add', path: '/metadata/annotations/quota-gatekeeper.io~1queue', value: variables.queue.value()},
           JSONPatch{op: 'add', path: '/metadata/annotations/quota-gatekeeper.io~1user', value: variables.user}] +
          ({{ include "gatekeeper.cel.namesQueue" "object" | indent 10 | trim }} ? [] : [JSONPatch{
            op: 'add', path: '/metadata/annotations/quota-gatekeeper.io~1default-queue', value: variables.queue.value()
          }]) +
          {{- end }}
          {{- $required := "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution" }}
          (object.spec.?nodeName.orValue('') == '' ? [] :
            [JSONPatch{op: 'remove', path: '/spec/nodeName'}] +
            (has(object.spec.affinity) ? [] : [JSONPatch{op: 'add', path: '/spec/affinity', value: {}}]) +
            (object.spec.?affinity.?nodeAffinity.hasValue() ? [] :
              [JSONPatch{op: 'add', path: '/spec/affinity/nodeAffinity', value: {}}]) +
            (size(variables.terms) > 0 ? [] : [JSONPatch{
              op: 'add',
              path: '{{ $required }}',
              value: {'nodeSelectorTerms': [{'matchFields': [variables.pin]}]}
            }]) +
            variables.terms.transformList(index, term, has(term.matchExpressions) || has(term.matchFields), JSONPatch{
              op: 'add',
              path: '{{ $required }}/nodeSelectorTerms/' +
                string(index) + (has(term.matchFields) ? '/matchFields/-' : '/matchFields'),
              value: has(term.matchFields) ? dyn(variables.pin) : dyn([variables.pin])
            })) +
          (has(object.spec.schedulingGates) ? [] : [JSONPatch{op: 'add', path: '/spec/schedulingGates', value: []}]) +
          ({{ include "gatekeeper.cel.gated" "object" }} ? [] :
            [JSONPatch{op: 'add', path: '/spec/schedulingGates/-', value: {'name': 'quota-gatekeeper.io/quota'}}])
{{- end }}
