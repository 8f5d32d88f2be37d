# Five pods of three Jobs start together.
# Ordered start-up and exclusive-topology need nothing more: the first pod reserves for the rest.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: pretrain
spec:
  replicatedJobs:
    - name: coordinator
      replicas: 1
      template:
        spec:
          completions: 1
          parallelism: 1
          template:
            metadata:
              annotations:
                quota-gatekeeper.io/queue: ml.training
            spec:
              restartPolicy: Never
              containers:
                - name: main
                  image: busybox:1.37
                  command: [sleep, "60"]
                  resources:
                    requests: {cpu: 100m, memory: 64Mi}
    - name: workers
      replicas: 2
      template:
        spec:
          completions: 2
          parallelism: 2
          template:
            metadata:
              annotations:
                quota-gatekeeper.io/queue: ml.training
            spec:
              restartPolicy: Never
              containers:
                - name: main
                  image: busybox:1.37
                  command: [sleep, "60"]
                  resources:
                    requests: {cpu: 200m, memory: 128Mi}
