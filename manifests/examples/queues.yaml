# A first tree, which the other examples use. A queue's name is its path, and only leaves take pods.
#
#   ml               40 CPUs
#     ml.training    up to 30 of them
#     ml.serving     up to all, and first in line until it has 10
#   analytics        20 CPUs
apiVersion: quota-gatekeeper.io/v1alpha1
kind: QuotaQueue
metadata:
  name: ml
spec:
  max: {cpu: 40, memory: 160Gi, nvidia.com/gpu: 8}
---
apiVersion: quota-gatekeeper.io/v1alpha1
kind: QuotaQueue
metadata:
  name: ml.training
spec:
  max: {cpu: 75%, memory: 75%}
---
apiVersion: quota-gatekeeper.io/v1alpha1
kind: QuotaQueue
metadata:
  name: ml.serving
spec:
  guaranteed: {cpu: 25%, memory: 25%}
---
apiVersion: quota-gatekeeper.io/v1alpha1
kind: QuotaQueue
metadata:
  name: analytics
spec:
  max: {cpu: 20, memory: 80Gi}
