apiVersion: v2
name: quota-gatekeeper
description: Queue quotas for Kubernetes that never make an autoscaler buy a node
type: application
version: 0.2.0
appVersion: 0.2.0
# The "-0" admits the suffixed versions that managed clusters report, such as v1.30.4-eks-a737599.
kubeVersion: ">=1.30.0-0"
