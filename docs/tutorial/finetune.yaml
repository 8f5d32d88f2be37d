# A gang of two pods with four GPUs each. Its queue picks the pool.
apiVersion: batch/v1
kind: Job
metadata: {name: finetune, namespace: training}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    metadata:
      annotations: {quota-gatekeeper.io/gang: auto}
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, infinity]
          resources:
            limits: {nvidia.com/gpu: 4}
