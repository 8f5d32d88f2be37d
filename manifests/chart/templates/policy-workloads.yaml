{{- if not .Values.yunikorn.namespace }}
{{- $file := .Files.Get "kinds.yaml" | fromYaml }}
{{- /* By group/plural. A user's row replaces ours. */}}
{{- $kinds := dict }}
{{- $belongs := dict }}
{{- range concat $file.kinds (.Values.gangKinds | default list) }}
{{- $resource := printf "%s/%s" .group .plural }}
{{- $_ := set $kinds $resource . }}
{{- with .belongs }}{{ $_ := set $belongs $resource . }}{{ end }}
{{- end }}
{{- $plurals := dict }}
{{- $copied := list }}
{{- range $resource, $kind := $kinds }}
{{- $_ := set $plurals .group (append (get $plurals .group | default list) .plural) }}
{{- range .copies }}{{ $copied = append $copied (printf "%s of %s" . $resource) }}{{ end }}
{{- end -}}
# A key on a workload's own metadata that never reaches its pods would leave them without quota, and say nothing.
# This only warns. It sees a Job as the webhook has left it, so it also tells of a key that missed the webhook.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: quota-gatekeeper-workloads
  labels:
    {{- include "gatekeeper.labels" . | nindent 4 }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - {{ include "gatekeeper.notExempt" . }}
    resourceRules:
      {{- range $group, $resources := $plurals }}
      - apiGroups: [{{ quote $group }}]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: {{ toJson $resources }}
        scope: "*"
      {{- end }}
  matchConditions:
    # Controllers copy keys to what they make, as from a Deployment to its ReplicaSets, and nobody reads their warnings.
    - name: has-no-controller
      expression: "!object.metadata.?ownerReferences.orValue([]).exists(o, o.?controller.orValue(false))"
    - name: has-our-keys
      expression: |-
        {{- include "gatekeeper.cel.settings" . | nindent 8 }}.exists(key,
          object.metadata.?labels[?key].hasValue() || object.metadata.?annotations[?key].hasValue())
  variables:
    - name: resource
      expression: request.resource.group + '/' + request.resource.resource
    # Tools such as kustomize put one key both on a workload such as a Deployment and on its template.
    - name: templates
      expression: |-
        !(request.resource.group in ['', 'apps', 'batch', 'argoproj.io']) ? [] :
        [object.?spec.?template, object.?spec.?jobTemplate, object.?spec.?jobTemplate.?spec.?template]
          .map(template, dyn(template.?metadata.orValue({})))
    # Beside a priority, the queue says whose owners may raise that priority.
    - name: stray
      expression: |-
        {{- include "gatekeeper.cel.settings" . | nindent 8 }}.filter(key,
          ['labels', 'annotations'].exists(place,
            dyn(object.metadata)[?place][?key].hasValue() &&
            !(key == 'quota-gatekeeper.io/queue' && object.metadata.?annotations[?'quota-gatekeeper.io/priority'].hasValue()) &&
            !(place + ' of ' + variables.resource in {{ toJson $copied }}) &&
            !variables.templates.exists(template,
              dyn(object.metadata)[?place][?key] in [template.?labels[?key], template.?annotations[?key]])))
    - name: belongs
      expression: |-
        {
          {{- range $resource, $where := $belongs }}
          {{ toJson $resource }}: {{ toJson $where }},
          {{- end }}
        }[?variables.resource].orValue('the metadata of its pods')
  validations:
    - expression: size(variables.stray) == 0
      message: a quota-gatekeeper.io/ key has no effect on this object's own metadata; put it on its pod template
      messageExpression: >-
        variables.stray.join(', ') + ': no effect on the metadata of the ' + request.kind.kind +
        ' itself. Such keys belong in ' + variables.belongs + '.'
---
{{ include "gatekeeper.policyBinding" (list . "Warn" "quota-gatekeeper-workloads") }}
{{- end }}
