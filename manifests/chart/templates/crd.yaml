{{- /* A template, not a file in crds/, because Helm never upgrades those. */ -}}
{{- $duration := `self.matches(r'^(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+$')` -}}
{{- define "gatekeeper.capacityFrom" -}}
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
{{- end -}}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: quotaqueues.quota-gatekeeper.io
  labels:
    {{- include "gatekeeper.labels" . | nindent 4 }}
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
                  {{- include "gatekeeper.capacityFrom" . | nindent 18 }}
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
                        {{- include "gatekeeper.capacityFrom" . | nindent 24 }}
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
                    - rule: {{ $duration }}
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
                    - rule: {{ $duration }} && self.matches('[1-9]')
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
                    - rule: {{ $duration }} && (!self.matches('[1-9]') || self.contains('d') || (duration(self) >= duration('1s') && duration(self) <= duration('8760h')))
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
                        - rule: size(self) == 0 || {{ $duration }}
                          message: must be a duration such as 90s, 30m or 1h30m, or "" for never
                    whenRunningFor:
                      type: string
                      maxLength: 32
                      description: >-
                        Evict a pod, or suspend its Job, once it has run this long and others wait for its quota, such
                        as 12h or 3d. It goes to the back of the line. An event warns its owner up to 10 minutes
                        before. Never with "" or 0s, or if no level sets it.
                      x-kubernetes-validations:
                        - rule: size(self) == 0 || {{ $duration }}
                          message: must be a duration such as 30m, 12h or 3d, or "" for never
                    minRuntime:
                      type: string
                      maxLength: 32
                      description: >-
                        whenBorrowing and whenOutranked wait until each victim has been released for this long, and
                        take no other victim instead. 5m, if no level sets it.
                      x-kubernetes-validations:
                        - rule: {{ $duration }}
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
