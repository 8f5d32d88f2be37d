{{- /* CEL: whether no pod can request `name`. */}}
{{- define "gatekeeper.cel.isBadName" -}}
name != 'pods' && (name.startsWith('count/') ||
name.matches(r'(^|\.)resource\.k8s\.io/') && !name.endsWith('.deviceclass.resource.k8s.io/devices') ||
!name.matches(
r'^((requests|limits)\.)?(cpu|vcore|memory|ephemeral-storage|hugepages-[0-9]+([KMGT]i|[kMGT])?|' +
r'[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$'))
{{- end }}

{{- /* CEL: whether `amount` is a quantity or a percentage. */}}
{{- define "gatekeeper.cel.isAmount" -}}
type(amount) == string
  ? size(amount) <= 64 && (
      amount.matches(r'^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$') ||
      amount.matches(r'^(100(\.0+)?|[0-9]{1,2}(\.[0-9]+)?)%$'))
  : (type(amount) == int || type(amount) == double) && double(amount) >= 0.0
{{- end }}

{{- /* CEL: the end of the message for a bad name. */}}
{{- define "gatekeeper.cel.rightNames" -}}
'"; write cpu, memory,
ephemeral-storage, pods, hugepages-2Mi, a name with a domain such as nvidia.com/gpu, a limit such as
limits.cpu, or CLASS.deviceclass.resource.k8s.io/devices'
{{- end }}

{{- /* CEL: the end of the message for a bad amount. */}}
{{- define "gatekeeper.cel.rightAmounts" -}}
': must be a quantity of 0 or more, such as
10, 0.5, 500m, 10G or 10Gi, or a percentage of at most 100%'
{{- end -}}

# The checks on amounts that the QuotaQueue definition cannot hold.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: quota-gatekeeper-queues
  labels:
    {{- include "gatekeeper.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [quota-gatekeeper.io]
        apiVersions: [v1alpha1]
        operations: [CREATE, UPDATE]
        resources: [quotaqueues]
        scope: Cluster
  matchConditions:
    # A queue stored while this policy was absent can still be labelled, and lose its finalizers.
    - name: spec-changes
      expression: oldObject == null || object.metadata.generation != oldObject.metadata.generation
  variables:
    {{- range list "max" "guaranteed" "userMax" "surge" "budget" "unlent" }}
    - name: {{ . }}
      expression: |-
        dyn(object).?spec.orValue(null) == null || dyn(object).spec.?{{ . }}.orValue(null) == null
          ? {} : dyn(object).spec.{{ . }}
    - name: {{ . }}BadNames
      expression: |-
        variables.{{ . }}.filter(name,
          {{- include "gatekeeper.cel.isBadName" . | nindent 10 }})
    - name: {{ . }}BadAmounts
      expression: |-
        variables.{{ . }}.filter(name, ![variables.{{ . }}[name]].all(amount,
          {{- include "gatekeeper.cel.isAmount" . | nindent 10 }}))
    {{- end }}
    - name: flavors
      expression: |-
        dyn(object).?spec.orValue(null) == null || dyn(object).spec.?flavors.orValue(null) == null
          ? [] : dyn(object).spec.flavors
    {{- range list "max" "guaranteed" "budget" "unlent" }}
    # Each is a list of the faults in one entry, and each fault is the entry's name and the resource.
    - name: {{ . }}BadNamesOfFlavors
      expression: |-
        variables.flavors.filter(entry, entry.?{{ . }}.orValue(null) != null).map(entry,
          entry.{{ . }}.filter(name,
            {{- include "gatekeeper.cel.isBadName" . | nindent 12 }}
          ).map(name, [string(entry.name), string(name)])).filter(faults, size(faults) > 0)
    - name: {{ . }}BadAmountsOfFlavors
      expression: |-
        variables.flavors.filter(entry, entry.?{{ . }}.orValue(null) != null).map(entry,
          entry.{{ . }}.filter(name, ![entry.{{ . }}[name]].all(amount,
            {{- include "gatekeeper.cel.isAmount" . | nindent 12 }})
          ).map(name, [string(entry.name), string(name)])).filter(faults, size(faults) > 0)
    {{- end }}
    # For each window, the window and its flavors' entries.
    - name: windows
      expression: |-
        dyn(object).?spec.orValue(null) == null || dyn(object).spec.?windows.orValue(null) == null
          ? [] : dyn(object).spec.windows.map(window, [window] + window.?flavors.orValue([]))
    {{- range list "max" "guaranteed" }}
    - name: {{ . }}BadNamesOfWindows
      expression: |-
        variables.windows.map(entries, entries.filter(entry, entry.?{{ . }}.orValue(null) != null).map(entry,
          entry.{{ . }}.filter(name,
            {{- include "gatekeeper.cel.isBadName" . | nindent 12 }}
          )).filter(names, size(names) > 0)).filter(faults, size(faults) > 0)
    - name: {{ . }}BadAmountsOfWindows
      expression: |-
        variables.windows.map(entries, entries.filter(entry, entry.?{{ . }}.orValue(null) != null).map(entry,
          entry.{{ . }}.filter(name, ![entry.{{ . }}[name]].all(amount,
            {{- include "gatekeeper.cel.isAmount" . | nindent 12 }})
          )).filter(names, size(names) > 0)).filter(faults, size(faults) > 0)
    {{- end }}
  validations:
    {{- range list "max" "guaranteed" }}
    - expression: size(variables.{{ . }}BadNamesOfWindows) == 0
      messageExpression: >-
        'spec.windows[].{{ . }}: no pod can request "' + string(variables.{{ . }}BadNamesOfWindows[0][0][0]) +
        {{- include "gatekeeper.cel.rightNames" . | nindent 8 }}
    - expression: size(variables.{{ . }}BadAmountsOfWindows) == 0
      messageExpression: >-
        'spec.windows[].{{ . }}.' + string(variables.{{ . }}BadAmountsOfWindows[0][0][0]) +
        {{- include "gatekeeper.cel.rightAmounts" . | nindent 8 }}
    {{- end }}
    - expression: |-
        variables.windows.all(entries, entries.exists(entry,
          entry.?max.orValue(null) != null || entry.?guaranteed.orValue(null) != null))
      message: "spec.windows: a window changes nothing; give it a max or a guaranteed"
    {{- range $field, $message := dict "budget" "a budget takes no percentage; write hours, such as {nvidia.com/gpu: 5000}" "unlent" "unlent takes no percentage; write an amount, such as {nvidia.com/gpu: 2}" }}
    - expression: |-
        ([variables.{{ $field }}] + variables.flavors.map(entry, entry.?{{ $field }}.orValue(null))).all(amounts,
          amounts == null || amounts.all(name, type(amounts[name]) != string || !amounts[name].endsWith('%')))
      message: {{ quote $message }}
    {{- end }}
    {{- range list "max" "guaranteed" "budget" "unlent" }}
    - expression: size(variables.{{ . }}BadNamesOfFlavors) == 0
      messageExpression: >-
        'spec.flavors[' + string(variables.{{ . }}BadNamesOfFlavors[0][0][0]) + '].{{ . }}: no pod can request "' +
        string(variables.{{ . }}BadNamesOfFlavors[0][0][1]) +
        {{- include "gatekeeper.cel.rightNames" . | nindent 8 }}
    - expression: size(variables.{{ . }}BadAmountsOfFlavors) == 0
      messageExpression: >-
        'spec.flavors[' + string(variables.{{ . }}BadAmountsOfFlavors[0][0][0]) + '].{{ . }}.' +
        string(variables.{{ . }}BadAmountsOfFlavors[0][0][1]) +
        {{- include "gatekeeper.cel.rightAmounts" . | nindent 8 }}
    {{- end }}
    {{- range list "max" "guaranteed" "userMax" "surge" "budget" "unlent" }}
    - expression: size(variables.{{ . }}BadNames) == 0
      messageExpression: >-
        'spec.{{ . }}: no pod can request "' + string(variables.{{ . }}BadNames[0]) +
        {{- include "gatekeeper.cel.rightNames" . | nindent 8 }}
    - expression: size(variables.{{ . }}BadAmounts) == 0
      messageExpression: >-
        'spec.{{ . }}.' + string(variables.{{ . }}BadAmounts[0]) +
        {{- include "gatekeeper.cel.rightAmounts" . | nindent 8 }}
    {{- end }}
---
{{ include "gatekeeper.policyBinding" (list . "Deny" "quota-gatekeeper-queues") }}
