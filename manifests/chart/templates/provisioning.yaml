{{- $served := .Capabilities.APIVersions.Has "autoscaling.x-k8s.io/v1/ProvisioningRequest" }}
{{- if and (or (.Values.provisioning).enabled $served) (not .Values.yunikorn.namespace) }}
# The right to ask for a gang's nodes. It is used only for flavors that set spec.provisioning.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: quota-gatekeeper-provisioning
  labels:
    {{- include "gatekeeper.labels" . | nindent 4 }}
rules:
  - {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests], verbs: [create, list, watch, delete]}
  - {apiGroups: [""], resources: [podtemplates], verbs: [create, list, watch, delete]}
---
{{ include "gatekeeper.binding" (list . "ClusterRole" "quota-gatekeeper-provisioning" "") }}
---
# This leaves that right only the objects that have our label.
{{ include "gatekeeper.denyingPolicy" (list . "quota-gatekeeper-provisioning") }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [autoscaling.x-k8s.io], apiVersions: ["*"], operations: [CREATE, DELETE], resources: [provisioningrequests], scope: Namespaced}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, DELETE], resources: [podtemplates], scope: Namespaced}
  matchConditions:
    {{- include "gatekeeper.isTheController" . | nindent 4 }}
  validations:
    - expression: |-
        dyn(object == null ? oldObject : object).metadata.?labels[?'quota-gatekeeper.io/provisioning-request'].hasValue()
      reason: Forbidden
      message: quota-gatekeeper may only create and delete its own requests and templates
{{- end }}
