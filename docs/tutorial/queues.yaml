apiVersion: quota-gatekeeper.io/v1alpha1
kind: QuotaFlavor
metadata: {name: l4}
spec:
  nodes: {matchLabels: {karpenter.sh/nodepool: l4}}
  resources: [nvidia.com/gpu]
---
apiVersion: quota-gatekeeper.io/v1alpha1
kind: QuotaFlavor
metadata: {name: h100}
spec:
  nodes: {matchLabels: {karpenter.sh/nodepool: h100}}
  resources: [nvidia.com/gpu]
---
apiVersion: quota-gatekeeper.io/v1alpha1
kind: QuotaQueue
metadata: {name: root}
spec:
  mode: Observe
  flavors:
    - {name: l4, capacityFrom: {nodePools: [l4]}}
    - {name: h100, capacityFrom: {nodePools: [h100]}}
---
apiVersion: quota-gatekeeper.io/v1alpha1
kind: QuotaQueue
metadata: {name: serving}
spec:
  flavors:
    - {name: l4, guaranteed: {nvidia.com/gpu: 50%}}
    - {name: h100, guaranteed: {nvidia.com/gpu: 50%}}
---
apiVersion: quota-gatekeeper.io/v1alpha1
kind: QuotaQueue
metadata: {name: training}
spec:
  flavors:
    - {name: h100, guaranteed: {nvidia.com/gpu: 50%}}
---
apiVersion: quota-gatekeeper.io/v1alpha1
kind: QuotaQueue
metadata: {name: research}
spec:
  flavors:
    - {name: l4, max: {nvidia.com/gpu: 50%}}
  userMax: {nvidia.com/gpu: 2}
