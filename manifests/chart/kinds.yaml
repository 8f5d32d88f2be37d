# Do not edit: `make manifests` writes this from gatekeeper/sources/table.yaml.
kinds:
- group: jobset.x-k8s.io
  kind: JobSet
  plural: jobsets
  version: v1alpha2
  belongs: spec.replicatedJobs[].template.spec.template.metadata
  read: true
  suspend:
    field: spec.suspend
- group: leaderworkerset.x-k8s.io
  kind: LeaderWorkerSet
  plural: leaderworkersets
  version: v1
  belongs: the metadata of each template in spec.leaderWorkerTemplate
  read: true
- group: kubeflow.org
  kind: PyTorchJob
  plural: pytorchjobs
  belongs: spec.pytorchReplicaSpecs.*.template.metadata
  read: true
  suspend:
    field: spec.runPolicy.suspend
- group: kubeflow.org
  kind: TFJob
  plural: tfjobs
  belongs: spec.tfReplicaSpecs.*.template.metadata
  read: true
  suspend:
    field: spec.runPolicy.suspend
- group: kubeflow.org
  kind: MPIJob
  plural: mpijobs
  version: v2beta1
  belongs: spec.mpiReplicaSpecs.*.template.metadata
  read: true
  suspend:
    field: spec.runPolicy.suspend
- group: ray.io
  kind: RayCluster
  plural: rayclusters
  belongs: spec.headGroupSpec.template.metadata and spec.workerGroupSpecs[].template.metadata
  read: true
- group: sparkoperator.k8s.io
  kind: SparkApplication
  plural: sparkapplications
  version: v1beta2
  belongs: spec.driver.annotations and spec.executor.annotations
  copies:
  - labels
  read: true
- group: kubernetes.dask.org
  kind: DaskCluster
  plural: daskclusters
  copies:
  - labels
  - annotations
  read: true
- group: scheduling.k8s.io
  kind: PodGroup
  plural: podgroups
  read: true
- group: scheduling.volcano.sh
  kind: PodGroup
  plural: podgroups
  read: true
- group: scheduling.x-k8s.io
  kind: PodGroup
  plural: podgroups
  read: true
- group: batch
  kind: Job
  plural: jobs
  belongs: spec.template.metadata, which gets a Job's own only at creation, and only if it has none for that setting
  read: true
  suspend:
    field: spec.suspend
- group: apps
  kind: StatefulSet
  plural: statefulsets
  belongs: spec.template.metadata
  read: true
- group: ''
  kind: ReplicationController
  plural: replicationcontrollers
  belongs: spec.template.metadata
  read: false
- group: apps
  kind: Deployment
  plural: deployments
  version: v1
  belongs: spec.template.metadata
  read: false
- group: argoproj.io
  kind: Rollout
  plural: rollouts
  version: v1alpha1
  belongs: spec.template.metadata
  read: false
- group: apps
  kind: ReplicaSet
  plural: replicasets
  belongs: spec.template.metadata
  read: false
- group: apps
  kind: DaemonSet
  plural: daemonsets
  belongs: spec.template.metadata
  read: false
- group: batch
  kind: CronJob
  plural: cronjobs
  belongs: spec.jobTemplate.spec.template.metadata
  read: false
- group: ray.io
  kind: RayJob
  plural: rayjobs
  belongs: the metadata of each template in spec.rayClusterSpec
  read: true
  suspend:
    field: spec.suspend
- group: ray.io
  kind: RayService
  plural: rayservices
  belongs: the metadata of each template in spec.rayClusterConfig
  read: false
- group: trainer.kubeflow.org
  kind: TrainJob
  plural: trainjobs
  belongs: spec.runtimePatches[].trainingRuntimeSpec.template.spec.replicatedJobs[].template.spec.template.metadata
  read: true
  suspend:
    field: spec.suspend
