# Every kind of workload that we know. `make manifests` writes what the chart needs of them to its kinds.yaml.
# The first row that knows a pod has it, so a kind comes before the kinds that it is built from. A user's rows have the
# same form and come first.
#
# group, kind, plural   The API version is found by discovery.
# version     For a built-in row whose pods are controlled by another object: where to read its UID, for an event.
# belongs     Where our keys take effect, for the warning about a key on the object's own metadata.
# gang        false if its pods need not run together, so that only `quota-gatekeeper.io/gang: auto` makes them a gang.
# copies      Which of the object's own labels and annotations the operator puts on its pods.
# pods        How a pod names its object.
#   labels      The row is only for pods that have all of these.
#   name, uid   Places that hold the object's.
#   part        Places that tell the object's gangs apart, if it has several of the same shape.
#   role        Places that hold the pod's role. The default, `pod`, also takes in the roles that are not listed.
#   slice       Places that name the pod's slice: pods of one role that need each other. A slice beyond the minimum is a
#               gang of its own. The oldest slices are the minimum, and the number in sliceIndex breaks a tie.
#   outsiders   Sets of labels. A pod that has all of one set is no member.
# roles       In order of importance.
#   name        Or nameFrom, an expression. The default is `pod`.
#   each        A list or a map with a role in each entry, which the other fields know as `item` and `key`.
#   when        The role exists only if this holds.
#   count       How many pods the operator wants.
#   minimum     The lower bound of an elastic role.
#   slice       How many pods a slice has.
#   template    Its pod template. With neither this nor containers, the role has no size until it has a pod.
#   labels      A map of labels that the operator adds to the template's.
#   containers  What the operator adds: when, init, and resources, else maps of requests and limits.
#   dependsOn   A list of {name, status}. A role that awaits another's Complete is in a gang apart from it.
#   later       Whether the pods are made only once others run. For `simulate`, and for a suspended Job's size.
# atMost      A cap on the sum of the minimums. The last roles give way first.
# floor       A map of resources that the gang needs at least.
# suspend     Set if we may suspend the kind's objects.
#   field       The flag: a field of spec, or a field of such a field.
#   deadline    The seconds after which the object fails, unless it is suspended.
#   unless      The object is never suspended if this holds.
#   spares      A pod that has all of these labels can be lost without harm to the object.
# serving     Set if the kind replaces its pods revision by revision. Its pods are one application, keep their places and
#             may use `surge`. Such a row needs no pods or roles.
#   owner       The kind that controls the pods and is named NAME-REVISION. Without it, the object itself controls them.
#   revision    The label that holds a pod's revision. Or `has`, a label that only this kind's pods have: the revision is
#               then the last part of the owner's name.
# runsAs      For a built-in row with no roles: the kind of object that it makes to run its pods, and where it has that
#             object's spec, if it makes none while it is suspended.
# parts, suspended   How many parts there are, and whether no pods are made. For `simulate`.
#
# A place is {label: KEY}, {annotation: KEY}, {owner: true} or {value: NAME}, or a list of them to try in turn. It may
# have `values`, which renames what it lists and skips the rest, and `ignore`, a pattern with * and ? to skip.
# For a name there are also {schedulingGroup: true}, the pod's field, and {scheduler: NAME}, the PodGroup that Volcano
# makes for the owner of that scheduler's pods. With `ifSeveral: true`, an object whose minimum is at most one pod
# leaves the pod to the later rows.
#
# An expression has paths that begin with spec, name, item or key (spec.a.b, spec.a["b.c"]), numbers, "text", null,
# + - * /, == != < <= > >=, and, or, not, `A if CONDITION else B`, and these functions:
#   first(a, ...)   the first that is present          min(a, ...), max(a, ...)   of those that are present
#   ceil(a)         rounded up                         sum(map)                   of its counts
#   lower(text)     in lower case                      join(text, ...)            one after another
#   bytes(size)     for the JVM's sizes: 512m is 512Mi
#   spark(spec, role)   the pod template that Spark builds
#   ray(spec)           the spec of a RayJob's cluster

#: Every replicated job. A TrainJob runs as a JobSet.
- group: jobset.x-k8s.io
  kind: JobSet
  plural: jobsets
  version: v1alpha2
  belongs: spec.replicatedJobs[].template.spec.template.metadata
  suspend:
    field: spec.suspend
    unless: spec.managedBy and spec.managedBy != "jobset.sigs.k8s.io/jobset-controller"
  pods:
    name: {label: jobset.sigs.k8s.io/jobset-name}
    uid: {label: jobset.sigs.k8s.io/jobset-uid}
    role: {label: jobset.sigs.k8s.io/replicatedjob-name}
  suspended: spec.suspend
  roles:
    - each: spec.replicatedJobs
      nameFrom: item.name
      count: first(item.replicas, 1) * min(first(item.template.spec.parallelism, 1), item.template.spec.completions)
      template: item.template.spec.template
      dependsOn: item.dependsOn
      later: item.dependsOn or (spec.startupPolicy.startupPolicyOrder == "InOrder" and key > 0)

#: `size`, for each group.
- group: leaderworkerset.x-k8s.io
  kind: LeaderWorkerSet
  plural: leaderworkersets
  version: v1
  belongs: the metadata of each template in spec.leaderWorkerTemplate
  pods:
    name: {label: leaderworkerset.sigs.k8s.io/name}
    part: {label: leaderworkerset.sigs.k8s.io/group-index}
    role:
      - {label: leaderworkerset.sigs.k8s.io/worker-index, values: {"0": leader}}
      - {value: worker}
  parts: spec.replicas
  roles:
    - name: leader
      count: 1
      template: first(spec.leaderWorkerTemplate.leaderTemplate, spec.leaderWorkerTemplate.workerTemplate)
    - name: worker
      count: first(spec.leaderWorkerTemplate.size, 1) - 1
      template: spec.leaderWorkerTemplate.workerTemplate
      later: spec.startupPolicy == "LeaderReady"

#: Every role, up to `minAvailable`. Elastic workers count as `minReplicas`.
- group: kubeflow.org
  kind: PyTorchJob
  plural: pytorchjobs
  belongs: spec.pytorchReplicaSpecs.*.template.metadata
  suspend:
    field: spec.runPolicy.suspend
    deadline: spec.runPolicy.activeDeadlineSeconds
    unless: spec.runPolicy.managedBy and spec.runPolicy.managedBy != "kubeflow.org/training-operator"
  pods:
    labels: {training.kubeflow.org/operator-name: pytorchjob-controller}
    name: {label: training.kubeflow.org/job-name}
    role: {label: training.kubeflow.org/replica-type}
  suspended: spec.runPolicy.suspend
  atMost: spec.runPolicy.schedulingPolicy.minAvailable
  roles:
    # The operator takes a role's key in any case.
    - each: spec.pytorchReplicaSpecs
      when: lower(key) != "worker"
      nameFrom: lower(key)
      count: first(item.replicas, 1)
      template: item.template
    - each: spec.pytorchReplicaSpecs
      when: lower(key) == "worker"
      nameFrom: lower(key)
      count: first(item.replicas, 1)
      minimum: first(spec.elasticPolicy.minReplicas, spec.elasticPolicy.maxReplicas)
      template: item.template
      containers:
        - when: spec.pytorchReplicaSpecs.Master or spec.pytorchReplicaSpecs.master
          init: true
          requests: {cpu: 50m, memory: 10Mi}
          limits: {cpu: 100m, memory: 20Mi}

#: Every role, up to `minAvailable`.
- group: kubeflow.org
  kind: TFJob
  plural: tfjobs
  belongs: spec.tfReplicaSpecs.*.template.metadata
  suspend:
    field: spec.runPolicy.suspend
    deadline: spec.runPolicy.activeDeadlineSeconds
    unless: spec.runPolicy.managedBy and spec.runPolicy.managedBy != "kubeflow.org/training-operator"
  pods:
    labels: {training.kubeflow.org/operator-name: tfjob-controller}
    name: {label: training.kubeflow.org/job-name}
    role: {label: training.kubeflow.org/replica-type}
  suspended: spec.runPolicy.suspend
  atMost: spec.runPolicy.schedulingPolicy.minAvailable
  roles:
    # By their keys: Chief, Master, PS, Worker. Training needs no evaluator, so that gives way first.
    - each: spec.tfReplicaSpecs
      when: lower(key) != "evaluator"
      nameFrom: lower(key)
      count: first(item.replicas, 1)
      template: item.template
    - each: spec.tfReplicaSpecs
      when: lower(key) == "evaluator"
      nameFrom: lower(key)
      count: first(item.replicas, 1)
      template: item.template

#: Every role, up to `minAvailable`.
- group: kubeflow.org
  kind: MPIJob
  plural: mpijobs
  version: v2beta1
  belongs: spec.mpiReplicaSpecs.*.template.metadata
  suspend:
    field: spec.runPolicy.suspend
    deadline: spec.runPolicy.activeDeadlineSeconds
    unless: spec.runPolicy.managedBy and spec.runPolicy.managedBy != "kubeflow.org/mpi-operator"
  pods:
    labels: {training.kubeflow.org/operator-name: mpi-operator}
    name: {label: training.kubeflow.org/job-name}
    role: {label: training.kubeflow.org/job-role}
  suspended: spec.runPolicy.suspend
  atMost: spec.runPolicy.schedulingPolicy.minAvailable
  roles:
    - name: launcher
      count: 1
      template: spec.mpiReplicaSpecs.Launcher.template
      later: spec.launcherCreationPolicy == "WaitForWorkersReady"
    - name: worker
      count: first(spec.mpiReplicaSpecs.Worker.replicas, 0)
      template: spec.mpiReplicaSpecs.Worker.template

#: The head and `replicas`, or with autoscaling `minReplicas`. Each further replica of several hosts is a gang of its own.
#: A RayJob and a RayService run as a RayCluster.
- group: ray.io
  kind: RayCluster
  plural: rayclusters
  belongs: spec.headGroupSpec.template.metadata and spec.workerGroupSpecs[].template.metadata
  pods:
    name: {label: ray.io/cluster}
    role: {label: ray.io/group}
    slice: {label: ray.io/worker-group-replica-name}
    sliceIndex: {label: ray.io/worker-group-replica-index}
    outsiders:
      - {ray.io/node-type: redis-cleanup}
      # A RayJob's submitter.
      - {ray.io/originated-from-crd: RayJob}
  suspended: spec.suspend
  roles:
    - name: headgroup
      count: 1
      template: spec.headGroupSpec.template
      labels: spec.headGroupSpec.labels
      containers:
        - when: spec.enableInTreeAutoscaling
          resources: spec.autoscalerOptions.resources
          limits: {cpu: 500m, memory: 512Mi}
        - &collector
          when: spec.historyServerOptions.collectorOptions
          resources: spec.historyServerOptions.collectorOptions.resources
          requests: {cpu: 50m, memory: 64Mi}
          limits: {cpu: 200m, memory: 256Mi}
    - each: spec.workerGroupSpecs
      when: not item.suspend
      nameFrom: item.groupName
      count: first(item.numOfHosts, 1) * max(min(first(item.replicas, 0), item.maxReplicas), item.minReplicas)
      minimum: first(item.numOfHosts, 1) * first(item.minReplicas, 0) if spec.enableInTreeAutoscaling else null
      slice: item.numOfHosts
      template: item.template
      labels: item.labels
      containers:
        - *collector
        - init: true
          limits: {cpu: 200m, memory: 256Mi}

#: The driver and `instances`, or with dynamic allocation `minExecutors`.
- group: sparkoperator.k8s.io
  kind: SparkApplication
  plural: sparkapplications
  version: v1beta2
  belongs: spec.driver.annotations and spec.executor.annotations
  copies: [labels]
  pods:
    name: {label: sparkoperator.k8s.io/app-name}
    role: {label: spark-role}
  suspended: spec.suspend
  roles:
    - name: driver
      count: 1
      template: spark(spec, "driver")
    - name: executor
      when: not (spec.dynamicAllocation.enabled or lower(spec.sparkConf["spark.dynamicAllocation.enabled"]) == "true")
      count: first(spec.executor.instances, spec.sparkConf["spark.executor.instances"], 1)
      template: spark(spec, "executor")
      later: true
    - name: executor
      when: spec.dynamicAllocation.enabled or lower(spec.sparkConf["spark.dynamicAllocation.enabled"]) == "true"
      count: >-
        max(first(spec.dynamicAllocation.minExecutors, spec.sparkConf["spark.dynamicAllocation.minExecutors"], 0),
        first(spec.dynamicAllocation.initialExecutors, spec.sparkConf["spark.dynamicAllocation.initialExecutors"]),
        first(spec.executor.instances, spec.sparkConf["spark.executor.instances"]))
      minimum: first(spec.dynamicAllocation.minExecutors, spec.sparkConf["spark.dynamicAllocation.minExecutors"], 0)
      template: spark(spec, "executor")
      later: true

#: The scheduler and `replicas`. A DaskJob runs as a DaskCluster.
- group: kubernetes.dask.org
  kind: DaskCluster
  plural: daskclusters
  copies: [labels, annotations]
  pods:
    name: {label: dask.org/cluster-name}
    # The workers of a further DaskWorkerGroup are extras, with a size of their own.
    role:
      - {label: dask.org/component, values: {scheduler: scheduler, job-runner: job-runner}}
      - {label: dask.org/workergroup-name}
  roles:
    - name: scheduler
      count: 1
      template: spec.scheduler
    - nameFrom: join(name, "-default")
      count: first(spec.worker.replicas, 1)
      template: spec.worker

#: Kubernetes' own: `minCount`. A `basic` group is no gang.
- group: scheduling.k8s.io
  kind: PodGroup
  plural: podgroups
  pods:
    name: {schedulingGroup: true, ifSeveral: true}
  roles:
    - count: first(spec.schedulingPolicy.gang.minCount, 0)

#: Volcano's: `minMember` and `minResources`, also in the PodGroup that it makes from `group-min-member`.
- group: scheduling.volcano.sh
  kind: PodGroup
  plural: podgroups
  pods:
    name:
      - {annotation: scheduling.k8s.io/group-name, ignore: "podgroup-????????-????-????-????-????????????"}
      - {annotation: scheduling.volcano.sh/group-name}
      # Volcano makes a PodGroup, named for a UID, for any pod that has none. Most have a minimum of one.
      - {annotation: scheduling.k8s.io/group-name, ifSeveral: true}
      - {scheduler: volcano, ifSeveral: true}
    role: {annotation: volcano.sh/task-spec}
  floor: spec.minResources
  roles:
    # Volcano heeds the tasks' minimums only if they are within the group's.
    - each: spec.minTaskMember if sum(spec.minTaskMember) <= spec.minMember else null
      nameFrom: key
      count: item
    - when: sum(spec.minTaskMember) != spec.minMember
      count: >-
        spec.minMember - sum(spec.minTaskMember) if sum(spec.minTaskMember) < spec.minMember
        else first(spec.minMember, 0)

#: scheduler-plugins': `minMember` and `minResources`.
- group: scheduling.x-k8s.io
  kind: PodGroup
  plural: podgroups
  pods:
    name: {label: scheduling.x-k8s.io/pod-group}
  floor: spec.minResources
  roles:
    - count: first(spec.minMember, 0)

#: `parallelism`, or the completions that are left. A CronJob runs as Jobs.
- group: batch
  kind: Job
  plural: jobs
  belongs: spec.template.metadata, which gets a Job's own only at creation, and only if it has none for that setting
  suspend:
    field: spec.suspend
    deadline: spec.activeDeadlineSeconds
    unless: spec.managedBy and spec.managedBy != "kubernetes.io/job-controller"
  gang: false
  pods:
    name: {owner: true}
  suspended: spec.suspend
  roles:
    - count: min(first(spec.parallelism, 1), spec.completions)
      template: spec.template

#: `replicas`.
- group: apps
  kind: StatefulSet
  plural: statefulsets
  belongs: spec.template.metadata
  gang: false
  pods:
    name: {owner: true}
  roles:
    - count: first(spec.replicas, 1)
      template: spec.template

# No minimum is read from these.
- group: ""
  kind: ReplicationController
  plural: replicationcontrollers
  belongs: spec.template.metadata
- group: apps
  kind: Deployment
  plural: deployments
  version: v1
  belongs: spec.template.metadata
  serving: {owner: ReplicaSet, revision: pod-template-hash}
- group: argoproj.io
  kind: Rollout
  plural: rollouts
  version: v1alpha1
  belongs: spec.template.metadata
  serving: {owner: ReplicaSet, revision: rollouts-pod-template-hash}
- group: apps
  kind: ReplicaSet
  plural: replicasets
  belongs: spec.template.metadata
- group: apps
  kind: DaemonSet
  plural: daemonsets
  belongs: spec.template.metadata
- group: batch
  kind: CronJob
  plural: cronjobs
  belongs: spec.jobTemplate.spec.template.metadata
- group: ray.io
  kind: RayJob
  plural: rayjobs
  belongs: the metadata of each template in spec.rayClusterSpec
  suspend:
    field: spec.suspend
    deadline: min(spec.activeDeadlineSeconds, spec.preRunningDeadlineSeconds)
    # The operator ignores the flag while an interactive job waits for its user.
    unless: >-
      not spec.shutdownAfterJobFinishes or spec.clusterSelector or spec.submissionMode == "InteractiveMode"
      or (spec.managedBy and spec.managedBy != "ray.io/kuberay-operator")
    spares: {ray.io/node-type: worker}
  runsAs: {kind: RayCluster, spec: ray(spec)}
- group: ray.io
  kind: RayService
  plural: rayservices
  belongs: the metadata of each template in spec.rayClusterConfig
  serving: {owner: RayCluster, has: ray.io/serve}
- group: trainer.kubeflow.org
  kind: TrainJob
  plural: trainjobs
  belongs: spec.runtimePatches[].trainingRuntimeSpec.template.spec.replicatedJobs[].template.spec.template.metadata
  suspend:
    field: spec.suspend
    deadline: spec.activeDeadlineSeconds
    unless: spec.managedBy and spec.managedBy != "trainer.kubeflow.org/trainjob-controller"
  runsAs: {kind: JobSet}
