---
# Source: quota-gatekeeper/templates/eviction.yaml
# The right to evict. It is used only on the pods of queues that set spec.eviction.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: quota-gatekeeper-eviction
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
rules:
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # To evict none of a request's victims, if a budget would stop us halfway.
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
---
# Source: quota-gatekeeper/templates/eviction.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: quota-gatekeeper-eviction
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: quota-gatekeeper-eviction
subjects:
  - kind: ServiceAccount
    name: quota-gatekeeper
    namespace: "quota-gatekeeper"
