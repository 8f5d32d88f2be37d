# A gang of four pods with one GPU each. Its queue picks the pool.
apiVersion: batch/v1
kind: Job
metadata: {name: evaluate, namespace: training}
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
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
            limits: {nvidia.com/gpu: 1}
