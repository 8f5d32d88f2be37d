# Four GPUs through DRA, for three pods that claim two each. Two pods run, and the third waits.
apiVersion: quota-gatekeeper.io/v1alpha1
kind: QuotaQueue
metadata:
  name: research
spec:
  max:
    gpu.nvidia.com.deviceclass.resource.k8s.io/devices: 4
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: two-gpus
spec:
  spec:
    devices:
      requests:
        - name: gpus
          exactly: {deviceClassName: gpu.nvidia.com, count: 2}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep
spec:
  completions: 3
  parallelism: 3
  template:
    metadata:
      annotations:
        quota-gatekeeper.io/queue: research
    spec:
      restartPolicy: Never
      resourceClaims:
        - {name: gpus, resourceClaimTemplateName: two-gpus}
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "60"]
          resources:
            claims: [{name: gpus}]
