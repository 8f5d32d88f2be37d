---
# Source: quota-gatekeeper/templates/namespace.yaml
apiVersion: v1
kind: Namespace
metadata:
  name: "quota-gatekeeper"
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
    pod-security.kubernetes.io/enforce: restricted
---
# Source: quota-gatekeeper/templates/deployment.yaml
# GKE admits a system priority class outside kube-system only where a quota covers it. A class of our own
# would need no quota, but every tenant could then use it to go first in a queue.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: quota-gatekeeper
  namespace: "quota-gatekeeper"
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
spec:
  hard:
    pods: "100"
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: ["system-cluster-critical"]}
---
# Source: quota-gatekeeper/templates/deployment.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: quota-gatekeeper
  namespace: "quota-gatekeeper"
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: quota-gatekeeper
---
# Source: quota-gatekeeper/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: quota-gatekeeper
  namespace: "quota-gatekeeper"
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
---
# Source: quota-gatekeeper/templates/crd-flavors.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: quotaflavors.quota-gatekeeper.io
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
  annotations:
    # Deleting the definition would delete every flavor.
    helm.sh/resource-policy: keep
spec:
  group: quota-gatekeeper.io
  scope: Cluster
  names:
    kind: QuotaFlavor
    listKind: QuotaFlavorList
    plural: quotaflavors
    singular: quotaflavor
    shortNames: [qf]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Labels, type: string, jsonPath: .spec.nodes.matchLabels}
        - {name: Resources, type: string, jsonPath: .spec.resources}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Warning, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="Warning")].reason'}
        - {name: Expressions, type: string, priority: 1, jsonPath: .spec.nodes.matchExpressions}
      schema:
        openAPIV3Schema:
          type: object
          description: >-
            A QuotaFlavor is a kind of node, such as one GPU model or spot capacity. A QuotaQueue lists the
            flavors that it may use, and its quota in each. Editing or deleting a flavor never touches a
            released pod.
          required: [spec]
          properties:
            apiVersion:
              type: string
            kind:
              type: string
            metadata:
              type: object
              properties:
                name:
                  type: string
                  maxLength: 63
            spec:
              type: object
              description: Which nodes these are, and which pods they are for.
              required: [nodes]
              properties:
                nodes:
                  type: object
                  description: >-
                    A label selector, which a release adds to the pod's required node affinity. Use labels that
                    the autoscaler knows before a node exists. Two flavors may select the same node.
                  x-kubernetes-validations:
                    - rule: >-
                        has(self.matchLabels) && size(self.matchLabels) > 0 ||
                        has(self.matchExpressions) && size(self.matchExpressions) > 0
                      message: it would select every node; set matchLabels or matchExpressions
                  properties:
                    matchLabels:
                      type: object
                      description: Labels that a node must have, all of them.
                      maxProperties: 16
                      x-kubernetes-validations:
                        - rule: self.all(key, key.matches(r'^([-a-z0-9.]{1,253}/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                          message: each key must be a label's, such as karpenter.sh/nodepool
                      additionalProperties:
                        type: string
                        maxLength: 63
                        pattern: '^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$'
                    matchExpressions:
                      type: array
                      description: Requirements that a node must meet, all of them.
                      maxItems: 16
                      items:
                        type: object
                        required: [key, operator]
                        x-kubernetes-validations:
                          - rule: (has(self.values) && size(self.values) > 0) == (self.operator in ['In', 'NotIn'])
                            message: In and NotIn need values, and Exists and DoesNotExist take none
                        properties:
                          key:
                            type: string
                            description: The label.
                            maxLength: 317
                            pattern: '^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'
                          operator:
                            type: string
                            enum: [In, NotIn, Exists, DoesNotExist]
                            description: NotIn also matches a node without the label.
                          values:
                            type: array
                            description: For In and NotIn.
                            maxItems: 256
                            items:
                              type: string
                              maxLength: 63
                              pattern: '^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$'
                resources:
                  type: array
                  description: >-
                    If set, the flavor is only for pods that request one of these, such as [nvidia.com/gpu], and
                    such a pod uses no flavor that leaves this out.
                  maxItems: 16
                  items:
                    type: string
                    maxLength: 326
                    x-kubernetes-validations:
                      - rule: >-
                          self == 'pods' || !self.startsWith('count/') && self.matches(
                          r'^((requests|limits)\.)?(cpu|vcore|memory|ephemeral-storage|hugepages-[0-9]+([KMGT]i|[kMGT])?|[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$')
                        message: no pod can request it; write a name with a domain such as nvidia.com/gpu, or cpu, memory or hugepages-2Mi
                tolerations:
                  type: array
                  description: Added to a pod that is given this flavor, for the taints of its nodes.
                  maxItems: 16
                  items:
                    type: object
                    x-kubernetes-validations:
                      - rule: self.?operator.orValue('') != 'Exists' || self.?value.orValue('') == ''
                        message: the operator Exists takes no value
                      - rule: self.?operator.orValue('') == 'Exists' || self.?key.orValue('') != ''
                        message: it needs a key, or the operator Exists
                      - rule: "!has(self.tolerationSeconds) || self.?effect.orValue('') == 'NoExecute'"
                        message: tolerationSeconds needs the effect NoExecute
                    properties:
                      key:
                        type: string
                        description: The taint's key. With none, every taint.
                        maxLength: 317
                        pattern: '^(([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$'
                      operator:
                        type: string
                        enum: [Equal, Exists]
                        description: Equal, if it is left out.
                      value:
                        type: string
                        description: The taint's value, for Equal.
                        maxLength: 63
                        pattern: '^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$'
                      effect:
                        type: string
                        enum: [NoSchedule, PreferNoSchedule, NoExecute, ""]
                        description: The taint's effect. With none, every effect.
                      tolerationSeconds:
                        type: integer
                        format: int64
                        description: How long a pod stays on a node that gains a NoExecute taint.
                provisioning:
                  type: object
                  description: >-
                    If set, a gang that has quota in this flavor stays gated until cluster-autoscaler has met one
                    ProvisioningRequest for all of its nodes. Pods of no gang are released as usual.
                  required: [className]
                  properties:
                    className:
                      type: string
                      description: The request's class, such as best-effort-atomic-scale-up.autoscaling.x-k8s.io.
                      maxLength: 253
                      pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'
                    parameters:
                      type: object
                      description: Passed on to the class.
                      maxProperties: 100
                      additionalProperties: {type: string, maxLength: 255}
            status:
              type: object
              description: Written by the controller.
              properties:
                conditions:
                  type: array
                  description: >-
                    A Warning with the reason ProvisioningUnavailable, if a queue lists the flavor and no
                    ProvisioningRequest can be made.
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
---
# Source: quota-gatekeeper/templates/crd.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: quotaqueues.quota-gatekeeper.io
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
  annotations:
    # Deleting the definition would delete every queue.
    helm.sh/resource-policy: keep
spec:
  group: quota-gatekeeper.io
  scope: Cluster
  names:
    kind: QuotaQueue
    listKind: QuotaQueueList
    plural: quotaqueues
    singular: quotaqueue
    shortNames: [qq]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Admitted, type: integer, jsonPath: .status.admittedPods}
        - {name: Waiting, type: integer, jsonPath: .status.waitingPods}
        - {name: CPU-Used, type: string, jsonPath: .status.used.cpu}
        # A column shows the first of a path's results.
        - {name: CPU-Max, type: string, jsonPath: ".status['max','flavorsMax'].cpu"}
        - {name: GPU-Used, type: string, jsonPath: '.status.used.nvidia\.com/gpu'}
        - {name: GPU-Max, type: string, jsonPath: '.status[''max'',''flavorsMax''].nvidia\.com/gpu'}
        - {name: Waiting-Jobs, type: integer, jsonPath: .status.waitingJobs, priority: 1}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Memory-Used, type: string, priority: 1, jsonPath: .status.used.memory}
        - {name: Memory-Max, type: string, priority: 1, jsonPath: ".status['max','flavorsMax'].memory"}
        - {name: Mode, type: string, priority: 1, jsonPath: .spec.mode}
        - {name: Message, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="Ready")].message'}
      schema:
        openAPIV3Schema:
          type: object
          description: >-
            A QuotaQueue limits what its pods may request together. A pod that does not fit stays
            SchedulingGated, so no autoscaler buys a node for it. The name is the queue's path: the parent
            of ml.training is ml, whose parent is root. An ancestor with no object has no limits. root, and
            a queue with children, take no new pods.
          x-kubernetes-validations:
            - rule: "!self.metadata.name.startsWith('root.')"
              message: a queue's name leaves out the root; write ml, not root.ml
              fieldPath: .metadata
            - rule: size(self.metadata.name.split('.')) <= 16
              message: a queue's name has at most 16 levels, separated by dots
              fieldPath: .metadata
          properties:
            apiVersion:
              type: string
            kind:
              type: string
            metadata:
              type: object
              properties:
                name:
                  type: string
                  maxLength: 253
            # A server-side apply that removes the last entry of one of these three leaves null.
            spec:
              type: object
              nullable: true
              description: >-
                Every field is optional. max, userMax, maxApplications, namespaces, flavors and the mode Hold
                bind at every level of the path. guaranteed, unlent, capacityFrom, weight, surge, budget and windows are
                the queue's own.
                The other settings come from the nearest level that sets them.
              properties:
                # Only a value with no type takes both 0.5 and "50%", and a definition's own rules cannot
                # read such a map. The admission policy quota-gatekeeper-queues checks these two.
                max:
                  type: object
                  nullable: true
                  description: >-
                    The most that the released pods of this queue and its descendants may request, such as {cpu:
                    10, memory: 100Gi, nvidia.com/gpu: 50%, limits.cpu: 40, pods: 200}. A missing resource is
                    unlimited at this level, and 0 forbids it. requests.cpu and vcore mean cpu. With limits.cpu
                    or limits.memory, a pod waits unless it, or each of its containers, sets that limit.
                    CLASS.deviceclass.resource.k8s.io/devices counts the DRA devices of a class. A name that no
                    pod can request, such as gpu, is refused. A percentage is of capacityFrom, or else of the
                    nearest ancestor's max, and never of the nodes that exist now. It rounds down, to a
                    thousandth of a CPU and a whole unit of anything else. With no base, the queue is invalid.
                  maxProperties: 64
                  additionalProperties:
                    x-kubernetes-preserve-unknown-fields: true
                    # Or `cpu:` with no amount would be dropped, and limit nothing, before it is refused.
                    nullable: true
                guaranteed:
                  type: object
                  nullable: true
                  description: >-
                    While it uses less than this, in the resource that is scarcest for a request, the queue goes
                    before its siblings. An idle guarantee is lent, and comes back as borrowers finish or are
                    evicted. Written like max. A percentage is of this queue's max, or else of the nearest
                    ancestor's. A parent with none has the sum of its children's. One above the max, or several
                    that add up past their parent, give a Warning.
                  maxProperties: 64
                  additionalProperties:
                    x-kubernetes-preserve-unknown-fields: true
                    # Or `cpu:` with no amount would be dropped, and limit nothing, before it is refused.
                    nullable: true
                unlent:
                  type: object
                  nullable: true
                  description: >-
                    The part of guaranteed that is never lent, so that it is there at once and with no eviction, such
                    as {nvidia.com/gpu: 2}. What the queue leaves unused of it is reserved in its ancestors. No
                    percentages. More than the guarantee counts as the guarantee, and gives a Warning.
                  maxProperties: 64
                  additionalProperties:
                    x-kubernetes-preserve-unknown-fields: true
                    nullable: true
                capacityFrom:
                  type: object
                  description: >-
                    The autoscaler's own ceiling, followed live. It is the base of the percentages in max, and
                    the max of the resources that it limits and max omits. Set exactly one field. It has no DRA
                    devices, and a limit on nodes is ignored. The source's definition need not exist yet, and is
                    looked for every 15 s. The last value stays while the API server cannot be reached. The
                    queue is invalid if nothing is left of its own source, or of any flavor's.
                  x-kubernetes-validations:
                    - rule: has(self.nodePools) != has(self.capacityQuota)
                      message: "set exactly one of nodePools: [NAME, ...] and capacityQuota: NAME"
                  properties:
                    nodePools:
                      type: array
                      description: >-
                        Karpenter NodePools, whose spec.limits are added up. A pool with no limit on cpu or memory leaves the sum
                        without one, and the queue with a Warning unless max gives the amount. A pool that is silent on an extended
                        resource adds 0. A static pool adds its replicas times its average node, to each resource that the other pools
                        limit, or to all if every pool is static. If a pool is missing, the others
                        count and the queue has a Warning. A percentage of what only that pool limited is 0, and a flavor with no
                        pool left takes no pods.
                      x-kubernetes-list-type: set
                      maxItems: 1000
                      x-kubernetes-validations:
                        - rule: size(self) > 0
                          message: name at least one NodePool, such as [general, gpu]
                      items:
                        type: string
                        minLength: 1
                        maxLength: 253
                    capacityQuota:
                      type: string
                      description: A cluster-autoscaler CapacityQuota, whose spec.limits.resources is used.
                      minLength: 1
                      maxLength: 253
                flavors:
                  type: array
                  nullable: true
                  description: >-
                    The QuotaFlavors that this queue and its descendants may use, best first. A released pod is
                    held to the nodes of a flavor in which it has quota. An entry's limits bind at this level,
                    beside the queue's own. A flavor must be in every list on the path, and the nearest list
                    gives the order. Where every level with a list observes, pods are charged to flavors but not
                    held to them. The queue is invalid while nodes cannot be listed.
                  x-kubernetes-list-type: atomic
                  maxItems: 32
                  x-kubernetes-validations:
                    - rule: size(self) > 0
                      message: "list at least one flavor, such as [{name: l4}], or leave the field out"
                    - rule: self.all(entry, self.exists_one(other, other.name == entry.name))
                      message: a flavor is listed twice; give each one entry
                  items:
                    type: object
                    required: [name]
                    properties:
                      name:
                        type: string
                        description: The QuotaFlavor. While it does not exist, the queue is invalid.
                        maxLength: 63
                        pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'
                      max:
                        type: object
                        nullable: true
                        description: Like the queue's max, for this flavor alone. A percentage rests on the same flavor's figure.
                        maxProperties: 16
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                      guaranteed:
                        type: object
                        nullable: true
                        description: Like the queue's guaranteed, for this flavor alone.
                        maxProperties: 16
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                      unlent:
                        type: object
                        nullable: true
                        description: Like the queue's unlent, for this flavor alone.
                        maxProperties: 16
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                      budget:
                        type: object
                        nullable: true
                        description: >-
                          Like the queue's budget, for this flavor alone. Once it is spent, pods take another flavor.
                        maxProperties: 16
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                      capacityFrom:
                        type: object
                        description: Like the queue's capacityFrom, for this flavor alone.
                        x-kubernetes-validations:
                          - rule: has(self.nodePools) != has(self.capacityQuota)
                            message: "set exactly one of nodePools: [NAME, ...] and capacityQuota: NAME"
                        properties:
                          nodePools:
                            type: array
                            description: >-
                              Karpenter NodePools, whose spec.limits are added up. A pool with no limit on cpu or memory leaves the sum
                              without one, and the queue with a Warning unless max gives the amount. A pool that is silent on an extended
                              resource adds 0. A static pool adds its replicas times its average node, to each resource that the other pools
                              limit, or to all if every pool is static. If a pool is missing, the others
                              count and the queue has a Warning. A percentage of what only that pool limited is 0, and a flavor with no
                              pool left takes no pods.
                            x-kubernetes-list-type: set
                            maxItems: 1000
                            x-kubernetes-validations:
                              - rule: size(self) > 0
                                message: name at least one NodePool, such as [general, gpu]
                            items:
                              type: string
                              minLength: 1
                              maxLength: 253
                          capacityQuota:
                            type: string
                            description: A cluster-autoscaler CapacityQuota, whose spec.limits.resources is used.
                            minLength: 1
                            maxLength: 253
                flavorChoice:
                  type: string
                  enum: [First, Any]
                  description: >-
                    First gives a pod the first flavor with room. Any gives it every flavor with room, and
                    charges each until it has a node, so that the autoscaler can fall back when a cloud has run
                    out of one. A gang still gets one flavor. So does a pod with required node affinity of its
                    own, unless the flavors differ only in one label's value. A node preference of the pod's own
                    can make Karpenter skip to the last flavor. First, if no level sets it.
                maxApplications:
                  type: integer
                  format: int32
                  minimum: 0
                  description: >-
                    The most applications that may have a released, live pod, or quota kept for one, in this queue and its
                    descendants. Absent means no limit.
                namespaces:
                  type: array
                  description: >-
                    The namespaces that may use this queue and its descendants, such as [team-a, "ml-*"],
                    where * stands for any characters. Absent means all, and an empty list means none. A
                    namespace labelled quota-gatekeeper.io/default-queue may use another queue only if a
                    list on that queue's path matches it.
                  maxItems: 1000
                  items:
                    type: string
                    maxLength: 63
                    x-kubernetes-validations:
                      - rule: self.matches('^[a-z0-9*]([-a-z0-9*]*[a-z0-9*])?$')
                        message: must be a namespace's name, in which * stands for any characters, such as team-a or "ml-*"
                mode:
                  type: string
                  enum: [Enforce, Observe, Hold]
                  description: >-
                    Enforce makes pods wait. Observe ignores this level's limits and reports what would
                    have waited; an enforcing ancestor still binds. Hold releases nothing except within
                    existing reservations. Enforce, if no level sets it.
                backfillFor:
                  type: string
                  maxLength: 32
                  description: >-
                    How long smaller requests may pass a blocked one before freed quota is saved up for it,
                    such as 90s or 1h30m. 0s is strict order. 5m, if no level sets it.
                  x-kubernetes-validations:
                    - rule: self.matches(r'^(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+$')
                      message: must be a duration such as 90s, 5m, 1h30m or 0s
                gangs:
                  type: string
                  enum: [Auto, All, Declared]
                  description: >-
                    Which pods are a gang although no annotation says so. Auto: those of a kind that runs as one, such
                    as a JobSet or a RayCluster, and of an Indexed Job whose template has a subdomain. All: those of
                    every other Job too. Declared: none. The minimum is read from the workload, and if that cannot be
                    read for 10 s the pod is an ordinary pod. The annotation quota-gatekeeper.io/gang with the value
                    none opts a pod out. Auto, if no level sets it.
                waitingJobs:
                  type: string
                  enum: [Auto, Suspend, Gate]
                  description: >-
                    How a Job waits. Auto: a Job with a deadline is suspended, and any other Job's pods wait at the
                    gate. Suspend: every Job is suspended from its creation until its turn. Gate: no Job is ever
                    suspended, so a Job's pods are evicted only if its podFailurePolicy ignores that. Auto, if no
                    level sets it.
                gangTopology:
                  type: string
                  maxLength: 317
                  pattern: '^(([-a-z0-9.]{1,253}/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$'
                  description: >-
                    A node label, such as topology.kubernetes.io/zone. All of a gang then runs on nodes with one value
                    of it: the member that is hardest to place is released first, and the others follow it. The
                    annotation quota-gatekeeper.io/gang-topology comes first. Inherited, and "" switches it off.
                gangTimeout:
                  type: string
                  maxLength: 32
                  description: >-
                    How long a gang may go without gaining a node before it lets go, how long its unused reservation
                    lasts, and how long a released pod may stay without a node before it is reported,
                    such as 90s or 1h30m. 15m, if no level sets it.
                  x-kubernetes-validations:
                    - rule: self.matches(r'^(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+$') && self.matches('[1-9]')
                      message: must be a duration above zero, such as 90s, 5m or 1h30m
                preferNodesFittingLimits:
                  type: boolean
                  description: >-
                    Give released pods a tie-break toward the instance types whose allocatable covers their
                    limits, or else the largest. It goes by node.kubernetes.io/instance-type on the nodes that
                    exist, and no larger node is bought for it. A pod with preferred node affinity of its own,
                    or with several flavors, gets none. Unwanted when bin-packing. false, if no level sets it.
                userMax:
                  type: object
                  nullable: true
                  description: >-
                    The most that each user's released pods may request in this queue and its descendants, such
                    as {nvidia.com/gpu: 4}. Written like max. A percentage is of this queue's max, or else of
                    the nearest ancestor's. A pod's user is its annotation quota-gatekeeper.io/user.
                  maxProperties: 64
                  additionalProperties:
                    x-kubernetes-preserve-unknown-fields: true
                    nullable: true
                weight:
                  type: integer
                  format: int32
                  minimum: 1
                  maximum: 1000000
                  description: >-
                    Beyond the guarantees, siblings that all have work share in proportion to their weights.
                    It is not inherited. Absent means 1.
                usageHalfLife:
                  type: string
                  maxLength: 32
                  description: >-
                    Makes past use count in the order of queues, and of a leaf's users, at half its worth after
                    this long, such as 24h. From 1s to 8760h. Only resources that some level enforces a max of
                    count. With 0s, or if no level sets it, only present use counts.
                  x-kubernetes-validations:
                    - rule: self.matches(r'^(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+$') && (!self.matches('[1-9]') || self.contains('d') || (duration(self) >= duration('1s') && duration(self) <= duration('8760h')))
                      message: must be a duration from 1s to 8760h, such as 24h or 7d, or 0s for none
                eviction:
                  type: object
                  nullable: true
                  description: >-
                    What may be done to this queue's pods. Each field comes from the nearest level that sets it.
                    Nothing is evicted unless the controller has been granted the right. A Job is suspended whole
                    where the loss of a pod would count against it.
                  properties:
                    whenBorrowing:
                      type: boolean
                      description: >-
                        Evict what the queue borrows, to give another queue its guarantee. A pod, gang or Job that
                        lies even partly beyond the guarantee is borrowed. Only a guarantee that a queue sets itself
                        counts, not the sum of its children's. false, if no level sets it.
                    whenOutranked:
                      type: boolean
                      description: >-
                        Evict for a pod of higher priority in the same queue, unless that pod's preemptionPolicy is
                        Never. false, if no level sets it.
                    whenUnstartedFor:
                      type: string
                      maxLength: 32
                      description: >-
                        Evict a pod that has no node, or has started no container, this long after its release, such
                        as 30m. The next pods of its revision wait as BackingOff, for a minute and then twice as long
                        each time up to an hour, and try the flavor that failed last. Never with "" or 0s, or if no
                        level sets it.
                      x-kubernetes-validations:
                        - rule: size(self) == 0 || self.matches(r'^(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+$')
                          message: must be a duration such as 90s, 30m or 1h30m, or "" for never
                    whenRunningFor:
                      type: string
                      maxLength: 32
                      description: >-
                        Evict a pod, or suspend its Job, once it has run this long and others wait for its quota, such
                        as 12h or 3d. It goes to the back of the line. An event warns its owner up to 10 minutes
                        before. Never with "" or 0s, or if no level sets it.
                      x-kubernetes-validations:
                        - rule: size(self) == 0 || self.matches(r'^(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+$')
                          message: must be a duration such as 30m, 12h or 3d, or "" for never
                    minRuntime:
                      type: string
                      maxLength: 32
                      description: >-
                        whenBorrowing and whenOutranked wait until each victim has been released for this long, and
                        take no other victim instead. 5m, if no level sets it.
                      x-kubernetes-validations:
                        - rule: self.matches(r'^(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+$')
                          message: must be a duration such as 90s, 5m, 1h30m or 0s
                surge:
                  type: object
                  nullable: true
                  description: >-
                    An allowance above this queue's max, such as {cpu: 10%}, only for a pod of a Deployment, Argo
                    Rollout or RayService that replaces a released pod of an older revision. Written like max. A
                    percentage is of this queue's max. It never passes the ceiling from capacityFrom.
                  maxProperties: 64
                  additionalProperties:
                    x-kubernetes-preserve-unknown-fields: true
                    nullable: true
                budget:
                  type: object
                  nullable: true
                  description: >-
                    The hours that this queue and its descendants may use in each budgetPeriod, such as {nvidia.com/gpu:
                    5000}. A pod counts while it has a node. memory: 100Gi is 100 GiB-hours. Once a budget is spent,
                    requests that need that resource wait as BudgetSpent. Running pods stay, and the replacements of a
                    running gang or service still pass. The queue has a Warning from 80%.
                  maxProperties: 64
                  additionalProperties:
                    x-kubernetes-preserve-unknown-fields: true
                    nullable: true
                budgetPeriod:
                  type: string
                  enum: [Month, Week, Day]
                  description: >-
                    When a budget renews, and status.usage starts again: on the first of the month, on Monday or each
                    day, at midnight in timeZone. Month, if no level sets it.
                timeZone:
                  type: string
                  maxLength: 64
                  pattern: '^[A-Za-z0-9][-+_/A-Za-z0-9]*$'
                  description: >-
                    The zone of budgetPeriod and windows, such as Europe/Berlin. An unknown zone makes the queue
                    invalid. UTC, if no level sets it.
                windows:
                  type: array
                  nullable: true
                  description: >-
                    Other amounts for some hours or dates. The first window that is open replaces the amounts that it
                    names. One that closes evicts nothing by itself.
                  x-kubernetes-list-type: atomic
                  maxItems: 32
                  items:
                    type: object
                    properties:
                      from:
                        description: >-
                          A time of day in quotes, such as "20:00", or a date such as "2027-03-01T00:00:00Z". A date
                          with no offset is in timeZone. A time that the clocks skip means the moment of the change.
                          "00:00", if it is left out.
                        type: string
                        maxLength: 64
                        pattern: '^(([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00|[0-9]{4}-[0-9]{2}-[0-9]{2}([T ].+)?)$'
                      until:
                        description: >-
                          Written like from. A time of day that is not later than from is on the next day. "24:00", if
                          it is left out.
                        type: string
                        maxLength: 64
                        pattern: '^(([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00|[0-9]{4}-[0-9]{2}-[0-9]{2}([T ].+)?)$'
                      days:
                        type: array
                        description: The days on which a window of hours opens. Every day, if it is left out.
                        minItems: 1
                        maxItems: 7
                        items:
                          type: string
                          enum: [Mon, Tue, Wed, Thu, Fri, Sat, Sun]
                      max:
                        type: object
                        nullable: true
                        description: >-
                          Written like the queue's max.
                        maxProperties: 64
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                      guaranteed:
                        type: object
                        nullable: true
                        description: >-
                          Written like the queue's guaranteed.
                        maxProperties: 64
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                      flavors:
                        type: array
                        description: Amounts for some of the flavors that the queue lists.
                        maxItems: 32
                        items:
                          type: object
                          required: [name]
                          properties:
                            name:
                              type: string
                              description: The QuotaFlavor.
                              maxLength: 63
                            max:
                              type: object
                              nullable: true
                              description: >-
                                For this flavor alone.
                              maxProperties: 16
                              additionalProperties:
                                x-kubernetes-preserve-unknown-fields: true
                                nullable: true
                            guaranteed:
                              type: object
                              nullable: true
                              description: >-
                                For this flavor alone.
                              maxProperties: 16
                              additionalProperties:
                                x-kubernetes-preserve-unknown-fields: true
                                nullable: true
            status:
              type: object
              description: >-
                Written by the controller, for a busy queue at most every 5 s. Figures include the queue's
                descendants.
              properties:
                max:
                  type: object
                  description: spec.max, with percentages and capacityFrom resolved.
                  additionalProperties:
                    type: string
                flavorsMax:
                  type: object
                  description: >-
                    The sum of the flavors' own max, for each resource that every flavor which offers it limits. kubectl
                    get shows it where max has no entry.
                  additionalProperties:
                    type: string
                guaranteed:
                  type: object
                  description: spec.guaranteed, with percentages resolved.
                  additionalProperties:
                    type: string
                used:
                  type: object
                  description: What the released, live pods are charged.
                  additionalProperties:
                    type: string
                reserved:
                  type: object
                  description: >-
                    What is kept for pods that are to come, such as a gang's other members, and what descendants leave
                    unused of their unlent quota.
                  additionalProperties:
                    type: string
                flavors:
                  type: array
                  description: The same figures for each flavor that the queue may use, or in which it is charged.
                  items:
                    type: object
                    properties:
                      name:
                        type: string
                        description: The QuotaFlavor.
                      max:
                        type: object
                        description: The entry's max, with percentages and capacityFrom resolved.
                        additionalProperties:
                          type: string
                      guaranteed:
                        type: object
                        description: The entry's guaranteed, with percentages resolved.
                        additionalProperties:
                          type: string
                      used:
                        type: object
                        description: What the released, live pods are charged in this flavor.
                        additionalProperties:
                          type: string
                      reserved:
                        type: object
                        description: What is reserved in this flavor.
                        additionalProperties:
                          type: string
                admittedPods:
                  type: integer
                  description: The live pods that are charged.
                waitingPods:
                  type: integer
                  description: The pods behind the gate.
                waitingJobs:
                  type: integer
                  description: The Jobs that wait suspended. Absent if there are none.
                window:
                  type: string
                  description: The window that is open. max and guaranteed include it.
                usage:
                  type: object
                  description: >-
                    The hours that pods have had on nodes, times their requests, as of the time at. current and last
                    are this budgetPeriod and the one before, each with from, until, used and flavors. holding and
                    otherPeriods let the next leader go on. It is renewed about once a minute while pods run.
                  x-kubernetes-map-type: atomic
                  x-kubernetes-preserve-unknown-fields: true
                recentWaits:
                  type: array
                  description: For the latest sizes of request that had to wait, the median of their last five waits.
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                backOffs:
                  type: array
                  description: >-
                    For the next leader: the applications whose pods did not start, each by a digest of its name,
                    with the pause of its next pods and the flavors and zones that failed.
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                history:
                  type: object
                  description: >-
                    With usageHalfLife, what was held of late, on average, for the next leader to go on from.
                    One that is malformed, or more than 10 s in the future, counts as none. It adds at most one
                    write a minute to a quiet queue.
                  x-kubernetes-map-type: atomic
                  properties:
                    at:
                      type: string
                      description: The time of these averages, such as 2027-01-15T08:00:00Z.
                    used:
                      type: object
                      description: By resource.
                      additionalProperties: {type: string}
                    flavors:
                      type: object
                      description: By flavor and resource.
                      additionalProperties: {type: object, additionalProperties: {type: string}}
                    users:
                      type: object
                      description: In a leaf, used and flavors for each of its 64 heaviest users.
                      additionalProperties: {type: object, x-kubernetes-preserve-unknown-fields: true}
                lastValid:
                  type: object
                  description: >-
                    The queue's last valid settings. They stay in force, under the next leader too, while an edit or
                    a deleted flavor or pool makes the queue invalid. Only mode Hold then applies from the spec.
                  x-kubernetes-map-type: atomic
                  properties:
                    generation:
                      type: integer
                      format: int64
                      description: The metadata.generation that had them.
                    spec:
                      type: object
                      description: The spec, with percentages and capacityFrom resolved.
                      x-kubernetes-preserve-unknown-fields: true
                    flavors:
                      type: object
                      description: The spec of each QuotaFlavor that it lists, by name.
                      x-kubernetes-preserve-unknown-fields: true
                    ceiling:
                      type: object
                      description: What capacityFrom gave, by RESOURCE or RESOURCE@FLAVOR.
                      additionalProperties: {type: string}
                conditions:
                  type: array
                  description: >-
                    Ready is False, with the cause, while the queue is invalid, or is below one that was never valid.
                    Only a queue that was never valid makes pods wait.
                    Warning is True while a valid queue has a setting that is probably a mistake, such as a
                    guarantee that cannot be honoured, a missing NodePool, or eviction without the right.
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type:
                        type: string
                        description: Ready or Warning.
                      status:
                        type: string
                        enum: ["True", "False", Unknown]
                        description: Whether the condition holds.
                      reason:
                        type: string
                        description: The cause, as one CamelCase word.
                      message:
                        type: string
                        description: The cause, and the remedy where there is one.
                      lastTransitionTime:
                        type: string
                        format: date-time
                        description: When status last changed.
                      observedGeneration:
                        type: integer
                        format: int64
                        description: The metadata.generation that the condition describes.
---
# Source: quota-gatekeeper/templates/metrics-readers.yaml
# The right to read the replicas' metrics. Only a ClusterRoleBinding can grant it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: quota-gatekeeper-metrics-reader
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
rules:
  - nonResourceURLs: [/metrics]
    verbs: [get]
---
# Source: quota-gatekeeper/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: quota-gatekeeper
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  # To learn whether a token may read /metrics.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  # An event on a workload needs its UID, which the pods of these do not have.
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [get]}
  - {apiGroups: [kubeflow.org], resources: [mpijobs], verbs: [get]}
  - {apiGroups: [sparkoperator.k8s.io], resources: [sparkapplications], verbs: [get]}
  - {apiGroups: [apps], resources: [deployments], verbs: [get]}
  - {apiGroups: [argoproj.io], resources: [rollouts], verbs: [get]}
  # No request has this verb: the admission policy asks for it.
  - apiGroups: [quota-gatekeeper.io]
    resources: [quotaqueues]
    verbs: [release]
  - apiGroups: [quota-gatekeeper.io]
    resources: [quotaqueues, quotaflavors]
    verbs: [list, watch]
  - apiGroups: [quota-gatekeeper.io]
    resources: [quotaqueues/status, quotaflavors/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  # A pod's volumes rule out the flavors that cannot reach them.
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
  - apiGroups: [karpenter.sh]
    resources: [nodepools]
    verbs: [list, watch]
  # To learn what an autoscaler says of a gang that lacks nodes, and whether it is starting one.
  - {apiGroups: [""], resources: [events], verbs: [list]}
  - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [get]}
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [capacityquotas]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceclaims, resourceclaimtemplates]
    verbs: [list, watch]
  # The kinds that a gang's minimum is read from.
  - apiGroups: ["apps"]
    resources: ["statefulsets"]
    verbs: [list, watch]
  - apiGroups: ["batch"]
    resources: ["jobs"]
    verbs: [list, watch]
  - apiGroups: ["jobset.x-k8s.io"]
    resources: ["jobsets"]
    verbs: [list, watch]
  - apiGroups: ["kubeflow.org"]
    resources: ["pytorchjobs","tfjobs","mpijobs"]
    verbs: [list, watch]
  - apiGroups: ["kubernetes.dask.org"]
    resources: ["daskclusters"]
    verbs: [list, watch]
  - apiGroups: ["leaderworkerset.x-k8s.io"]
    resources: ["leaderworkersets"]
    verbs: [list, watch]
  - apiGroups: ["ray.io"]
    resources: ["rayclusters","rayjobs"]
    verbs: [list, watch]
  - apiGroups: ["scheduling.k8s.io"]
    resources: ["podgroups"]
    verbs: [list, watch]
  - apiGroups: ["scheduling.volcano.sh"]
    resources: ["podgroups"]
    verbs: [list, watch]
  - apiGroups: ["scheduling.x-k8s.io"]
    resources: ["podgroups"]
    verbs: [list, watch]
  - apiGroups: ["sparkoperator.k8s.io"]
    resources: ["sparkapplications"]
    verbs: [list, watch]
  - apiGroups: ["trainer.kubeflow.org"]
    resources: ["trainjobs"]
    verbs: [list, watch]
  # To suspend and resume. An admission policy leaves this right only the flag and our marker.
  - {apiGroups: ["batch"], resources: ["jobs"], verbs: [get, patch]}
  - {apiGroups: ["jobset.x-k8s.io"], resources: ["jobsets"], verbs: [get, patch]}
  - {apiGroups: ["kubeflow.org"], resources: ["mpijobs"], verbs: [get, patch]}
  - {apiGroups: ["kubeflow.org"], resources: ["pytorchjobs"], verbs: [get, patch]}
  - {apiGroups: ["kubeflow.org"], resources: ["tfjobs"], verbs: [get, patch]}
  - {apiGroups: ["ray.io"], resources: ["rayjobs"], verbs: [get, patch]}
  - {apiGroups: ["trainer.kubeflow.org"], resources: ["trainjobs"], verbs: [get, patch]}
  # To remove a suspended Job's start time, against which its controller would check the deadline at the resumption.
  - {apiGroups: [batch], resources: [jobs/status], verbs: [patch]}
  # A suspended Job has no pod to show its priority.
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [quota-gatekeeper]
    verbs: [get, list, watch, patch]
---
# Source: quota-gatekeeper/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: quota-gatekeeper-view
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [quota-gatekeeper.io]
    resources: [quotaqueues, quotaflavors]
    verbs: [get, list, watch]
---
# Source: quota-gatekeeper/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: quota-gatekeeper
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: quota-gatekeeper
subjects:
  - kind: ServiceAccount
    name: quota-gatekeeper
    namespace: "quota-gatekeeper"
---
# Source: quota-gatekeeper/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: quota-gatekeeper
  namespace: "quota-gatekeeper"
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
# RBAC cannot limit `create` to a name.
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [quota-gatekeeper]
    verbs: [get, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [quota-gatekeeper-tls]
    verbs: [get, list, watch, update]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
---
# Source: quota-gatekeeper/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: quota-gatekeeper
  namespace: "quota-gatekeeper"
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: quota-gatekeeper
subjects:
  - kind: ServiceAccount
    name: quota-gatekeeper
    namespace: "quota-gatekeeper"
---
# Source: quota-gatekeeper/templates/deployment.yaml
apiVersion: v1
kind: Service
metadata:
  name: quota-gatekeeper
  namespace: "quota-gatekeeper"
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
spec:
  selector:
    app.kubernetes.io/name: quota-gatekeeper
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
---
# Source: quota-gatekeeper/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: quota-gatekeeper
  namespace: "quota-gatekeeper"
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
spec:
  replicas: 2
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: quota-gatekeeper
  template:
    metadata:
      labels:
        app.kubernetes.io/name: quota-gatekeeper
        app.kubernetes.io/version: 0.2.0
    spec:
      serviceAccountName: quota-gatekeeper
      # A leader hands over only once its writes have ended, and a slow webhook can hold one for 34 s.
      terminationGracePeriodSeconds: 45
      priorityClassName: "system-cluster-critical"
      # No user or group is named, since OpenShift assigns its own.
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: gatekeeper
          image: "quota-gatekeeper:0.2.0"
          imagePullPolicy: IfNotPresent
          args:
            - run
            - --webhook-address=:8443
            - --metrics-address=:8080
            # The API server goes on calling a stopping replica until it hears that the endpoint is gone.
            - --shutdown-delay=5
            - --log-level=info
          ports:
            - {name: webhook, containerPort: 8443}
            - {name: metrics, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            limits:
              memory: 768Mi
            requests:
              cpu: 200m
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        # Python's ssl module loads a key only from a file. In memory, it never reaches the node's disk.
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 8Mi}
      # Only a preference, so that a one-node cluster runs both replicas.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: quota-gatekeeper
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: quota-gatekeeper
---
# Source: quota-gatekeeper/templates/flowschema.yaml
# By default a lease renewal waits in workload-low, in the same flow as our own releases, so a burst of
# them could cost the leader its lease. Releases stay there: that level is shared fairly by user, and
# workload-high would set them against the scheduler.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: quota-gatekeeper-lease
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
spec:
  priorityLevelConfiguration:
    name: leader-election
  matchingPrecedence: 200
  distinguisherMethod:
    type: ByUser
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount:
            name: quota-gatekeeper
            namespace: "quota-gatekeeper"
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          namespaces: ["quota-gatekeeper"]
          verbs: [get, create, update]
---
# Source: quota-gatekeeper/templates/webhook.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: quota-gatekeeper
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
  annotations:
    # Otherwise AKS edits each namespaceSelector, and the next server-side apply conflicts with it.
    admissions.enforcer/disabled: "true"
webhooks:
  # These two divide namespaces, not pods: a pod that we have stamped with its queue must still match
  # the entry that took it, or the API server would not call us again after a later webhook's change.
  # They take Jobs too, since an entry that an upgrade adds has no caBundle at first, and so must fail open.
  - name: queue.quota-gatekeeper.io
    failurePolicy: Fail
    admissionReviewVersions: [v1]
    sideEffects: None
    reinvocationPolicy: IfNeeded
    timeoutSeconds: 10
    clientConfig:
      service:
        name: quota-gatekeeper
        namespace: "quota-gatekeeper"
        path: /mutate
        port: 443
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: ["kube-system","quota-gatekeeper"]}
        - {key: quota-gatekeeper.io/bypass, operator: NotIn, values: ["true"]}
        - {key: quota-gatekeeper.io/default-queue, operator: DoesNotExist}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [jobs], scope: Namespaced}
    matchConditions:
      # A pod that is born with a node is gated too, and the node becomes its affinity. A mirror pod must keep its node.
      - name: has-no-node-that-it-may-keep
        expression: |-
          object.spec.?nodeName.orValue('') == '' ||
          !(object.metadata.?annotations[?'kubernetes.io/config.mirror'].hasValue() ||
            authorizer.group('quota-gatekeeper.io').resource('quotaqueues').check('release').allowed())
      - name: not-from-the-daemonset-controller
        expression: |-
          !(request.userInfo.?username.orValue('') in ["system:serviceaccount:kube-system:daemon-set-controller","system:kube-controller-manager"] &&
            object.metadata.?ownerReferences.orValue([]).exists(o, o.kind == 'DaemonSet' && o.?controller.orValue(false)))
      - name: names-a-queue
        expression: |-
          (object.?metadata.?annotations[?'quota-gatekeeper.io/queue'].hasValue() ||
            object.?metadata.?labels[?'quota-gatekeeper.io/queue'].hasValue())
      - name: a-pod-or-a-job-that-would-lose-its-queue
        expression: |-
          request.resource.resource == 'pods' ||
          (object.?metadata.?annotations[?'quota-gatekeeper.io/queue'].hasValue() ||
            object.?metadata.?labels[?'quota-gatekeeper.io/queue'].hasValue()) &&
          !(object.spec.template.?metadata.?annotations[?'quota-gatekeeper.io/queue'].hasValue() ||
            object.spec.template.?metadata.?labels[?'quota-gatekeeper.io/queue'].hasValue()) &&
          (oldObject == null ||
            (oldObject.spec.template.?metadata.?annotations[?'quota-gatekeeper.io/queue'].hasValue() ||
              oldObject.spec.template.?metadata.?labels[?'quota-gatekeeper.io/queue'].hasValue()))
  - name: default-queue.quota-gatekeeper.io
    failurePolicy: Fail
    admissionReviewVersions: [v1]
    sideEffects: None
    reinvocationPolicy: IfNeeded
    timeoutSeconds: 10
    clientConfig:
      service:
        name: quota-gatekeeper
        namespace: "quota-gatekeeper"
        path: /mutate
        port: 443
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: ["kube-system","quota-gatekeeper"]}
        - {key: quota-gatekeeper.io/bypass, operator: NotIn, values: ["true"]}
        - {key: quota-gatekeeper.io/default-queue, operator: Exists}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [jobs], scope: Namespaced}
    matchConditions:
      # A pod that is born with a node is gated too, and the node becomes its affinity. A mirror pod must keep its node.
      - name: has-no-node-that-it-may-keep
        expression: |-
          object.spec.?nodeName.orValue('') == '' ||
          !(object.metadata.?annotations[?'kubernetes.io/config.mirror'].hasValue() ||
            authorizer.group('quota-gatekeeper.io').resource('quotaqueues').check('release').allowed())
      - name: not-from-the-daemonset-controller
        expression: |-
          !(request.userInfo.?username.orValue('') in ["system:serviceaccount:kube-system:daemon-set-controller","system:kube-controller-manager"] &&
            object.metadata.?ownerReferences.orValue([]).exists(o, o.kind == 'DaemonSet' && o.?controller.orValue(false)))
      - name: a-pod-or-a-job-that-would-lose-its-queue
        expression: |-
          request.resource.resource == 'pods' ||
          (object.?metadata.?annotations[?'quota-gatekeeper.io/queue'].hasValue() ||
            object.?metadata.?labels[?'quota-gatekeeper.io/queue'].hasValue()) &&
          !(object.spec.template.?metadata.?annotations[?'quota-gatekeeper.io/queue'].hasValue() ||
            object.spec.template.?metadata.?labels[?'quota-gatekeeper.io/queue'].hasValue()) &&
          (oldObject == null ||
            (oldObject.spec.template.?metadata.?annotations[?'quota-gatekeeper.io/queue'].hasValue() ||
              oldObject.spec.template.?metadata.?labels[?'quota-gatekeeper.io/queue'].hasValue()))
  # A Job's user and its other keys, and a training job's cleanPodPolicy. Without them, pods are still within their quota.
  # These also serve a bypassed namespace, so that its Jobs are whole when the bypass ends.
  - name: default-queue-job.quota-gatekeeper.io
    failurePolicy: Ignore
    admissionReviewVersions: [v1]
    sideEffects: None
    reinvocationPolicy: IfNeeded
    timeoutSeconds: 10
    clientConfig:
      service:
        name: quota-gatekeeper
        namespace: "quota-gatekeeper"
        path: /mutate
        port: 443
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: ["kube-system","quota-gatekeeper"]}
        - {key: quota-gatekeeper.io/default-queue, operator: Exists}
    rules:
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [jobs], scope: Namespaced}
    matchConditions:
      - name: is-new-or-its-template-lacks-a-key-or-its-user
        expression: |-
          ['quota-gatekeeper.io/queue', 'quota-gatekeeper.io/application', 'quota-gatekeeper.io/application-label',
           'quota-gatekeeper.io/gang', 'quota-gatekeeper.io/gang-size', 'quota-gatekeeper.io/gang-reserve',
           'quota-gatekeeper.io/gang-topology', 'quota-gatekeeper.io/index-node-labels', 'quota-gatekeeper.io/flavor'].exists(key,
            ['labels', 'annotations'].exists(place,
              object.metadata[?place][?key].hasValue() &&
              !object.spec.template.?metadata[?place][?key].hasValue() &&
              (oldObject == null || oldObject.spec.template.?metadata[?place][?key].hasValue()))) ||
          (oldObject == null ||
            [oldObject == null ? request.userInfo.?username : oldObject.spec.template.?metadata.?annotations[?'quota-gatekeeper.io/user']]
              .exists(user, user.hasValue() &&
                user.value() != object.spec.template.?metadata.?annotations[?'quota-gatekeeper.io/user'].orValue('')))
  - name: training-default-queue-job.quota-gatekeeper.io
    failurePolicy: Ignore
    admissionReviewVersions: [v1]
    sideEffects: None
    reinvocationPolicy: IfNeeded
    timeoutSeconds: 10
    clientConfig:
      service:
        name: quota-gatekeeper
        namespace: "quota-gatekeeper"
        path: /mutate
        port: 443
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: ["kube-system","quota-gatekeeper"]}
        - {key: quota-gatekeeper.io/default-queue, operator: Exists}
    rules:
      - {apiGroups: [kubeflow.org], apiVersions: [v2beta1], operations: [CREATE], resources: [mpijobs], scope: Namespaced}
      - {apiGroups: [kubeflow.org], apiVersions: [v1], operations: [CREATE], resources: [tfjobs], scope: Namespaced}
    matchConditions:
      - name: would-leave-pods-running
        expression: |-
          !dyn(object).spec.?runPolicy.?cleanPodPolicy.hasValue() &&
          [dyn(object).spec[?(request.kind.kind == 'MPIJob' ? 'mpiReplicaSpecs' : 'tfReplicaSpecs')].orValue({}).map(role, role.lowerAscii())]
            .exists(roles, request.kind.kind == 'MPIJob' || 'ps' in roles && !('evaluator' in roles))
  - name: job.quota-gatekeeper.io
    failurePolicy: Ignore
    admissionReviewVersions: [v1]
    sideEffects: None
    reinvocationPolicy: IfNeeded
    timeoutSeconds: 10
    clientConfig:
      service:
        name: quota-gatekeeper
        namespace: "quota-gatekeeper"
        path: /mutate
        port: 443
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: ["kube-system","quota-gatekeeper"]}
        - {key: quota-gatekeeper.io/default-queue, operator: DoesNotExist}
    rules:
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [jobs], scope: Namespaced}
    matchConditions:
      - name: is-new-or-its-template-lacks-a-key-or-its-user
        expression: |-
          ['quota-gatekeeper.io/queue', 'quota-gatekeeper.io/application', 'quota-gatekeeper.io/application-label',
           'quota-gatekeeper.io/gang', 'quota-gatekeeper.io/gang-size', 'quota-gatekeeper.io/gang-reserve',
           'quota-gatekeeper.io/gang-topology', 'quota-gatekeeper.io/index-node-labels', 'quota-gatekeeper.io/flavor'].exists(key,
            ['labels', 'annotations'].exists(place,
              object.metadata[?place][?key].hasValue() &&
              !object.spec.template.?metadata[?place][?key].hasValue() &&
              (oldObject == null || oldObject.spec.template.?metadata[?place][?key].hasValue()))) ||
          ((object.?metadata.?annotations[?'quota-gatekeeper.io/queue'].hasValue() ||
            object.?metadata.?labels[?'quota-gatekeeper.io/queue'].hasValue()) ||
           (object.spec.template.?metadata.?annotations[?'quota-gatekeeper.io/queue'].hasValue() ||
            object.spec.template.?metadata.?labels[?'quota-gatekeeper.io/queue'].hasValue())) &&
          (oldObject == null ||
            [oldObject == null ? request.userInfo.?username : oldObject.spec.template.?metadata.?annotations[?'quota-gatekeeper.io/user']]
              .exists(user, user.hasValue() &&
                user.value() != object.spec.template.?metadata.?annotations[?'quota-gatekeeper.io/user'].orValue('')))
  - name: training-job.quota-gatekeeper.io
    failurePolicy: Ignore
    admissionReviewVersions: [v1]
    sideEffects: None
    reinvocationPolicy: IfNeeded
    timeoutSeconds: 10
    clientConfig:
      service:
        name: quota-gatekeeper
        namespace: "quota-gatekeeper"
        path: /mutate
        port: 443
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: ["kube-system","quota-gatekeeper"]}
        - {key: quota-gatekeeper.io/default-queue, operator: DoesNotExist}
    rules:
      - {apiGroups: [kubeflow.org], apiVersions: [v2beta1], operations: [CREATE], resources: [mpijobs], scope: Namespaced}
      - {apiGroups: [kubeflow.org], apiVersions: [v1], operations: [CREATE], resources: [tfjobs], scope: Namespaced}
    matchConditions:
      - name: would-leave-pods-running
        expression: |-
          !dyn(object).spec.?runPolicy.?cleanPodPolicy.hasValue() &&
          [dyn(object).spec[?(request.kind.kind == 'MPIJob' ? 'mpiReplicaSpecs' : 'tfReplicaSpecs')].orValue({}).map(role, role.lowerAscii())]
            .exists(roles, request.kind.kind == 'MPIJob' || 'ps' in roles && !('evaluator' in roles))
      - name: names-a-queue
        expression: |-
          [dyn(object).spec[?(request.kind.kind == 'MPIJob' ? 'mpiReplicaSpecs' : 'tfReplicaSpecs')].orValue({})]
            .exists(roles, roles.exists(role,
              (roles[role].?template.?metadata.?annotations[?'quota-gatekeeper.io/queue'].hasValue() ||
                roles[role].?template.?metadata.?labels[?'quota-gatekeeper.io/queue'].hasValue())))
  # For waitingJobs: Suspend. A Job that misses this is suspended once its pods wait.
  - name: suspend.quota-gatekeeper.io
    failurePolicy: Ignore
    admissionReviewVersions: [v1]
    sideEffects: None
    reinvocationPolicy: IfNeeded
    timeoutSeconds: 10
    clientConfig:
      service:
        name: quota-gatekeeper
        namespace: "quota-gatekeeper"
        path: /suspend
        port: 443
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: ["kube-system","quota-gatekeeper"]}
        - {key: quota-gatekeeper.io/bypass, operator: NotIn, values: ["true"]}
    rules:
      - {apiGroups: ["jobset.x-k8s.io"], apiVersions: ["*"], operations: [CREATE], resources: ["jobsets"], scope: Namespaced}
      - {apiGroups: ["kubeflow.org"], apiVersions: ["*"], operations: [CREATE], resources: ["mpijobs"], scope: Namespaced}
      - {apiGroups: ["kubeflow.org"], apiVersions: ["*"], operations: [CREATE], resources: ["pytorchjobs"], scope: Namespaced}
      - {apiGroups: ["kubeflow.org"], apiVersions: ["*"], operations: [CREATE], resources: ["tfjobs"], scope: Namespaced}
      - {apiGroups: ["ray.io"], apiVersions: ["*"], operations: [CREATE], resources: ["rayjobs"], scope: Namespaced}
      - {apiGroups: ["trainer.kubeflow.org"], apiVersions: ["*"], operations: [CREATE], resources: ["trainjobs"], scope: Namespaced}
---
# Source: quota-gatekeeper/templates/policy-bypass.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: quota-gatekeeper-placeholders
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods], scope: Namespaced}
  matchConditions:
    - name: makes-a-placeholder-or-changes-what-one-runs
      expression: |-
        (object.spec.?schedulerName.orValue('') == 'yunikorn' &&
          (object.metadata.?labels.?placeholder.orValue('') == 'true' ||
            ['internal.yunikorn.apache.org/placeholder', 'yunikorn.apache.org/placeholder']
              .exists(key, object.metadata.?annotations[?key].orValue('') == 'true'))) &&
        (oldObject == null || object.spec.containers != oldObject.spec.containers ||
          !(oldObject.spec.?schedulerName.orValue('') == 'yunikorn' &&
            (oldObject.metadata.?labels.?placeholder.orValue('') == 'true' ||
              ['internal.yunikorn.apache.org/placeholder', 'yunikorn.apache.org/placeholder']
                .exists(key, oldObject.metadata.?annotations[?key].orValue('') == 'true'))))
  validations:
    # YuniKorn's account has any name in any namespace, but is known by a right that only a scheduler has. A workload's
    # controller may have every right, and copies what a tenant wrote.
    - expression: >-
        !object.metadata.?ownerReferences.orValue([]).exists(o, o.?controller.orValue(false)) &&
        authorizer.group('').resource('pods').subresource('binding').check('create').allowed()
      reason: Forbidden
      message: >-
        only YuniKorn may make or change one of its placeholder pods; remove the label placeholder and any
        yunikorn.apache.org/placeholder annotation
---
# Source: quota-gatekeeper/templates/policy-bypass.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: quota-gatekeeper-bypass
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    objectSelector:
      matchLabels: {quota-gatekeeper.io/bypass: "true"}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        # Both subresources can change labels too.
        resources: [namespaces, namespaces/status, namespaces/finalize]
        scope: "*"
  matchConditions:
    - name: begins-a-bypass
      expression: |-
        object.metadata.?labels[?'quota-gatekeeper.io/bypass'].orValue('') == 'true' &&
        !(oldObject != null && oldObject.metadata.?labels[?'quota-gatekeeper.io/bypass'].orValue('') == 'true')
  validations:
    - expression: authorizer.group('quota-gatekeeper.io').resource('quotaqueues').check('release').allowed()
      reason: Forbidden
      message: >-
        the label quota-gatekeeper.io/bypass lets a namespace's pods skip their queues, so setting it takes the verb
        release on quotaqueues
---
# Source: quota-gatekeeper/templates/policy-bypass.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: quota-gatekeeper-node-names
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: ["kube-system","quota-gatekeeper"]}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
  matchConditions:
    - name: has-a-node
      expression: object.spec.?nodeName.orValue('') != ''
    - name: not-a-kubelets-mirror-pod
      expression: |-
        !(object.metadata.?annotations[?'kubernetes.io/config.mirror'].hasValue() &&
          'system:nodes' in request.userInfo.?groups.orValue([]))
    - name: not-from-the-daemonset-controller
      expression: |-
        !(request.userInfo.?username.orValue('') in ["system:serviceaccount:kube-system:daemon-set-controller","system:kube-controller-manager"] &&
          object.metadata.?ownerReferences.orValue([]).exists(o, o.kind == 'DaemonSet' && o.?controller.orValue(false)))
  validations:
    - expression: |-
        !(namespaceObject.metadata.?labels[?'quota-gatekeeper.io/default-queue'].hasValue() ||
          (object.?metadata.?annotations[?'quota-gatekeeper.io/queue'].hasValue() ||
            object.?metadata.?labels[?'quota-gatekeeper.io/queue'].hasValue())) ||
        namespaceObject.metadata.?labels[?'quota-gatekeeper.io/bypass'].orValue('') == 'true' &&
          !object.metadata.?annotations[?'kubernetes.io/config.mirror'].hasValue() ||
        authorizer.group('quota-gatekeeper.io').resource('quotaqueues').check('release').allowed()
      reason: Forbidden
      message: >-
        a pod with nodeName would skip its queue, and this one's could not be turned into a node affinity; remove
        nodeName and any kubernetes.io/config.mirror annotation, or ask someone with the verb release on quotaqueues
---
# Source: quota-gatekeeper/templates/policy-bypass.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: quota-gatekeeper-daemonsets
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: ["kube-system","quota-gatekeeper"]}
    resourceRules:
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [daemonsets], scope: Namespaced}
  matchConditions:
    - name: is-new-or-has-a-new-template
      expression: oldObject == null || object.spec.template != oldObject.spec.template
  validations:
    - expression: |-
        !(namespaceObject.metadata.?labels[?'quota-gatekeeper.io/default-queue'].hasValue() ||
          (object.spec.template.?metadata.?annotations[?'quota-gatekeeper.io/queue'].hasValue() ||
            object.spec.template.?metadata.?labels[?'quota-gatekeeper.io/queue'].hasValue())) ||
        authorizer.group('quota-gatekeeper.io').resource('quotaqueues').check('release').allowed()
      reason: Forbidden
      message: >-
        a DaemonSet's pods would skip their queue, so in a namespace with a default queue, or with a template that names
        a queue, creating one or changing its template takes the verb release on quotaqueues; use a Deployment instead
---
# Source: quota-gatekeeper/templates/policy-bypass.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: quota-gatekeeper-owners
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: ["kube-system","quota-gatekeeper"]}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods], scope: Namespaced}
  matchConditions:
    - name: is-a-daemonsets
      expression: |-
        object.metadata.?ownerReferences.orValue([]).exists(o, o.kind == 'DaemonSet' && o.?controller.orValue(false)) ||
        oldObject != null &&
          oldObject.metadata.?ownerReferences.orValue([]).exists(o, o.kind == 'DaemonSet' && o.?controller.orValue(false))
    - name: not-the-daemonset-controller
      expression: |-
        !(request.userInfo.?username.orValue('') in ["system:serviceaccount:kube-system:daemon-set-controller","system:kube-controller-manager"])
  variables:
    - name: wasOwned
      expression: |-
        oldObject != null &&
        oldObject.metadata.?ownerReferences.orValue([]).exists(o, o.kind == 'DaemonSet' && o.?controller.orValue(false))
  validations:
    - expression: |-
        variables.wasOwned || !namespaceObject.metadata.?labels[?'quota-gatekeeper.io/default-queue'].hasValue() ||
        authorizer.group('quota-gatekeeper.io').resource('quotaqueues').check('release').allowed()
      reason: Forbidden
      message: >-
        in a namespace with a default queue, only the DaemonSet controller may make a DaemonSet the
        controller of a pod; remove that entry from metadata.ownerReferences
    - expression: |-
        !variables.wasOwned ||
        !(namespaceObject.metadata.?labels[?'quota-gatekeeper.io/default-queue'].hasValue() ||
          (object.?metadata.?annotations[?'quota-gatekeeper.io/queue'].hasValue() ||
            object.?metadata.?labels[?'quota-gatekeeper.io/queue'].hasValue())) ||
        oldObject.metadata.?labels.orValue({}).all(key, object.metadata.?labels[?key] == oldObject.metadata.labels[?key]) ||
        authorizer.group('quota-gatekeeper.io').resource('quotaqueues').check('release').allowed()
      reason: Forbidden
      message: >-
        a DaemonSet would replace this pod with one more that skips its queue, so changing or removing the pod's labels
        takes the verb release on quotaqueues
---
# Source: quota-gatekeeper/templates/policy-controller.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: quota-gatekeeper-controller
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods], scope: Namespaced}
  matchConditions:
    - name: is-the-controller
      expression: request.userInfo.?username.orValue('') == 'system:serviceaccount:quota-gatekeeper:quota-gatekeeper'
  variables:
    - name: written
      expression: |-
        ['quota-gatekeeper.io/queue', 'quota-gatekeeper.io/admitted-at', 'quota-gatekeeper.io/flavor',
         'quota-gatekeeper.io/takeover', 'quota-gatekeeper.io/evicting',
         'autoscaling.x-k8s.io/consume-provisioning-request', 'autoscaling.x-k8s.io/provisioning-class-name']
    - name: old
      expression: oldObject.metadata.?annotations.orValue({})
    - name: new
      expression: object.metadata.?annotations.orValue({})
  validations:
    - expression: |-
        object.spec.containers == oldObject.spec.containers &&
        object.spec.?initContainers == oldObject.spec.?initContainers &&
        object.spec.?activeDeadlineSeconds == oldObject.spec.?activeDeadlineSeconds &&
        object.spec.?terminationGracePeriodSeconds == oldObject.spec.?terminationGracePeriodSeconds &&
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        (oldObject.spec.?schedulingGates.orValue([]).exists(g, g.name == 'quota-gatekeeper.io/quota')
          ? oldObject.spec.schedulingGates.all(gate,
              gate.name == 'quota-gatekeeper.io/quota' || gate in object.spec.?schedulingGates.orValue([]))
          : object.spec == oldObject.spec)
      reason: Forbidden
      message: >-
        quota-gatekeeper may only remove its own gate from a pod, and narrow where that pod runs; if a mutating webhook
        changes pods on update, exempt quota-gatekeeper's service account from it
    # The API server's time to scan a map grows with the square of its size. So past a thousand, keys are only counted.
    - expression: |-
        size(variables.new) - size(variables.written.filter(key, key in variables.new)) ==
          size(variables.old) - size(variables.written.filter(key, key in variables.old)) &&
        (size(variables.old) > 1000 ||
          variables.old.all(key, key in variables.written || variables.new[?key] == variables.old[?key]))
      reason: Forbidden
      message: >-
        quota-gatekeeper may only write its own annotations; if a mutating webhook changes pods on update, exempt
        quota-gatekeeper's service account from it
---
# Source: quota-gatekeeper/templates/policy-controller.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: quota-gatekeeper-suspensions
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: ["batch"], apiVersions: ["*"], operations: [UPDATE], resources: ["jobs"], scope: Namespaced}
      - {apiGroups: ["jobset.x-k8s.io"], apiVersions: ["*"], operations: [UPDATE], resources: ["jobsets"], scope: Namespaced}
      - {apiGroups: ["kubeflow.org"], apiVersions: ["*"], operations: [UPDATE], resources: ["mpijobs"], scope: Namespaced}
      - {apiGroups: ["kubeflow.org"], apiVersions: ["*"], operations: [UPDATE], resources: ["pytorchjobs"], scope: Namespaced}
      - {apiGroups: ["kubeflow.org"], apiVersions: ["*"], operations: [UPDATE], resources: ["tfjobs"], scope: Namespaced}
      - {apiGroups: ["ray.io"], apiVersions: ["*"], operations: [UPDATE], resources: ["rayjobs"], scope: Namespaced}
      - {apiGroups: ["trainer.kubeflow.org"], apiVersions: ["*"], operations: [UPDATE], resources: ["trainjobs"], scope: Namespaced}
  matchConditions:
    - name: is-the-controller
      expression: request.userInfo.?username.orValue('') == 'system:serviceaccount:quota-gatekeeper:quota-gatekeeper'
  variables:
    - name: flag
      expression: |-
        {"batch/jobs":["suspend"],"jobset.x-k8s.io/jobsets":["suspend"],"kubeflow.org/mpijobs":["runPolicy","suspend"],"kubeflow.org/pytorchjobs":["runPolicy","suspend"],"kubeflow.org/tfjobs":["runPolicy","suspend"],"ray.io/rayjobs":["suspend"],"trainer.kubeflow.org/trainjobs":["suspend"]}[request.resource.group + '/' + request.resource.resource]
    - name: specs
      expression: "[dyn(object).spec, dyn(oldObject).spec]"
    - name: parents
      expression: "variables.specs.map(spec, size(variables.flag) == 1 ? spec : spec[?variables.flag[0]].orValue({}))"
    - name: notes
      expression: "[object, oldObject].map(each, dyn(each).metadata.?annotations.orValue({}))"
  validations:
    - expression: |-
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        variables.specs.all(spec, spec.all(key,
          key == variables.flag[0] || variables.specs[0][?key] == variables.specs[1][?key])) &&
        variables.parents.all(parent, parent.all(key,
          key == variables.flag[size(variables.flag) - 1] || variables.parents[0][?key] == variables.parents[1][?key])) &&
        size(variables.notes[0]) - ('quota-gatekeeper.io/suspended' in variables.notes[0] ? 1 : 0) ==
          size(variables.notes[1]) - ('quota-gatekeeper.io/suspended' in variables.notes[1] ? 1 : 0) &&
        (size(variables.notes[1]) > 1000 || variables.notes[1].all(key,
          key == 'quota-gatekeeper.io/suspended' || variables.notes[0][?key] == variables.notes[1][?key]))
      reason: Forbidden
      message: >-
        quota-gatekeeper may only suspend and resume a Job; if a mutating webhook changes Jobs on update, exempt
        quota-gatekeeper's service account from it
---
# Source: quota-gatekeeper/templates/policy-controller.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: quota-gatekeeper-start-times
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [batch], apiVersions: [v1], operations: [UPDATE], resources: [jobs/status], scope: Namespaced}
  matchConditions:
    - name: is-the-controller
      expression: request.userInfo.?username.orValue('') == 'system:serviceaccount:quota-gatekeeper:quota-gatekeeper'
  variables:
    - {name: new, expression: dyn(object).status}
    - {name: old, expression: dyn(oldObject).status}
  validations:
    - expression: |-
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?annotations == oldObject.metadata.?annotations &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        oldObject.spec.suspend && !has(object.status.startTime) &&
        [variables.new, variables.old].all(status, status.all(key,
          key == 'startTime' || variables.new[?key] == variables.old[?key]))
      reason: Forbidden
      message: quota-gatekeeper may only remove the start time of a suspended Job
---
# Source: quota-gatekeeper/templates/policy-controller.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: quota-gatekeeper-ca-bundle
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [mutatingwebhookconfigurations]
        scope: Cluster
  matchConditions:
    - name: is-the-controller
      expression: request.userInfo.?username.orValue('') == 'system:serviceaccount:quota-gatekeeper:quota-gatekeeper'
  validations:
    - expression: |-
        size(object.webhooks) == size(oldObject.webhooks) &&
        object.webhooks.all(new, oldObject.webhooks.exists(old,
          new.?rules == old.?rules &&
          new.?namespaceSelector == old.?namespaceSelector &&
          new.?objectSelector == old.?objectSelector &&
          new.?matchConditions == old.?matchConditions &&
          new.?matchPolicy == old.?matchPolicy &&
          new.?failurePolicy == old.?failurePolicy &&
          new.?timeoutSeconds == old.?timeoutSeconds &&
          new.?reinvocationPolicy == old.?reinvocationPolicy &&
          new.?clientConfig.?url == old.?clientConfig.?url &&
          new.?clientConfig.?service == old.?clientConfig.?service &&
          new.name == old.name))
      reason: Forbidden
      message: quota-gatekeeper may only write the caBundle of its webhooks
---
# Source: quota-gatekeeper/templates/policy-pods.yaml
# The ledger is rebuilt from pods, so whoever can edit our gate or our keys can edit the ledger.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: quota-gatekeeper
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        # A status update can change annotations and labels too.
        resources: [pods, pods/status]
        scope: Namespaced
  matchConditions:
    # The controller holds `release`; asking the authorizer each time would only slow releases.
    - name: not-the-controller
      expression: request.userInfo.?username.orValue('') != 'system:serviceaccount:quota-gatekeeper:quota-gatekeeper'
    - name: touches-our-gate-or-keys
      expression: |-
        oldObject == null ? object.metadata.?annotations[?'quota-gatekeeper.io/admitted-at'].hasValue() : (
          (oldObject.spec.?schedulingGates.orValue([]).exists(g, g.name == 'quota-gatekeeper.io/quota') &&
            !object.spec.?schedulingGates.orValue([]).exists(g, g.name == 'quota-gatekeeper.io/quota')) ||
          (['quota-gatekeeper.io/queue', 'quota-gatekeeper.io/application', 'quota-gatekeeper.io/application-label',
           'quota-gatekeeper.io/gang', 'quota-gatekeeper.io/gang-size', 'quota-gatekeeper.io/gang-reserve',
           'quota-gatekeeper.io/gang-topology', 'quota-gatekeeper.io/index-node-labels', 'quota-gatekeeper.io/flavor'] + ['quota-gatekeeper.io/user', 'quota-gatekeeper.io/admitted-at',
           'quota-gatekeeper.io/evicting']).exists(key,
            object.metadata.?annotations[?key] != oldObject.metadata.?annotations[?key] ||
            object.metadata.?labels[?key] != oldObject.metadata.?labels[?key]))
  variables:
    - name: mayRelease
      expression: authorizer.group('quota-gatekeeper.io').resource('quotaqueues').check('release').allowed()
    - name: wasGated
      expression: oldObject != null && oldObject.spec.?schedulingGates.orValue([]).exists(g, g.name == 'quota-gatekeeper.io/quota')
    # A release may write the queue in another spelling than the pod's manifest, which must stay applicable.
    - name: queues
      expression: |-
        [oldObject, object]
          .map(pod, pod.metadata.?annotations[?'quota-gatekeeper.io/queue'].orValue('').lowerAscii())
          .map(queue, queue in ['', 'root'] || queue.startsWith('root.') ? queue : 'root.' + queue)
    - name: onlyRespellsTheQueue
      expression: |-
        variables.queues[0] != '' && variables.queues[0] == variables.queues[1] &&
        (['quota-gatekeeper.io/queue', 'quota-gatekeeper.io/application', 'quota-gatekeeper.io/application-label',
         'quota-gatekeeper.io/gang', 'quota-gatekeeper.io/gang-size', 'quota-gatekeeper.io/gang-reserve',
         'quota-gatekeeper.io/gang-topology', 'quota-gatekeeper.io/index-node-labels', 'quota-gatekeeper.io/flavor'] + ['quota-gatekeeper.io/user', 'quota-gatekeeper.io/admitted-at',
         'quota-gatekeeper.io/evicting']).all(key,
          !(object.metadata.?labels[?key] != oldObject.metadata.?labels[?key]) &&
          (key == 'quota-gatekeeper.io/queue' ||
            !(object.metadata.?annotations[?key] != oldObject.metadata.?annotations[?key])))
  # Only requests that touch our gate or our keys get this far.
  validations:
    # The webhook strips the annotation, so a new pod that has it was never sent to the webhook.
    - expression: oldObject != null || variables.mayRelease
      reason: Forbidden
      message: >-
        the annotation quota-gatekeeper.io/admitted-at is written only when a pod is released; remove it
        from the new pod
    - expression: >-
        !variables.wasGated ||
        object.spec.?schedulingGates.orValue([]).exists(g, g.name == 'quota-gatekeeper.io/quota') ||
        variables.mayRelease
      reason: Forbidden
      message: >-
        the gate quota-gatekeeper.io/quota comes off when the pod fits its queue; removing it by hand takes
        the verb release on quotaqueues
    - expression: >-
        !variables.wasGated ||
        object.metadata.?annotations[?'quota-gatekeeper.io/admitted-at'] ==
        oldObject.metadata.?annotations[?'quota-gatekeeper.io/admitted-at'] ||
        variables.mayRelease
      reason: Forbidden
      message: >-
        the annotation quota-gatekeeper.io/admitted-at is written only when a pod is released; writing it
        by hand takes the verb release on quotaqueues
    - expression: >-
        !variables.wasGated ||
        object.metadata.?annotations[?'quota-gatekeeper.io/user'] ==
        oldObject.metadata.?annotations[?'quota-gatekeeper.io/user'] ||
        request.userInfo.?username.orValue('').startsWith('system:serviceaccount:') ||
        variables.mayRelease
      reason: Forbidden
      message: >-
        the annotation quota-gatekeeper.io/user is written when a pod is created; only a service account may
        name another user
    - expression: oldObject == null || variables.wasGated || variables.onlyRespellsTheQueue || variables.mayRelease
      reason: Forbidden
      message: >-
        the quota-gatekeeper.io/ annotations and labels of a pod can change only while it is gated; create
        a new pod instead, or ask someone with the verb release on quotaqueues
---
# Source: quota-gatekeeper/templates/policy-priority.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: quota-gatekeeper-priority
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: ["kube-system","quota-gatekeeper"]}
    resourceRules:
      # A status update can change annotations too.
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods, pods/status, replicationcontrollers], scope: Namespaced}
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments, replicasets, statefulsets], scope: Namespaced}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [cronjobs, jobs/status], scope: Namespaced}
      - {apiGroups: ["batch"], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: ["jobs"], scope: Namespaced}
      - {apiGroups: ["jobset.x-k8s.io"], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: ["jobsets"], scope: Namespaced}
      - {apiGroups: ["kubeflow.org"], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: ["mpijobs"], scope: Namespaced}
      - {apiGroups: ["kubeflow.org"], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: ["pytorchjobs"], scope: Namespaced}
      - {apiGroups: ["kubeflow.org"], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: ["tfjobs"], scope: Namespaced}
      - {apiGroups: ["ray.io"], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: ["rayjobs"], scope: Namespaced}
      - {apiGroups: ["trainer.kubeflow.org"], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: ["trainjobs"], scope: Namespaced}
  matchConditions:
    - name: has-a-priority
      expression: |-
        object.metadata.?annotations[?'quota-gatekeeper.io/priority'].hasValue() || request.resource.group in ['', 'apps', 'batch'] && (
          object.spec.?template.?metadata.?annotations[?'quota-gatekeeper.io/priority'].hasValue() ||
          object.spec.?jobTemplate.?metadata.?annotations[?'quota-gatekeeper.io/priority'].hasValue() ||
          object.spec.?jobTemplate.?spec.?template.?metadata.?annotations[?'quota-gatekeeper.io/priority'].hasValue())
    # These only copy a template, which was checked when it was written.
    - name: not-a-built-in-controller
      expression: |-
        !(request.userInfo.?username.orValue('') in ["system:kube-controller-manager","system:serviceaccount:quota-gatekeeper:quota-gatekeeper","system:serviceaccount:kube-system:job-controller","system:serviceaccount:kube-system:cronjob-controller","system:serviceaccount:kube-system:deployment-controller","system:serviceaccount:kube-system:replicaset-controller","system:serviceaccount:kube-system:statefulset-controller","system:serviceaccount:kube-system:replication-controller","system:serviceaccount:kube-system:daemon-set-controller"])
  variables:
    - name: isBuiltIn
      expression: request.resource.group in ['', 'apps', 'batch']
    - name: jobKinds
      expression: "[\"jobset.x-k8s.io/JobSet\",\"kubeflow.org/PyTorchJob\",\"kubeflow.org/TFJob\",\"kubeflow.org/MPIJob\",\"ray.io/RayJob\",\"trainer.kubeflow.org/TrainJob\"]"
    - name: new
      expression: |-
        [dyn(object)].map(it,
          it == null ? [] :
          request.kind.kind == 'Pod' ? [it.metadata] :
          request.kind.kind == 'CronJob' && variables.isBuiltIn ?
            [it.spec.jobTemplate.spec.template.?metadata.orValue({}), it.spec.jobTemplate.?metadata.orValue({})] :
          (variables.isBuiltIn ? [it.spec.?template.?metadata.orValue({})] : []) +
          (variables.isBuiltIn && request.kind.kind != 'Job' || it.metadata.?ownerReferences.orValue([]).exists(owner,
            owner.?controller.orValue(false) && owner.apiVersion.split('/')[0] + '/' + owner.kind in variables.jobKinds)
            ? [] : [it.metadata]))[0]
    - name: newTexts
      expression: variables.new.map(it, string(it.?annotations[?'quota-gatekeeper.io/priority'].orValue('0')))
    - name: newValues
      expression: "variables.newTexts.map(text, text.matches(r'^[-+]?[0-9]{1,9}$') ? int(text) : 0)"
    - name: newQueue
      expression: |-
        (variables.new.map(it, string(it.?annotations[?'quota-gatekeeper.io/queue'].orValue(
          it.?labels[?'quota-gatekeeper.io/queue'].orValue('')))).filter(queue, queue != '') +
        [variables.isBuiltIn ? string(namespaceObject.metadata.?labels[?'quota-gatekeeper.io/default-queue'].orValue('')) : ''])
          .map(queue, queue.trim().lowerAscii()).map(queue, queue.startsWith('root.') ? queue.substring(5) : queue)[0]
    - name: old
      expression: |-
        [dyn(oldObject)].map(it,
          it == null ? [] :
          request.kind.kind == 'Pod' ? [it.metadata] :
          request.kind.kind == 'CronJob' && variables.isBuiltIn ?
            [it.spec.jobTemplate.spec.template.?metadata.orValue({}), it.spec.jobTemplate.?metadata.orValue({})] :
          (variables.isBuiltIn ? [it.spec.?template.?metadata.orValue({})] : []) +
          (variables.isBuiltIn && request.kind.kind != 'Job' || it.metadata.?ownerReferences.orValue([]).exists(owner,
            owner.?controller.orValue(false) && owner.apiVersion.split('/')[0] + '/' + owner.kind in variables.jobKinds)
            ? [] : [it.metadata]))[0]
    - name: oldTexts
      expression: variables.old.map(it, string(it.?annotations[?'quota-gatekeeper.io/priority'].orValue('0')))
    - name: oldValues
      expression: "variables.oldTexts.map(text, text.matches(r'^[-+]?[0-9]{1,9}$') ? int(text) : 0)"
    - name: oldQueue
      expression: |-
        (variables.old.map(it, string(it.?annotations[?'quota-gatekeeper.io/queue'].orValue(
          it.?labels[?'quota-gatekeeper.io/queue'].orValue('')))).filter(queue, queue != '') +
        [variables.isBuiltIn ? string(namespaceObject.metadata.?labels[?'quota-gatekeeper.io/default-queue'].orValue('')) : ''])
          .map(queue, queue.trim().lowerAscii()).map(queue, queue.startsWith('root.') ? queue.substring(5) : queue)[0]
    # What anyone may write: up to a pod's own priority, and up to what the object had in this queue.
    - name: allowed
      expression: |-
        [0, request.kind.kind == 'Pod' ? int(object.spec.?priority.orValue(0)) : 0] +
        (variables.oldQueue == variables.newQueue ? variables.oldValues : [])
  validations:
    - expression: variables.newTexts.all(text, text in variables.oldTexts || text.matches(r'^[-+]?[0-9]{1,9}$'))
      message: quota-gatekeeper.io/priority must be a whole number of up to nine digits, such as "100" or "-5"
    - expression: |-
        variables.newValues.all(value, variables.allowed.exists(most, value <= most)) ||
        [''].filter(queue, false)
          .exists(queue, (variables.newQueue + '.').startsWith(queue + '.')) ||
        authorizer.group('quota-gatekeeper.io').resource('quotaqueues').check('release').allowed()
      reason: Forbidden
      messageExpression: >-
        'raising quota-gatekeeper.io/priority takes the verb release on quotaqueues, or being an owner of ' +
        (variables.newQueue == '' ? 'the queue that this object names in quota-gatekeeper.io/queue' :
        'queue ' + variables.newQueue) + '; anyone may write 0 or less'
---
# Source: quota-gatekeeper/templates/policy-queues.yaml
# The checks on amounts that the QuotaQueue definition cannot hold.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: quota-gatekeeper-queues
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [quota-gatekeeper.io]
        apiVersions: [v1alpha1]
        operations: [CREATE, UPDATE]
        resources: [quotaqueues]
        scope: Cluster
  matchConditions:
    # A queue stored while this policy was absent can still be labelled, and lose its finalizers.
    - name: spec-changes
      expression: oldObject == null || object.metadata.generation != oldObject.metadata.generation
  variables:
    - name: max
      expression: |-
        dyn(object).?spec.orValue(null) == null || dyn(object).spec.?max.orValue(null) == null
          ? {} : dyn(object).spec.max
    - name: maxBadNames
      expression: |-
        variables.max.filter(name,
          name != 'pods' && (name.startsWith('count/') ||
          name.matches(r'(^|\.)resource\.k8s\.io/') && !name.endsWith('.deviceclass.resource.k8s.io/devices') ||
          !name.matches(
          r'^((requests|limits)\.)?(cpu|vcore|memory|ephemeral-storage|hugepages-[0-9]+([KMGT]i|[kMGT])?|' +
          r'[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$')))
    - name: maxBadAmounts
      expression: |-
        variables.max.filter(name, ![variables.max[name]].all(amount,
          type(amount) == string
            ? size(amount) <= 64 && (
                amount.matches(r'^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$') ||
                amount.matches(r'^(100(\.0+)?|[0-9]{1,2}(\.[0-9]+)?)%$'))
            : (type(amount) == int || type(amount) == double) && double(amount) >= 0.0))
    - name: guaranteed
      expression: |-
        dyn(object).?spec.orValue(null) == null || dyn(object).spec.?guaranteed.orValue(null) == null
          ? {} : dyn(object).spec.guaranteed
    - name: guaranteedBadNames
      expression: |-
        variables.guaranteed.filter(name,
          name != 'pods' && (name.startsWith('count/') ||
          name.matches(r'(^|\.)resource\.k8s\.io/') && !name.endsWith('.deviceclass.resource.k8s.io/devices') ||
          !name.matches(
          r'^((requests|limits)\.)?(cpu|vcore|memory|ephemeral-storage|hugepages-[0-9]+([KMGT]i|[kMGT])?|' +
          r'[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$')))
    - name: guaranteedBadAmounts
      expression: |-
        variables.guaranteed.filter(name, ![variables.guaranteed[name]].all(amount,
          type(amount) == string
            ? size(amount) <= 64 && (
                amount.matches(r'^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$') ||
                amount.matches(r'^(100(\.0+)?|[0-9]{1,2}(\.[0-9]+)?)%$'))
            : (type(amount) == int || type(amount) == double) && double(amount) >= 0.0))
    - name: userMax
      expression: |-
        dyn(object).?spec.orValue(null) == null || dyn(object).spec.?userMax.orValue(null) == null
          ? {} : dyn(object).spec.userMax
    - name: userMaxBadNames
      expression: |-
        variables.userMax.filter(name,
          name != 'pods' && (name.startsWith('count/') ||
          name.matches(r'(^|\.)resource\.k8s\.io/') && !name.endsWith('.deviceclass.resource.k8s.io/devices') ||
          !name.matches(
          r'^((requests|limits)\.)?(cpu|vcore|memory|ephemeral-storage|hugepages-[0-9]+([KMGT]i|[kMGT])?|' +
          r'[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$')))
    - name: userMaxBadAmounts
      expression: |-
        variables.userMax.filter(name, ![variables.userMax[name]].all(amount,
          type(amount) == string
            ? size(amount) <= 64 && (
                amount.matches(r'^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$') ||
                amount.matches(r'^(100(\.0+)?|[0-9]{1,2}(\.[0-9]+)?)%$'))
            : (type(amount) == int || type(amount) == double) && double(amount) >= 0.0))
    - name: surge
      expression: |-
        dyn(object).?spec.orValue(null) == null || dyn(object).spec.?surge.orValue(null) == null
          ? {} : dyn(object).spec.surge
    - name: surgeBadNames
      expression: |-
        variables.surge.filter(name,
          name != 'pods' && (name.startsWith('count/') ||
          name.matches(r'(^|\.)resource\.k8s\.io/') && !name.endsWith('.deviceclass.resource.k8s.io/devices') ||
          !name.matches(
          r'^((requests|limits)\.)?(cpu|vcore|memory|ephemeral-storage|hugepages-[0-9]+([KMGT]i|[kMGT])?|' +
          r'[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$')))
    - name: surgeBadAmounts
      expression: |-
        variables.surge.filter(name, ![variables.surge[name]].all(amount,
          type(amount) == string
            ? size(amount) <= 64 && (
                amount.matches(r'^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$') ||
                amount.matches(r'^(100(\.0+)?|[0-9]{1,2}(\.[0-9]+)?)%$'))
            : (type(amount) == int || type(amount) == double) && double(amount) >= 0.0))
    - name: budget
      expression: |-
        dyn(object).?spec.orValue(null) == null || dyn(object).spec.?budget.orValue(null) == null
          ? {} : dyn(object).spec.budget
    - name: budgetBadNames
      expression: |-
        variables.budget.filter(name,
          name != 'pods' && (name.startsWith('count/') ||
          name.matches(r'(^|\.)resource\.k8s\.io/') && !name.endsWith('.deviceclass.resource.k8s.io/devices') ||
          !name.matches(
          r'^((requests|limits)\.)?(cpu|vcore|memory|ephemeral-storage|hugepages-[0-9]+([KMGT]i|[kMGT])?|' +
          r'[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$')))
    - name: budgetBadAmounts
      expression: |-
        variables.budget.filter(name, ![variables.budget[name]].all(amount,
          type(amount) == string
            ? size(amount) <= 64 && (
                amount.matches(r'^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$') ||
                amount.matches(r'^(100(\.0+)?|[0-9]{1,2}(\.[0-9]+)?)%$'))
            : (type(amount) == int || type(amount) == double) && double(amount) >= 0.0))
    - name: unlent
      expression: |-
        dyn(object).?spec.orValue(null) == null || dyn(object).spec.?unlent.orValue(null) == null
          ? {} : dyn(object).spec.unlent
    - name: unlentBadNames
      expression: |-
        variables.unlent.filter(name,
          name != 'pods' && (name.startsWith('count/') ||
          name.matches(r'(^|\.)resource\.k8s\.io/') && !name.endsWith('.deviceclass.resource.k8s.io/devices') ||
          !name.matches(
          r'^((requests|limits)\.)?(cpu|vcore|memory|ephemeral-storage|hugepages-[0-9]+([KMGT]i|[kMGT])?|' +
          r'[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$')))
    - name: unlentBadAmounts
      expression: |-
        variables.unlent.filter(name, ![variables.unlent[name]].all(amount,
          type(amount) == string
            ? size(amount) <= 64 && (
                amount.matches(r'^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$') ||
                amount.matches(r'^(100(\.0+)?|[0-9]{1,2}(\.[0-9]+)?)%$'))
            : (type(amount) == int || type(amount) == double) && double(amount) >= 0.0))
    - name: flavors
      expression: |-
        dyn(object).?spec.orValue(null) == null || dyn(object).spec.?flavors.orValue(null) == null
          ? [] : dyn(object).spec.flavors
    # Each is a list of the faults in one entry, and each fault is the entry's name and the resource.
    - name: maxBadNamesOfFlavors
      expression: |-
        variables.flavors.filter(entry, entry.?max.orValue(null) != null).map(entry,
          entry.max.filter(name,
            name != 'pods' && (name.startsWith('count/') ||
            name.matches(r'(^|\.)resource\.k8s\.io/') && !name.endsWith('.deviceclass.resource.k8s.io/devices') ||
            !name.matches(
            r'^((requests|limits)\.)?(cpu|vcore|memory|ephemeral-storage|hugepages-[0-9]+([KMGT]i|[kMGT])?|' +
            r'[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$'))
          ).map(name, [string(entry.name), string(name)])).filter(faults, size(faults) > 0)
    - name: maxBadAmountsOfFlavors
      expression: |-
        variables.flavors.filter(entry, entry.?max.orValue(null) != null).map(entry,
          entry.max.filter(name, ![entry.max[name]].all(amount,
            type(amount) == string
              ? size(amount) <= 64 && (
                  amount.matches(r'^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$') ||
                  amount.matches(r'^(100(\.0+)?|[0-9]{1,2}(\.[0-9]+)?)%$'))
              : (type(amount) == int || type(amount) == double) && double(amount) >= 0.0)
          ).map(name, [string(entry.name), string(name)])).filter(faults, size(faults) > 0)
    # Each is a list of the faults in one entry, and each fault is the entry's name and the resource.
    - name: guaranteedBadNamesOfFlavors
      expression: |-
        variables.flavors.filter(entry, entry.?guaranteed.orValue(null) != null).map(entry,
          entry.guaranteed.filter(name,
            name != 'pods' && (name.startsWith('count/') ||
            name.matches(r'(^|\.)resource\.k8s\.io/') && !name.endsWith('.deviceclass.resource.k8s.io/devices') ||
            !name.matches(
            r'^((requests|limits)\.)?(cpu|vcore|memory|ephemeral-storage|hugepages-[0-9]+([KMGT]i|[kMGT])?|' +
            r'[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$'))
          ).map(name, [string(entry.name), string(name)])).filter(faults, size(faults) > 0)
    - name: guaranteedBadAmountsOfFlavors
      expression: |-
        variables.flavors.filter(entry, entry.?guaranteed.orValue(null) != null).map(entry,
          entry.guaranteed.filter(name, ![entry.guaranteed[name]].all(amount,
            type(amount) == string
              ? size(amount) <= 64 && (
                  amount.matches(r'^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$') ||
                  amount.matches(r'^(100(\.0+)?|[0-9]{1,2}(\.[0-9]+)?)%$'))
              : (type(amount) == int || type(amount) == double) && double(amount) >= 0.0)
          ).map(name, [string(entry.name), string(name)])).filter(faults, size(faults) > 0)
    # Each is a list of the faults in one entry, and each fault is the entry's name and the resource.
    - name: budgetBadNamesOfFlavors
      expression: |-
        variables.flavors.filter(entry, entry.?budget.orValue(null) != null).map(entry,
          entry.budget.filter(name,
            name != 'pods' && (name.startsWith('count/') ||
            name.matches(r'(^|\.)resource\.k8s\.io/') && !name.endsWith('.deviceclass.resource.k8s.io/devices') ||
            !name.matches(
            r'^((requests|limits)\.)?(cpu|vcore|memory|ephemeral-storage|hugepages-[0-9]+([KMGT]i|[kMGT])?|' +
            r'[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$'))
          ).map(name, [string(entry.name), string(name)])).filter(faults, size(faults) > 0)
    - name: budgetBadAmountsOfFlavors
      expression: |-
        variables.flavors.filter(entry, entry.?budget.orValue(null) != null).map(entry,
          entry.budget.filter(name, ![entry.budget[name]].all(amount,
            type(amount) == string
              ? size(amount) <= 64 && (
                  amount.matches(r'^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$') ||
                  amount.matches(r'^(100(\.0+)?|[0-9]{1,2}(\.[0-9]+)?)%$'))
              : (type(amount) == int || type(amount) == double) && double(amount) >= 0.0)
          ).map(name, [string(entry.name), string(name)])).filter(faults, size(faults) > 0)
    # Each is a list of the faults in one entry, and each fault is the entry's name and the resource.
    - name: unlentBadNamesOfFlavors
      expression: |-
        variables.flavors.filter(entry, entry.?unlent.orValue(null) != null).map(entry,
          entry.unlent.filter(name,
            name != 'pods' && (name.startsWith('count/') ||
            name.matches(r'(^|\.)resource\.k8s\.io/') && !name.endsWith('.deviceclass.resource.k8s.io/devices') ||
            !name.matches(
            r'^((requests|limits)\.)?(cpu|vcore|memory|ephemeral-storage|hugepages-[0-9]+([KMGT]i|[kMGT])?|' +
            r'[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$'))
          ).map(name, [string(entry.name), string(name)])).filter(faults, size(faults) > 0)
    - name: unlentBadAmountsOfFlavors
      expression: |-
        variables.flavors.filter(entry, entry.?unlent.orValue(null) != null).map(entry,
          entry.unlent.filter(name, ![entry.unlent[name]].all(amount,
            type(amount) == string
              ? size(amount) <= 64 && (
                  amount.matches(r'^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$') ||
                  amount.matches(r'^(100(\.0+)?|[0-9]{1,2}(\.[0-9]+)?)%$'))
              : (type(amount) == int || type(amount) == double) && double(amount) >= 0.0)
          ).map(name, [string(entry.name), string(name)])).filter(faults, size(faults) > 0)
    # For each window, the window and its flavors' entries.
    - name: windows
      expression: |-
        dyn(object).?spec.orValue(null) == null || dyn(object).spec.?windows.orValue(null) == null
          ? [] : dyn(object).spec.windows.map(window, [window] + window.?flavors.orValue([]))
    - name: maxBadNamesOfWindows
      expression: |-
        variables.windows.map(entries, entries.filter(entry, entry.?max.orValue(null) != null).map(entry,
          entry.max.filter(name,
            name != 'pods' && (name.startsWith('count/') ||
            name.matches(r'(^|\.)resource\.k8s\.io/') && !name.endsWith('.deviceclass.resource.k8s.io/devices') ||
            !name.matches(
            r'^((requests|limits)\.)?(cpu|vcore|memory|ephemeral-storage|hugepages-[0-9]+([KMGT]i|[kMGT])?|' +
            r'[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$'))
          )).filter(names, size(names) > 0)).filter(faults, size(faults) > 0)
    - name: maxBadAmountsOfWindows
      expression: |-
        variables.windows.map(entries, entries.filter(entry, entry.?max.orValue(null) != null).map(entry,
          entry.max.filter(name, ![entry.max[name]].all(amount,
            type(amount) == string
              ? size(amount) <= 64 && (
                  amount.matches(r'^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$') ||
                  amount.matches(r'^(100(\.0+)?|[0-9]{1,2}(\.[0-9]+)?)%$'))
              : (type(amount) == int || type(amount) == double) && double(amount) >= 0.0)
          )).filter(names, size(names) > 0)).filter(faults, size(faults) > 0)
    - name: guaranteedBadNamesOfWindows
      expression: |-
        variables.windows.map(entries, entries.filter(entry, entry.?guaranteed.orValue(null) != null).map(entry,
          entry.guaranteed.filter(name,
            name != 'pods' && (name.startsWith('count/') ||
            name.matches(r'(^|\.)resource\.k8s\.io/') && !name.endsWith('.deviceclass.resource.k8s.io/devices') ||
            !name.matches(
            r'^((requests|limits)\.)?(cpu|vcore|memory|ephemeral-storage|hugepages-[0-9]+([KMGT]i|[kMGT])?|' +
            r'[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$'))
          )).filter(names, size(names) > 0)).filter(faults, size(faults) > 0)
    - name: guaranteedBadAmountsOfWindows
      expression: |-
        variables.windows.map(entries, entries.filter(entry, entry.?guaranteed.orValue(null) != null).map(entry,
          entry.guaranteed.filter(name, ![entry.guaranteed[name]].all(amount,
            type(amount) == string
              ? size(amount) <= 64 && (
                  amount.matches(r'^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$') ||
                  amount.matches(r'^(100(\.0+)?|[0-9]{1,2}(\.[0-9]+)?)%$'))
              : (type(amount) == int || type(amount) == double) && double(amount) >= 0.0)
          )).filter(names, size(names) > 0)).filter(faults, size(faults) > 0)
  validations:
    - expression: size(variables.maxBadNamesOfWindows) == 0
      messageExpression: >-
        'spec.windows[].max: no pod can request "' + string(variables.maxBadNamesOfWindows[0][0][0]) +
        '"; write cpu, memory,
        ephemeral-storage, pods, hugepages-2Mi, a name with a domain such as nvidia.com/gpu, a limit such as
        limits.cpu, or CLASS.deviceclass.resource.k8s.io/devices'
    - expression: size(variables.maxBadAmountsOfWindows) == 0
      messageExpression: >-
        'spec.windows[].max.' + string(variables.maxBadAmountsOfWindows[0][0][0]) +
        ': must be a quantity of 0 or more, such as
        10, 0.5, 500m, 10G or 10Gi, or a percentage of at most 100%'
    - expression: size(variables.guaranteedBadNamesOfWindows) == 0
      messageExpression: >-
        'spec.windows[].guaranteed: no pod can request "' + string(variables.guaranteedBadNamesOfWindows[0][0][0]) +
        '"; write cpu, memory,
        ephemeral-storage, pods, hugepages-2Mi, a name with a domain such as nvidia.com/gpu, a limit such as
        limits.cpu, or CLASS.deviceclass.resource.k8s.io/devices'
    - expression: size(variables.guaranteedBadAmountsOfWindows) == 0
      messageExpression: >-
        'spec.windows[].guaranteed.' + string(variables.guaranteedBadAmountsOfWindows[0][0][0]) +
        ': must be a quantity of 0 or more, such as
        10, 0.5, 500m, 10G or 10Gi, or a percentage of at most 100%'
    - expression: |-
        variables.windows.all(entries, entries.exists(entry,
          entry.?max.orValue(null) != null || entry.?guaranteed.orValue(null) != null))
      message: "spec.windows: a window changes nothing; give it a max or a guaranteed"
    - expression: |-
        ([variables.budget] + variables.flavors.map(entry, entry.?budget.orValue(null))).all(amounts,
          amounts == null || amounts.all(name, type(amounts[name]) != string || !amounts[name].endsWith('%')))
      message: "a budget takes no percentage; write hours, such as {nvidia.com/gpu: 5000}"
    - expression: |-
        ([variables.unlent] + variables.flavors.map(entry, entry.?unlent.orValue(null))).all(amounts,
          amounts == null || amounts.all(name, type(amounts[name]) != string || !amounts[name].endsWith('%')))
      message: "unlent takes no percentage; write an amount, such as {nvidia.com/gpu: 2}"
    - expression: size(variables.maxBadNamesOfFlavors) == 0
      messageExpression: >-
        'spec.flavors[' + string(variables.maxBadNamesOfFlavors[0][0][0]) + '].max: no pod can request "' +
        string(variables.maxBadNamesOfFlavors[0][0][1]) +
        '"; write cpu, memory,
        ephemeral-storage, pods, hugepages-2Mi, a name with a domain such as nvidia.com/gpu, a limit such as
        limits.cpu, or CLASS.deviceclass.resource.k8s.io/devices'
    - expression: size(variables.maxBadAmountsOfFlavors) == 0
      messageExpression: >-
        'spec.flavors[' + string(variables.maxBadAmountsOfFlavors[0][0][0]) + '].max.' +
        string(variables.maxBadAmountsOfFlavors[0][0][1]) +
        ': must be a quantity of 0 or more, such as
        10, 0.5, 500m, 10G or 10Gi, or a percentage of at most 100%'
    - expression: size(variables.guaranteedBadNamesOfFlavors) == 0
      messageExpression: >-
        'spec.flavors[' + string(variables.guaranteedBadNamesOfFlavors[0][0][0]) + '].guaranteed: no pod can request "' +
        string(variables.guaranteedBadNamesOfFlavors[0][0][1]) +
        '"; write cpu, memory,
        ephemeral-storage, pods, hugepages-2Mi, a name with a domain such as nvidia.com/gpu, a limit such as
        limits.cpu, or CLASS.deviceclass.resource.k8s.io/devices'
    - expression: size(variables.guaranteedBadAmountsOfFlavors) == 0
      messageExpression: >-
        'spec.flavors[' + string(variables.guaranteedBadAmountsOfFlavors[0][0][0]) + '].guaranteed.' +
        string(variables.guaranteedBadAmountsOfFlavors[0][0][1]) +
        ': must be a quantity of 0 or more, such as
        10, 0.5, 500m, 10G or 10Gi, or a percentage of at most 100%'
    - expression: size(variables.budgetBadNamesOfFlavors) == 0
      messageExpression: >-
        'spec.flavors[' + string(variables.budgetBadNamesOfFlavors[0][0][0]) + '].budget: no pod can request "' +
        string(variables.budgetBadNamesOfFlavors[0][0][1]) +
        '"; write cpu, memory,
        ephemeral-storage, pods, hugepages-2Mi, a name with a domain such as nvidia.com/gpu, a limit such as
        limits.cpu, or CLASS.deviceclass.resource.k8s.io/devices'
    - expression: size(variables.budgetBadAmountsOfFlavors) == 0
      messageExpression: >-
        'spec.flavors[' + string(variables.budgetBadAmountsOfFlavors[0][0][0]) + '].budget.' +
        string(variables.budgetBadAmountsOfFlavors[0][0][1]) +
        ': must be a quantity of 0 or more, such as
        10, 0.5, 500m, 10G or 10Gi, or a percentage of at most 100%'
    - expression: size(variables.unlentBadNamesOfFlavors) == 0
      messageExpression: >-
        'spec.flavors[' + string(variables.unlentBadNamesOfFlavors[0][0][0]) + '].unlent: no pod can request "' +
        string(variables.unlentBadNamesOfFlavors[0][0][1]) +
        '"; write cpu, memory,
        ephemeral-storage, pods, hugepages-2Mi, a name with a domain such as nvidia.com/gpu, a limit such as
        limits.cpu, or CLASS.deviceclass.resource.k8s.io/devices'
    - expression: size(variables.unlentBadAmountsOfFlavors) == 0
      messageExpression: >-
        'spec.flavors[' + string(variables.unlentBadAmountsOfFlavors[0][0][0]) + '].unlent.' +
        string(variables.unlentBadAmountsOfFlavors[0][0][1]) +
        ': must be a quantity of 0 or more, such as
        10, 0.5, 500m, 10G or 10Gi, or a percentage of at most 100%'
    - expression: size(variables.maxBadNames) == 0
      messageExpression: >-
        'spec.max: no pod can request "' + string(variables.maxBadNames[0]) +
        '"; write cpu, memory,
        ephemeral-storage, pods, hugepages-2Mi, a name with a domain such as nvidia.com/gpu, a limit such as
        limits.cpu, or CLASS.deviceclass.resource.k8s.io/devices'
    - expression: size(variables.maxBadAmounts) == 0
      messageExpression: >-
        'spec.max.' + string(variables.maxBadAmounts[0]) +
        ': must be a quantity of 0 or more, such as
        10, 0.5, 500m, 10G or 10Gi, or a percentage of at most 100%'
    - expression: size(variables.guaranteedBadNames) == 0
      messageExpression: >-
        'spec.guaranteed: no pod can request "' + string(variables.guaranteedBadNames[0]) +
        '"; write cpu, memory,
        ephemeral-storage, pods, hugepages-2Mi, a name with a domain such as nvidia.com/gpu, a limit such as
        limits.cpu, or CLASS.deviceclass.resource.k8s.io/devices'
    - expression: size(variables.guaranteedBadAmounts) == 0
      messageExpression: >-
        'spec.guaranteed.' + string(variables.guaranteedBadAmounts[0]) +
        ': must be a quantity of 0 or more, such as
        10, 0.5, 500m, 10G or 10Gi, or a percentage of at most 100%'
    - expression: size(variables.userMaxBadNames) == 0
      messageExpression: >-
        'spec.userMax: no pod can request "' + string(variables.userMaxBadNames[0]) +
        '"; write cpu, memory,
        ephemeral-storage, pods, hugepages-2Mi, a name with a domain such as nvidia.com/gpu, a limit such as
        limits.cpu, or CLASS.deviceclass.resource.k8s.io/devices'
    - expression: size(variables.userMaxBadAmounts) == 0
      messageExpression: >-
        'spec.userMax.' + string(variables.userMaxBadAmounts[0]) +
        ': must be a quantity of 0 or more, such as
        10, 0.5, 500m, 10G or 10Gi, or a percentage of at most 100%'
    - expression: size(variables.surgeBadNames) == 0
      messageExpression: >-
        'spec.surge: no pod can request "' + string(variables.surgeBadNames[0]) +
        '"; write cpu, memory,
        ephemeral-storage, pods, hugepages-2Mi, a name with a domain such as nvidia.com/gpu, a limit such as
        limits.cpu, or CLASS.deviceclass.resource.k8s.io/devices'
    - expression: size(variables.surgeBadAmounts) == 0
      messageExpression: >-
        'spec.surge.' + string(variables.surgeBadAmounts[0]) +
        ': must be a quantity of 0 or more, such as
        10, 0.5, 500m, 10G or 10Gi, or a percentage of at most 100%'
    - expression: size(variables.budgetBadNames) == 0
      messageExpression: >-
        'spec.budget: no pod can request "' + string(variables.budgetBadNames[0]) +
        '"; write cpu, memory,
        ephemeral-storage, pods, hugepages-2Mi, a name with a domain such as nvidia.com/gpu, a limit such as
        limits.cpu, or CLASS.deviceclass.resource.k8s.io/devices'
    - expression: size(variables.budgetBadAmounts) == 0
      messageExpression: >-
        'spec.budget.' + string(variables.budgetBadAmounts[0]) +
        ': must be a quantity of 0 or more, such as
        10, 0.5, 500m, 10G or 10Gi, or a percentage of at most 100%'
    - expression: size(variables.unlentBadNames) == 0
      messageExpression: >-
        'spec.unlent: no pod can request "' + string(variables.unlentBadNames[0]) +
        '"; write cpu, memory,
        ephemeral-storage, pods, hugepages-2Mi, a name with a domain such as nvidia.com/gpu, a limit such as
        limits.cpu, or CLASS.deviceclass.resource.k8s.io/devices'
    - expression: size(variables.unlentBadAmounts) == 0
      messageExpression: >-
        'spec.unlent.' + string(variables.unlentBadAmounts[0]) +
        ': must be a quantity of 0 or more, such as
        10, 0.5, 500m, 10G or 10Gi, or a percentage of at most 100%'
---
# Source: quota-gatekeeper/templates/policy-workloads.yaml
# A key on a workload's own metadata that never reaches its pods would leave them without quota, and say nothing.
# This only warns. It sees a Job as the webhook has left it, so it also tells of a key that missed the webhook.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: quota-gatekeeper-workloads
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Ignore
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: ["kube-system","quota-gatekeeper"]}
    resourceRules:
      - apiGroups: [""]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: ["replicationcontrollers"]
        scope: "*"
      - apiGroups: ["apps"]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: ["daemonsets","deployments","replicasets","statefulsets"]
        scope: "*"
      - apiGroups: ["argoproj.io"]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: ["rollouts"]
        scope: "*"
      - apiGroups: ["batch"]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: ["cronjobs","jobs"]
        scope: "*"
      - apiGroups: ["jobset.x-k8s.io"]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: ["jobsets"]
        scope: "*"
      - apiGroups: ["kubeflow.org"]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: ["mpijobs","pytorchjobs","tfjobs"]
        scope: "*"
      - apiGroups: ["kubernetes.dask.org"]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: ["daskclusters"]
        scope: "*"
      - apiGroups: ["leaderworkerset.x-k8s.io"]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: ["leaderworkersets"]
        scope: "*"
      - apiGroups: ["ray.io"]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: ["rayclusters","rayjobs","rayservices"]
        scope: "*"
      - apiGroups: ["scheduling.k8s.io"]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: ["podgroups"]
        scope: "*"
      - apiGroups: ["scheduling.volcano.sh"]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: ["podgroups"]
        scope: "*"
      - apiGroups: ["scheduling.x-k8s.io"]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: ["podgroups"]
        scope: "*"
      - apiGroups: ["sparkoperator.k8s.io"]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: ["sparkapplications"]
        scope: "*"
      - apiGroups: ["trainer.kubeflow.org"]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: ["trainjobs"]
        scope: "*"
  matchConditions:
    # Controllers copy keys to what they make, as from a Deployment to its ReplicaSets, and nobody reads their warnings.
    - name: has-no-controller
      expression: "!object.metadata.?ownerReferences.orValue([]).exists(o, o.?controller.orValue(false))"
    - name: has-our-keys
      expression: |-
        ['quota-gatekeeper.io/queue', 'quota-gatekeeper.io/application', 'quota-gatekeeper.io/application-label',
         'quota-gatekeeper.io/gang', 'quota-gatekeeper.io/gang-size', 'quota-gatekeeper.io/gang-reserve',
         'quota-gatekeeper.io/gang-topology', 'quota-gatekeeper.io/index-node-labels', 'quota-gatekeeper.io/flavor'].exists(key,
          object.metadata.?labels[?key].hasValue() || object.metadata.?annotations[?key].hasValue())
  variables:
    - name: resource
      expression: request.resource.group + '/' + request.resource.resource
    # Tools such as kustomize put one key both on a workload such as a Deployment and on its template.
    - name: templates
      expression: |-
        !(request.resource.group in ['', 'apps', 'batch', 'argoproj.io']) ? [] :
        [object.?spec.?template, object.?spec.?jobTemplate, object.?spec.?jobTemplate.?spec.?template]
          .map(template, dyn(template.?metadata.orValue({})))
    # Beside a priority, the queue says whose owners may raise that priority.
    - name: stray
      expression: |-
        ['quota-gatekeeper.io/queue', 'quota-gatekeeper.io/application', 'quota-gatekeeper.io/application-label',
         'quota-gatekeeper.io/gang', 'quota-gatekeeper.io/gang-size', 'quota-gatekeeper.io/gang-reserve',
         'quota-gatekeeper.io/gang-topology', 'quota-gatekeeper.io/index-node-labels', 'quota-gatekeeper.io/flavor'].filter(key,
          ['labels', 'annotations'].exists(place,
            dyn(object.metadata)[?place][?key].hasValue() &&
            !(key == 'quota-gatekeeper.io/queue' && object.metadata.?annotations[?'quota-gatekeeper.io/priority'].hasValue()) &&
            !(place + ' of ' + variables.resource in ["labels of kubernetes.dask.org/daskclusters","annotations of kubernetes.dask.org/daskclusters","labels of sparkoperator.k8s.io/sparkapplications"]) &&
            !variables.templates.exists(template,
              dyn(object.metadata)[?place][?key] in [template.?labels[?key], template.?annotations[?key]])))
    - name: belongs
      expression: |-
        {
          "/replicationcontrollers": "spec.template.metadata",
          "apps/daemonsets": "spec.template.metadata",
          "apps/deployments": "spec.template.metadata",
          "apps/replicasets": "spec.template.metadata",
          "apps/statefulsets": "spec.template.metadata",
          "argoproj.io/rollouts": "spec.template.metadata",
          "batch/cronjobs": "spec.jobTemplate.spec.template.metadata",
          "batch/jobs": "spec.template.metadata, which gets a Job's own only at creation, and only if it has none for that setting",
          "jobset.x-k8s.io/jobsets": "spec.replicatedJobs[].template.spec.template.metadata",
          "kubeflow.org/mpijobs": "spec.mpiReplicaSpecs.*.template.metadata",
          "kubeflow.org/pytorchjobs": "spec.pytorchReplicaSpecs.*.template.metadata",
          "kubeflow.org/tfjobs": "spec.tfReplicaSpecs.*.template.metadata",
          "leaderworkerset.x-k8s.io/leaderworkersets": "the metadata of each template in spec.leaderWorkerTemplate",
          "ray.io/rayclusters": "spec.headGroupSpec.template.metadata and spec.workerGroupSpecs[].template.metadata",
          "ray.io/rayjobs": "the metadata of each template in spec.rayClusterSpec",
          "ray.io/rayservices": "the metadata of each template in spec.rayClusterConfig",
          "sparkoperator.k8s.io/sparkapplications": "spec.driver.annotations and spec.executor.annotations",
          "trainer.kubeflow.org/trainjobs": "spec.runtimePatches[].trainingRuntimeSpec.template.spec.replicatedJobs[].template.spec.template.metadata",
        }[?variables.resource].orValue('the metadata of its pods')
  validations:
    - expression: size(variables.stray) == 0
      message: a quota-gatekeeper.io/ key has no effect on this object's own metadata; put it on its pod template
      messageExpression: >-
        variables.stray.join(', ') + ': no effect on the metadata of the ' + request.kind.kind +
        ' itself. Such keys belong in ' + variables.belongs + '.'
---
# Source: quota-gatekeeper/templates/policy-bypass.yaml
# A placeholder is paid for by its gang's reservation, and anyone can write what marks one.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: quota-gatekeeper-placeholders
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: quota-gatekeeper-placeholders
  validationActions: [Deny]
---
# Source: quota-gatekeeper/templates/policy-bypass.yaml
# Whoever may create or edit a namespace could otherwise pass any max. Anyone who may edit it can end the bypass.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: quota-gatekeeper-bypass
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: quota-gatekeeper-bypass
  validationActions: [Deny]
---
# Source: quota-gatekeeper/templates/policy-bypass.yaml
# What adds the gate has taken nodeName off every pod of a queue where that can be done, except in a bypassed namespace.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: quota-gatekeeper-node-names
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: quota-gatekeeper-node-names
  validationActions: [Deny]
---
# Source: quota-gatekeeper/templates/policy-bypass.yaml
# A DaemonSet's pods are never gated.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: quota-gatekeeper-daemonsets
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: quota-gatekeeper-daemonsets
  validationActions: [Deny]
---
# Source: quota-gatekeeper/templates/policy-bypass.yaml
# A DaemonSet's pods are not charged to their namespace's default queue, and anyone can write an owner. A pod that loses
# a label may leave its DaemonSet, which then makes one more.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: quota-gatekeeper-owners
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: quota-gatekeeper-owners
  validationActions: [Deny]
---
# Source: quota-gatekeeper/templates/policy-controller.yaml
# RBAC can only let the controller patch every field of every pod. This leaves it what a release writes.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: quota-gatekeeper-controller
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: quota-gatekeeper-controller
  validationActions: [Deny]
---
# Source: quota-gatekeeper/templates/policy-controller.yaml
# This leaves the right to patch a Job what a suspension writes.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: quota-gatekeeper-suspensions
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: quota-gatekeeper-suspensions
  validationActions: [Deny]
---
# Source: quota-gatekeeper/templates/policy-controller.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: quota-gatekeeper-start-times
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: quota-gatekeeper-start-times
  validationActions: [Deny]
---
# Source: quota-gatekeeper/templates/policy-controller.yaml
# With other rules or another address, the webhook could change any object in the cluster.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: quota-gatekeeper-ca-bundle
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: quota-gatekeeper-ca-bundle
  validationActions: [Deny]
---
# Source: quota-gatekeeper/templates/policy-pods.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: quota-gatekeeper
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: quota-gatekeeper
  validationActions: [Deny]
---
# Source: quota-gatekeeper/templates/policy-priority.yaml
# Who may move work ahead in a queue. The annotation of a child Job, such as a JobSet's, has no effect.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: quota-gatekeeper-priority
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: quota-gatekeeper-priority
  validationActions: [Deny]
---
# Source: quota-gatekeeper/templates/policy-queues.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: quota-gatekeeper-queues
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: quota-gatekeeper-queues
  validationActions: [Deny]
---
# Source: quota-gatekeeper/templates/policy-workloads.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: quota-gatekeeper-workloads
  labels:
    app.kubernetes.io/name: quota-gatekeeper
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: quota-gatekeeper-workloads
  validationActions: [Warn]
