# The scheduler and two workers start together.
# A DaskJob's runner and further DaskWorkerGroups are not counted, and wait singly.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: frames
  # The operator copies these to every pod.
  annotations:
    quota-gatekeeper.io/queue: analytics
spec:
  scheduler:
    spec:
      containers:
        - name: scheduler
          image: daskdev/dask
          args: [dask, scheduler]
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          resources:
            requests: {cpu: "1", memory: 2Gi}
    service:
      type: ClusterIP
      selector: {dask.org/cluster-name: frames, dask.org/component: scheduler}
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
        - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
  worker:
    replicas: 2
    spec:
      containers:
        - name: worker
          image: daskdev/dask
          args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "2", --memory-limit, 4GiB]
          resources:
            requests: {cpu: "2", memory: 4Gi}
