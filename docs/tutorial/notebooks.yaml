# Three notebooks of one user, with one L4 each.
apiVersion: v1
kind: Pod
metadata: {name: notebook-1, namespace: research}
spec:
  nodeSelector: {karpenter.sh/nodepool: l4}
  containers:
    - name: main
      image: busybox
      command: [sleep, infinity]
      resources:
        limits: {nvidia.com/gpu: 1}
---
apiVersion: v1
kind: Pod
metadata: {name: notebook-2, namespace: research}
spec:
  nodeSelector: {karpenter.sh/nodepool: l4}
  containers:
    - name: main
      image: busybox
      command: [sleep, infinity]
      resources:
        limits: {nvidia.com/gpu: 1}
---
apiVersion: v1
kind: Pod
metadata: {name: notebook-3, namespace: research}
spec:
  nodeSelector: {karpenter.sh/nodepool: l4}
  containers:
    - name: main
      image: busybox
      command: [sleep, infinity]
      resources:
        limits: {nvidia.com/gpu: 1}
