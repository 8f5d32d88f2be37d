# Quota for each GPU model. A pod that requests no GPU has no flavor here, and is left as it is.
# The labels are Karpenter's on AWS. For another autoscaler, use its lines in their place. On EKS managed node
# groups you set the label's value, and tag the group with it so that cluster-autoscaler can grow it from 0.
# AKS has no label for the model, so name the node pool.
apiVersion: quota-gatekeeper.io/v1alpha1
kind: QuotaFlavor
metadata:
  name: l4
spec:
  nodes:
    matchLabels:
      karpenter.k8s.aws/instance-gpu-name: l4
      # k8s.amazonaws.com/accelerator: nvidia-l4           # EKS managed node groups
      # cloud.google.com/gke-accelerator: nvidia-l4        # GKE
      # kubernetes.azure.com/agentpool: smallgpu           # AKS
  resources: [nvidia.com/gpu]
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists}
    # - {key: sku, value: gpu}                             # AKS, if the pool has that taint
---
apiVersion: quota-gatekeeper.io/v1alpha1
kind: QuotaFlavor
metadata:
  name: h100
spec:
  nodes:
    matchLabels:
      karpenter.k8s.aws/instance-gpu-name: h100
      # k8s.amazonaws.com/accelerator: nvidia-h100         # EKS managed node groups
      # cloud.google.com/gke-accelerator: nvidia-h100-80gb # GKE
      # kubernetes.azure.com/agentpool: h100               # AKS
  resources: [nvidia.com/gpu]
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists}
    # - {key: sku, value: gpu}                             # AKS, if the pool has that taint
---
apiVersion: quota-gatekeeper.io/v1alpha1
kind: QuotaQueue
metadata:
  name: gpus
spec:
  flavors:
    - {name: l4, max: {nvidia.com/gpu: 32}}
    - {name: h100, max: {nvidia.com/gpu: 16}}
---
# Never has an H100 bought for it.
apiVersion: quota-gatekeeper.io/v1alpha1
kind: QuotaQueue
metadata:
  name: gpus.notebooks
spec:
  flavors:
    - {name: l4, max: {nvidia.com/gpu: 25%}}
---
apiVersion: quota-gatekeeper.io/v1alpha1
kind: QuotaQueue
metadata:
  name: gpus.training
spec:
  flavors:
    - {name: h100, guaranteed: {nvidia.com/gpu: 8}}
    - {name: l4}
