{{- /* CEL: each metadata in which a priority counts, a pod's first. Takes "object" or "oldObject". */}}
{{- define "gatekeeper.cel.prioritized" -}}
[dyn({{ . }})].map(it,
  it == null ? [] :
  request.kind.kind == 'Pod' ? [it.metadata] :
  request.kind.kind == 'CronJob' && variables.isBuiltIn ?
    [it.spec.jobTemplate.spec.template.?metadata.orValue({}), it.spec.jobTemplate.?metadata.orValue({})] :
  (variables.isBuiltIn ? [it.spec.?template.?metadata.orValue({})] : []) +
  (variables.isBuiltIn && request.kind.kind != 'Job' || it.metadata.?ownerReferences.orValue([]).exists(owner,
    owner.?controller.orValue(false) && owner.apiVersion.split('/')[0] + '/' + owner.kind in variables.jobKinds)
    ? [] : [it.metadata]))[0]
{{- end }}

{{- if not .Values.yunikorn.namespace }}
{{- $key := "?annotations[?'quota-gatekeeper.io/priority']" }}
{{- $jobKinds := list }}
{{- range concat (.Files.Get "kinds.yaml" | fromYaml).kinds (.Values.gangKinds | default list) }}
{{- if and .suspend (ne .kind "Job") }}{{ $jobKinds = append $jobKinds (printf "%s/%s" .group .kind) }}{{ end }}
{{- end }}
{{- $trusted := list "system:kube-controller-manager" (printf "system:serviceaccount:%s:quota-gatekeeper" .Release.Namespace) }}
{{- range list "job" "cronjob" "deployment" "replicaset" "statefulset" "replication" "daemon-set" }}
{{- $trusted = append $trusted (printf "system:serviceaccount:kube-system:%s-controller" .) }}
{{- end -}}
# Who may move work ahead in a queue. The annotation of a child Job, such as a JobSet's, has no effect.
{{ include "gatekeeper.denyingPolicy" (list . "quota-gatekeeper-priority") }}
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - {{ include "gatekeeper.notExempt" . }}
    resourceRules:
      # A status update can change annotations too.
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods, pods/status, replicationcontrollers], scope: Namespaced}
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments, replicasets, statefulsets], scope: Namespaced}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [cronjobs, jobs/status], scope: Namespaced}
      {{- include "gatekeeper.rules.suspendable" (list . "CREATE, UPDATE" "") | trim | nindent 6 }}
  matchConditions:
    - name: has-a-priority
      expression: |-
        object.metadata.{{ $key }}.hasValue() || request.resource.group in ['', 'apps', 'batch'] && (
          object.spec.?template.?metadata.{{ $key }}.hasValue() ||
          object.spec.?jobTemplate.?metadata.{{ $key }}.hasValue() ||
          object.spec.?jobTemplate.?spec.?template.?metadata.{{ $key }}.hasValue())
    # These only copy a template, which was checked when it was written.
    - name: not-a-built-in-controller
      expression: |-
        !(request.userInfo.?username.orValue('') in {{ toJson $trusted }})
  variables:
    - name: isBuiltIn
      expression: request.resource.group in ['', 'apps', 'batch']
    - name: jobKinds
      expression: {{ toJson $jobKinds | toJson }}
    {{- range $name, $object := dict "new" "object" "old" "oldObject" }}
    - name: {{ $name }}
      expression: |-
        {{- include "gatekeeper.cel.prioritized" $object | nindent 8 }}
    - name: {{ $name }}Texts
      expression: variables.{{ $name }}.map(it, string(it.{{ $key }}.orValue('0')))
    - name: {{ $name }}Values
      expression: "variables.{{ $name }}Texts.map(text, text.matches(r'^[-+]?[0-9]{1,9}$') ? int(text) : 0)"
    - name: {{ $name }}Queue
      expression: |-
        (variables.{{ $name }}.map(it, string(it.?annotations[?'quota-gatekeeper.io/queue'].orValue(
          it.?labels[?'quota-gatekeeper.io/queue'].orValue('')))).filter(queue, queue != '') +
        [variables.isBuiltIn ? string(namespaceObject.metadata.?labels[?'quota-gatekeeper.io/default-queue'].orValue('')) : ''])
          .map(queue, queue.trim().lowerAscii()).map(queue, queue.startsWith('root.') ? queue.substring(5) : queue)[0]
    {{- end }}
    # What anyone may write: up to a pod's own priority, and up to what the object had in this queue.
    - name: allowed
      expression: |-
        [0, request.kind.kind == 'Pod' ? int(object.spec.?priority.orValue(0)) : 0] +
        (variables.oldQueue == variables.newQueue ? variables.oldValues : [])
  validations:
    - expression: variables.newTexts.all(text, text in variables.oldTexts || text.matches(r'^[-+]?[0-9]{1,9}$'))
      message: quota-gatekeeper.io/priority must be a whole number of up to nine digits, such as "100" or "-5"
    - expression: |-
        variables.newValues.all(value, variables.allowed.exists(most, value <= most)) ||
        {{- include "gatekeeper.cel.owned" . | nindent 8 }}
          .exists(queue, (variables.newQueue + '.').startsWith(queue + '.')) ||
        {{ include "gatekeeper.cel.mayRelease" . }}
      reason: Forbidden
      messageExpression: >-
        'raising quota-gatekeeper.io/priority takes the verb release on quotaqueues, or being an owner of ' +
        (variables.newQueue == '' ? 'the queue that this object names in quota-gatekeeper.io/queue' :
        'queue ' + variables.newQueue) + '; anyone may write 0 or less'
{{- end }}
