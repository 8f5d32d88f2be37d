# One replica on four H100s.
apiVersion: apps/v1
kind: Deployment
metadata: {name: chat, namespace: serving}
spec:
  replicas: 1
  selector:
    matchLabels: {app: chat}
  template:
    metadata:
      labels: {app: chat}
    spec:
      nodeSelector: {karpenter.sh/nodepool: h100}
      containers:
        - name: main
          image: busybox
          command: [sleep, infinity]
          resources:
            limits: {nvidia.com/gpu: 4}
