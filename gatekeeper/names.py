"""The names that users and manifests rely on. None of them may change."""

PRODUCT = "quota-gatekeeper"
GROUP = "quota-gatekeeper.io"

#: Scheduling gate of a pod. It is added when a pod of a queue is created, and removed when the pod has quota.
GATE = f"{GROUP}/quota"

#: Annotation or label of a pod. Its queue, such as `ml.training`, in any letter case and with or without `root.`. The
#: annotation comes first. The release writes it.
QUEUE = f"{GROUP}/queue"
#: Label of a namespace. The queue of its pods that name none. They may name another only if a `namespaces` list on that
#: queue's path matches the namespace. A pod that is given this queue gets this key as an annotation, and follows the
#: label for as long as it waits.
DEFAULT_QUEUE = f"{GROUP}/default-queue"
#: Label of a namespace. With `true`, its new pods get no gate, and are charged all the same. `gatekeeper bypass` sets
#: it, which takes the verb `release`.
BYPASS = f"{GROUP}/bypass"
#: Annotation of a pod. Names its application, within its namespace and queue.
APPLICATION = f"{GROUP}/application"
#: Annotation of a pod. The key of a label whose value names its application.
APPLICATION_LABEL = f"{GROUP}/application-label"
#: Annotation of a pod. With `auto`, its gang's minimum is read from the object that runs it. With `none` it is not,
#: whatever the queue's `gangs` says. A declared size or reserve comes first.
GANG = f"{GROUP}/gang"
#: Annotation of a pod. With `"9"`, nine members are released together or none. From 1 to 999,999,999, and not beside a
#: reserve. Where members disagree, the largest counts. Pods that have failed, are terminating or have another gate do
#: not count. Members beyond the size are ordinary requests.
GANG_SIZE = f"{GROUP}/gang-size"
#: Annotation of a pod. The whole gang's minimum, this pod included, such as `cpu=5,memory=20Gi`. It takes the names
#: that a queue's `max` does, each once, with no percentages and at least one amount above 0. Where members disagree,
#: the largest of each resource counts. The webhook warns if it omits a resource that the path limits.
GANG_RESERVE = f"{GROUP}/gang-reserve"
#: Annotation of a pod. A node label, such as `topology.kubernetes.io/zone`: all of the pod's gang runs on nodes with
#: one value of it. It replaces the queue's `gangTopology`, and an empty value switches that off.
GANG_TOPOLOGY = f"{GROUP}/gang-topology"
#: Annotation of a pod. With `{"my-key": ["a", "b"]}`, the pod of index 0 gets the node selector `my-key=a`, and so on.
#: The index is an indexed Job's completion index or a StatefulSet's pod index, and 0 is the first value even with
#: `ordinals`. A pod with no index, an index past the list or a conflicting `nodeSelector` is refused.
#: `manifests/examples/indexed-job-racks.yaml` uses it.
INDEX_NODE_LABELS = f"{GROUP}/index-node-labels"
#: Annotation of a pod. With `"h100,l4"`, the pod takes only these flavors, in this order. The release replaces the
#: value with the flavors that the pod was given.
FLAVOR = f"{GROUP}/flavor"
#: Annotation of a pod, or of a Job or another kind that can be suspended. A whole number of up to nine digits, such as
#: `"100"`, which replaces the priority in the order of the queue. It evicts nobody, and a Job's own replaces its pods'.
#: Whoever may edit the object may lower the number, or set it to 0 or less. Any other number takes the verb `release`,
#: or owning the queue. A number of 0 or less never puts a pod ahead of where its PriorityClass would.
PRIORITY = f"{GROUP}/priority"
#: Annotation of a pod. The user that the pod counts for. It is written on a new pod, and on a new Job's template: the
#: creator's name, unless a service account names another user. A pod with a controlling owner keeps what its template
#: says. A pod without the annotation counts for its own service account. All pods of a gang, or of an application that
#: has a name, count for the user of the earliest released pod that still exists.
USER = f"{GROUP}/user"
#: Annotation of a pod. The time of its release, such as `2027-01-15T08:00:00Z`. It is stripped from new pods.
ADMITTED_AT = f"{GROUP}/admitted-at"
#: Annotation of a pod. A new leader writes it on one gated pod, to see that its watch has caught up. The release
#: removes it.
TAKEOVER = f"{GROUP}/takeover"
#: Annotation of a pod. The cause for which the pod, with its gang, is about to be evicted. A new leader that finds it
#: finishes the eviction.
EVICTING = f"{GROUP}/evicting"
#: Annotation of a Job, or of another kind that can be suspended. With `true` or `again`, we have suspended the Job and
#: will resume it: remove the annotation to keep the Job suspended yourself. `resumed-by-hand` records that someone else
#: resumed it. With `never`, which you may set, we do not suspend it.
SUSPENDED = f"{GROUP}/suspended"
#: Annotation of a ReplicaSet, a StatefulSet or a Job. `gatekeeper bypass` writes the time here, since any change has
#: the object's controller try at once to create the pods that it lacks.
RETRIED_AT = f"{GROUP}/retried-at"
#: Label of a ProvisioningRequest or a PodTemplate that we made. The request's name.
PROVISION = f"{GROUP}/provisioning-request"

SERVICE = PRODUCT
LEASE = PRODUCT
CERTIFICATE_SECRET = f"{PRODUCT}-tls"
WEBHOOK_CONFIGURATION = PRODUCT
# The API server calls webhook configurations in name order, and YuniKorn's sets `schedulerName`.
YUNIKORN_WEBHOOK_CONFIGURATION = f"zz-{PRODUCT}"
