# The head, with its autoscaler's sidecar, and minReplicas workers start together.
# The history collector and a RayJob's SidecarMode submitter are not counted until their pod exists.
# In a namespace with a default queue, a RayJob's submitter pod needs quota of its own, which a queue full of clusters
# never gives: name another queue in submitterPodTemplate. Set shutdownAfterJobFinishes, or the cluster keeps its quota.
# Only a RayJob that sets it can wait suspended. Its deadlines otherwise run while its cluster is gated.
# Version 2 of Ray's autoscaler gives up on a worker after RAY_AUTOSCALER_RECONCILE_ALLOCATE_STATUS_TIMEOUT_S.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: tune
spec:
  rayVersion: 2.52.0
  enableInTreeAutoscaling: true
  headGroupSpec:
    rayStartParams: {}
    template:
      metadata:
        annotations:
          quota-gatekeeper.io/queue: ml.training
      spec:
        containers:
          - name: head
            image: rayproject/ray:2.52.0
            resources:
              limits: {cpu: "1", memory: 4Gi}
  workerGroupSpecs:
    - groupName: workers
      replicas: 2
      minReplicas: 2
      maxReplicas: 50
      rayStartParams: {}
      template:
        metadata:
          annotations:
            quota-gatekeeper.io/queue: ml.training
        spec:
          containers:
            - name: worker
              image: rayproject/ray:2.52.0
              resources:
                limits: {cpu: "2", memory: 4Gi}
