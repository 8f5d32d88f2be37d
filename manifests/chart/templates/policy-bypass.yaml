{{- /* The ways in which a pod could run without passing the gate, or without being charged. */ -}}
{{- /* CEL: whether a pod says that it is a YuniKorn placeholder. Takes "object" or "oldObject". */ -}}
{{- define "gatekeeper.cel.isPlaceholder" -}}
({{ . }}.spec.?schedulerName.orValue('') == 'yunikorn' &&
  ({{ . }}.metadata.?labels.?placeholder.orValue('') == 'true' ||
    ['internal.yunikorn.apache.org/placeholder', 'yunikorn.apache.org/placeholder']
      .exists(key, {{ . }}.metadata.?annotations[?key].orValue('') == 'true')))
{{- end -}}
# A placeholder is paid for by its gang's reservation, and anyone can write what marks one.
{{ include "gatekeeper.denyingPolicy" (list . "quota-gatekeeper-placeholders") }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods], scope: Namespaced}
  matchConditions:
    - name: makes-a-placeholder-or-changes-what-one-runs
      expression: |-
        {{- include "gatekeeper.cel.isPlaceholder" "object" | nindent 8 }} &&
        (oldObject == null || object.spec.containers != oldObject.spec.containers ||
          {{- printf "!%s" (include "gatekeeper.cel.isPlaceholder" "oldObject") | nindent 10 }})
  validations:
    # YuniKorn's account has any name in any namespace, but is known by a right that only a scheduler has. A workload's
    # controller may have every right, and copies what a tenant wrote.
    - expression: >-
        !object.metadata.?ownerReferences.orValue([]).exists(o, o.?controller.orValue(false)) &&
        authorizer.group('').resource('pods').subresource('binding').check('create').allowed()
      reason: Forbidden
      message: >-
        only YuniKorn may make or change one of its placeholder pods; remove the label placeholder and any
        yunikorn.apache.org/placeholder annotation
---
# Whoever may create or edit a namespace could otherwise pass any max. Anyone who may edit it can end the bypass.
{{ include "gatekeeper.denyingPolicy" (list . "quota-gatekeeper-bypass") }}
  matchConstraints:
    objectSelector:
      matchLabels: {quota-gatekeeper.io/bypass: "true"}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        # Both subresources can change labels too.
        resources: [namespaces, namespaces/status, namespaces/finalize]
        scope: "*"
  matchConditions:
    - name: begins-a-bypass
      expression: |-
        {{ include "gatekeeper.cel.isBypassed" "object" }} &&
        !(oldObject != null && {{ include "gatekeeper.cel.isBypassed" "oldObject" }})
  validations:
    - expression: {{ include "gatekeeper.cel.mayRelease" . }}
      reason: Forbidden
      message: >-
        the label quota-gatekeeper.io/bypass lets a namespace's pods skip their queues, so setting it takes the verb
        release on quotaqueues
{{- if not .Values.yunikorn.namespace }}
---
# What adds the gate has taken nodeName off every pod of a queue where that can be done, except in a bypassed namespace.
{{ include "gatekeeper.denyingPolicy" (list . "quota-gatekeeper-node-names") }}
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - {{ include "gatekeeper.notExempt" . }}
    resourceRules:
      {{- include "gatekeeper.rules.pods" . | nindent 6 }}
  matchConditions:
    - name: has-a-node
      expression: object.spec.?nodeName.orValue('') != ''
    - name: not-a-kubelets-mirror-pod
      expression: |-
        !({{ include "gatekeeper.cel.isMirror" . }} &&
          'system:nodes' in request.userInfo.?groups.orValue([]))
    - name: not-from-the-daemonset-controller
      expression: |-
        !({{ include "gatekeeper.cel.fromDaemonSetUser" . }} &&
          {{ include "gatekeeper.cel.ownedByDaemonSet" "object" }})
  validations:
    - expression: |-
        !({{ include "gatekeeper.cel.hasDefaultQueue" . }} ||
          {{- include "gatekeeper.cel.namesQueue" "object" | nindent 10 }}) ||
        {{ include "gatekeeper.cel.isBypassed" "namespaceObject" }} &&
          !{{ include "gatekeeper.cel.isMirror" . }} ||
        {{ include "gatekeeper.cel.mayRelease" . }}
      reason: Forbidden
      message: >-
        a pod with nodeName would skip its queue, and this one's could not be turned into a node affinity; remove
        nodeName and any kubernetes.io/config.mirror annotation, or ask someone with the verb release on quotaqueues
---
# A DaemonSet's pods are never gated.
{{ include "gatekeeper.denyingPolicy" (list . "quota-gatekeeper-daemonsets") }}
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - {{ include "gatekeeper.notExempt" . }}
    resourceRules:
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [daemonsets], scope: Namespaced}
  matchConditions:
    - name: is-new-or-has-a-new-template
      expression: oldObject == null || object.spec.template != oldObject.spec.template
  validations:
    - expression: |-
        !({{ include "gatekeeper.cel.hasDefaultQueue" . }} ||
          {{- include "gatekeeper.cel.namesQueue" "object.spec.template" | nindent 10 }}) ||
        {{ include "gatekeeper.cel.mayRelease" . }}
      reason: Forbidden
      message: >-
        a DaemonSet's pods would skip their queue, so in a namespace with a default queue, or with a template that names
        a queue, creating one or changing its template takes the verb release on quotaqueues; use a Deployment instead
---
# A DaemonSet's pods are not charged to their namespace's default queue, and anyone can write an owner. A pod that loses
# a label may leave its DaemonSet, which then makes one more.
{{ include "gatekeeper.denyingPolicy" (list . "quota-gatekeeper-owners") }}
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - {{ include "gatekeeper.notExempt" . }}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods], scope: Namespaced}
  matchConditions:
    - name: is-a-daemonsets
      expression: |-
        {{ include "gatekeeper.cel.ownedByDaemonSet" "object" }} ||
        oldObject != null &&
          {{ include "gatekeeper.cel.ownedByDaemonSet" "oldObject" }}
    - name: not-the-daemonset-controller
      expression: |-
        !({{ include "gatekeeper.cel.fromDaemonSetUser" . }})
  variables:
    - name: wasOwned
      expression: |-
        oldObject != null &&
        {{ include "gatekeeper.cel.ownedByDaemonSet" "oldObject" }}
  validations:
    - expression: |-
        variables.wasOwned || !{{ include "gatekeeper.cel.hasDefaultQueue" . }} ||
        {{ include "gatekeeper.cel.mayRelease" . }}
      reason: Forbidden
      message: >-
        in a namespace with a default queue, only the DaemonSet controller may make a DaemonSet the
        controller of a pod; remove that entry from metadata.ownerReferences
    - expression: |-
        !variables.wasOwned ||
        !({{ include "gatekeeper.cel.hasDefaultQueue" . }} ||
          {{- include "gatekeeper.cel.namesQueue" "object" | nindent 10 }}) ||
        oldObject.metadata.?labels.orValue({}).all(key, object.metadata.?labels[?key] == oldObject.metadata.labels[?key]) ||
        {{ include "gatekeeper.cel.mayRelease" . }}
      reason: Forbidden
      message: >-
        a DaemonSet would replace this pod with one more that skips its queue, so changing or removing the pod's labels
        takes the verb release on quotaqueues
{{- end }}
