---
# Source: quota-gatekeeper/templates/provisioning.yaml
# The right to ask for a gang's nodes. It is used only for flavors that set spec.provisioning.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: quota-gatekeeper-provisioning
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
rules:
  - {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests], verbs: [create, list, watch, delete]}
  - {apiGroups: [""], resources: [podtemplates], verbs: [create, list, watch, delete]}
---
# Source: quota-gatekeeper/templates/provisioning.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: quota-gatekeeper-provisioning
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: quota-gatekeeper-provisioning
subjects:
  - kind: ServiceAccount
    name: quota-gatekeeper
    namespace: "quota-gatekeeper"
---
# Source: quota-gatekeeper/templates/provisioning.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: quota-gatekeeper-provisioning
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [autoscaling.x-k8s.io], apiVersions: ["*"], operations: [CREATE, DELETE], resources: [provisioningrequests], scope: Namespaced}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, DELETE], resources: [podtemplates], scope: Namespaced}
  matchConditions:
    - name: is-the-controller
      expression: request.userInfo.?username.orValue('') == 'system:serviceaccount:quota-gatekeeper:quota-gatekeeper'
  validations:
    - expression: |-
        dyn(object == null ? oldObject : object).metadata.?labels[?'quota-gatekeeper.io/provisioning-request'].hasValue()
      reason: Forbidden
      message: quota-gatekeeper may only create and delete its own requests and templates
---
# Source: quota-gatekeeper/templates/provisioning.yaml
# This leaves that right only the objects that have our label.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: quota-gatekeeper-provisioning
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: quota-gatekeeper-provisioning
  validationActions: [Deny]
