# What runs before there is any queue.
apiVersion: v1
kind: Namespace
metadata: {name: serving}
---
apiVersion: v1
kind: Namespace
metadata: {name: training}
---
apiVersion: v1
kind: Namespace
metadata: {name: research}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: embed, namespace: serving}
spec:
  replicas: 4
  selector:
    matchLabels: {app: embed}
  template:
    metadata:
      labels: {app: embed}
    spec:
      nodeSelector: {karpenter.sh/nodepool: l4}
      containers:
        - name: main
          image: busybox
          command: [sleep, infinity]
          resources:
            limits: {nvidia.com/gpu: 1}
---
apiVersion: batch/v1
kind: Job
metadata: {name: pretrain, namespace: training}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    metadata:
      annotations: {quota-gatekeeper.io/gang: auto}
    spec:
      nodeSelector: {karpenter.sh/nodepool: h100}
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, infinity]
          resources:
            limits: {nvidia.com/gpu: 4}
