# The queue training again, with the L4s as its first choice.
apiVersion: quota-gatekeeper.io/v1alpha1
kind: QuotaQueue
metadata: {name: training}
spec:
  gangTimeout: 5s
  flavors:
    - {name: l4}
    - {name: h100, guaranteed: {nvidia.com/gpu: 50%}}
