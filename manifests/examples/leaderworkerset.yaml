# Four gangs, each of a leader and a worker.
# By default, losing one pod recreates its group, and a waiting group may then take its quota.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: serve
spec:
  replicas: 4
  leaderWorkerTemplate:
    size: 2
    # With no leaderTemplate, the leaders are made from this one too.
    workerTemplate:
      metadata:
        annotations:
          quota-gatekeeper.io/queue: ml.serving
      spec:
        containers:
          - name: main
            image: busybox:1.37
            command: [sleep, infinity]
            resources:
              requests: {cpu: 100m, memory: 64Mi}
              limits: {nvidia.com/gpu: "1"}
