"""What the engine is told, and what it answers. Times are seconds since the epoch."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from typing import NamedTuple

from gatekeeper.core.model.calendar import Period, Span, Zone
from gatekeeper.core.model.resources import Key, Resources, Size, key
from gatekeeper.core.model.selectors import Taint, Term, Toleration

ROOT = "root"
#: An object's namespace and name.
Name = tuple[str, str]


class Mode(StrEnum):
    ENFORCE = "Enforce"
    OBSERVE = "Observe"
    HOLD = "Hold"


class WaitingJobs(StrEnum):
    AUTO = "Auto"
    SUSPEND = "Suspend"
    GATE = "Gate"


class Reason(StrEnum):
    """Why a pod waits, in events, in `gatekeeper why` and in metrics. A message gives the numbers and the way out."""

    #: A level of the queue's path has too little free, or the pod is a driver, and drivers with no worker hold half of
    #: a level. Way out: wait, request less, or raise the max.
    QUOTA_EXCEEDED = "QuotaExceeded"
    #: The pod exceeds a queue's max or its user's limit. Way out: request less, use another queue, or raise the max.
    EXCEEDS_MAX = "ExceedsMax"
    #: Too few members exist or can be released, an automatic gang's object cannot be read, or a gang annotation was
    #: edited into a malformed one. Way out: create the others, lower `quota-gatekeeper.io/gang-size`, or correct what
    #: the message names.
    GANG_INCOMPLETE = "GangIncomplete"
    #: Free quota is kept for a request ahead of the pod. Way out: wait, or use a higher priority.
    SAVING_UP = "SavingUp"
    #: A level runs all the applications that it may. Way out: wait, or raise `maxApplications`.
    MAX_APPLICATIONS = "MaxApplications"
    #: The pod's user has reached a level's `userMax`, or a YuniKorn user or group limit. Way out: wait, or raise it.
    USER_LIMIT = "UserLimit"
    #: A level is in `Hold`. Way out: set `Enforce`.
    QUEUE_HELD = "QueueHeld"
    #: The pod's queue does not exist. Way out: create it, or correct the annotation.
    QUEUE_NOT_FOUND = "QueueNotFound"
    #: The pod's queue has children. Way out: name a leaf.
    QUEUE_NOT_LEAF = "QueueNotLeaf"
    #: The pod's queue or an ancestor is invalid, and was never valid. Way out: correct that queue.
    QUEUE_INVALID = "QueueInvalid"
    #: The queue is closed to the pod's namespace. Way out: use another queue, or add to `namespaces`.
    NAMESPACE_NOT_ALLOWED = "NamespaceNotAllowed"
    #: A level limits `limits.cpu` or `limits.memory`, and the pod sets none. Way out: create it again with limits.
    LIMITS_REQUIRED = "LimitsRequired"
    #: The pod has another scheduling gate. Way out: wait, or name that gate in the chart's `ignoreGates`.
    OTHER_GATE = "OtherGate"
    #: The pod's release is refused, keeps failing or timing out, or cannot be written: its annotations are too near
    #: 256 KiB, or its namespace is gone. Way out: correct what the message names.
    RELEASE_REFUSED = "ReleaseRefused"
    #: The pod rules out every flavor that its queue has for it, or requires the nodes of a flavor that the queue does
    #: not list. Way out: change its node selector, its affinity or `quota-gatekeeper.io/flavor`.
    NO_FLAVOR = "NoFlavor"
    #: The queue limits devices, and one of the pod's ResourceClaims does not exist yet or cannot be counted. Way out:
    #: create the claim, or its template.
    CLAIM_NOT_FOUND = "ClaimNotFound"
    #: Other pods are being evicted for the pod. Way out: wait for them to end.
    RECLAIMING = "Reclaiming"
    #: The application's last pods found no nodes, or did not start; or a Job's earlier pods are still ending. Way
    #: out: wait, or correct what the message names.
    BACKING_OFF = "BackingOff"
    #: The pod's gang has its quota, and runs where its first member finds a node. Way out: wait, or ask why that member
    #: has no node.
    PLACING = "Placing"
    #: The pod's gang has its quota, and a ProvisioningRequest asks for all of its nodes. Way out: wait.
    PROVISIONING = "Provisioning"
    #: A level has used up its `budget` of a resource that the pod needs. Way out: wait until it renews, or raise it.
    BUDGET_SPENT = "BudgetSpent"


class Provisioning(NamedTuple):
    """How a flavor asks the autoscaler for a gang's nodes."""

    class_name: str
    parameters: tuple[tuple[str, str], ...] = ()


class Flavor(NamedTuple):
    """A kind of node."""

    name: str
    nodes: Term
    #: If not empty, the flavor is only for pods that request one of these resources.
    resources: tuple[str, ...] = ()
    #: What the release adds to the pod's tolerations.
    tolerations: tuple[Toleration, ...] = ()
    provisioning: Provisioning | None = None


class Node(NamedTuple):
    labels: Mapping[str, str]
    #: These two are known only while some queue evicts for others, or some gang has a topology.
    allocatable: Resources = Size({})
    taints: tuple[Taint, ...] = ()


class EvictionRules(NamedTuple):
    """When a queue's pods may be evicted. In a spec, `None` takes the nearest ancestor's rule."""

    when_borrowing: bool | None = None
    when_outranked: bool | None = None
    #: Seconds that a released pod may go without a node. 0: for ever.
    when_unstarted_for: float | None = None
    min_runtime: float | None = None
    #: Seconds that a unit may run while others wait. 0: for ever.
    when_running_for: float | None = None

    @property
    def for_others(self) -> bool:
        """Whether the queue's pods may be evicted for a request."""
        return bool(self.when_borrowing or self.when_outranked)


class Switch(NamedTuple):
    """A moment at which another window, or none, comes into force in a queue, and the queue's max from then on."""

    at: float
    window: str
    max: Resources


@dataclass(frozen=True, slots=True)
class QueueSpec:
    """One queue's own settings, with percentages resolved. `None` takes the nearest ancestor's."""

    #: The full path, such as `root.ml.training`.
    name: str
    #: `max` and `guaranteed` include each flavor's amounts, under `resources.key(resource, flavor)`.
    max: Resources = field(default_factory=dict)
    guaranteed: Resources = field(default_factory=dict)
    #: The part of `guaranteed` that the ancestors keep free for the queue. It may be written larger than that.
    unlent: Resources = field(default_factory=dict)
    max_applications: int | None = None
    namespaces: tuple[str, ...] | None = None
    mode: Mode | None = None
    #: Seconds that a request waits before free quota is saved up for it. Infinity: nothing is ever saved up.
    backfill_for: float | None = None
    gang_timeout: float | None = None
    #: The node label in whose value a gang's nodes must agree. Empty: there is none.
    gang_topology: str | None = None
    waiting_jobs: WaitingJobs | None = None
    prefer_fitting_nodes: bool | None = None
    #: Why the queue is invalid. Its whole subtree then waits.
    problem: str | None = None
    #: Why the queue's object is invalid, while this spec, the last valid one, stays in force.
    flaw: str | None = None
    #: What is amiss in a queue that works all the same.
    warnings: tuple[str, ...] = ()
    #: Limits by user and by group within this subtree, which may include `APPLICATIONS`. Each unlisted user has a limit
    #: of their own, the size of `*`. Each listed group is one pool.
    user_limits: Mapping[str, Resources] = field(default_factory=dict)
    group_limits: Mapping[str, Resources] = field(default_factory=dict)
    #: What a leaf may hold even if that takes its ancestors past their max.
    overdraft: Resources = field(default_factory=dict)
    #: The flavors that the queue may use, best first, and whether a pod takes every flavor that has room.
    flavors: tuple[Flavor, ...] | None = None
    any_flavor: bool | None = None
    #: The cluster's other flavors that have `resources`. A pod that requires their nodes waits.
    unlisted_flavors: tuple[Flavor, ...] = ()
    #: Whether one of the queue's own limits names devices, by their class or by its extended resource.
    limits_devices: bool = False
    eviction: EvictionRules = field(default_factory=EvictionRules)
    surge: Resources = field(default_factory=dict)
    #: The most that the autoscaler can buy. `surge` never passes the ceiling.
    ceiling: Resources = field(default_factory=dict)
    weight: int = 1
    #: The half-life of the history that fair share counts, in seconds. 0: only present use counts.
    usage_half_life: float | None = None
    #: What the subtree may use in a period, in thousandths of a unit times hours, under the keys of `max`.
    budget: Resources = field(default_factory=dict)
    budget_period: Period | None = None
    time_zone: Zone | None = None
    #: The window that `max` and `guaranteed` are from, if any is open, and the switches of the coming week.
    window: str = ""
    switches: tuple[Switch, ...] = ()
    #: When the queue's object was created.
    created: float = 0.0


class Principal(NamedTuple):
    """A user, a group or the lone drivers: a set of pods with limits of its own within a queue."""

    kind: str
    name: str


#: The drivers, heads and launchers that have no released worker. With a user's name, only that user's.
DRIVERS = Principal("drivers", "")


class Constraints(NamedTuple):
    """The nodes that a pod itself asks for."""

    selector: Term = ()
    #: The terms of the pod's required node affinity, of which a node must match one. `None` if the pod has none.
    terms: tuple[Term, ...] | None = None


class Claim(NamedTuple):
    """A ResourceClaim that pods name, and so may share."""

    uid: str
    devices: Size


class Devices(NamedTuple):
    """A claim's devices under one key. A level is charged for them once, however many pods hold the claim."""

    claim: str
    key: Key
    amount: int


def devices_of(claims: Iterable[Claim], flavors: tuple[str, ...]) -> list[Devices]:
    counts = [(claim.uid, name, count) for claim in claims for name, count in claim.devices.items()]
    return [Devices(uid, key(name, flavor), count) for uid, name, count in counts for flavor in flavors]


class Owner(NamedTuple):
    api_version: str
    kind: str
    name: str
    uid: str


class EvictionCause(StrEnum):
    BORROWING = "Borrowing"
    OUTRANKED = "Outranked"
    UNSTARTED = "Unstarted"
    #: A gang that could not get nodes let go. Its Job is suspended, which takes no right to evict.
    UNPLACED = "Unplaced"
    RUN_LIMIT = "RunLimit"


class JobTie(NamedTuple):
    """What a pod's Job makes of the pod's eviction."""

    #: The topmost Job's UID, or empty if that Job cannot be suspended.
    suspends: str = ""
    #: Whether the loss of the pod alone could count against the Job.
    loss_counts: bool = True
    #: The seconds that the Job may run.
    deadline: float | None = None


class Protection(IntEnum):
    """How far a pod is protected from eviction for another pod."""

    NONE = 0
    GOES_LAST = 1
    NEVER = 2


class Role(NamedTuple):
    name: str
    count: int  # type: ignore[assignment]
    #: One member's size, by the role's pod template. `None` if the role has no template.
    size: Size | None
    constraints: Constraints | None = None
    tolerations: tuple[Toleration, ...] = ()


@dataclass(frozen=True, slots=True)
class GangSpec:
    """The minimum that a pod declares for its application."""

    size: int = 0
    reserve: Size | None = None
    #: Overrides the queue's `gang_timeout`.
    timeout: float | None = None
    #: Whether a lost member's place is kept for its replacement.
    keeps_places: bool = True
    #: A minimum read from the object that runs the pods: its `roles`, a `floor` for the total, and its `origin`.
    roles: tuple[Role, ...] = ()
    floor: Size | None = None
    origin: str = ""
    #: For each role, its pods' ResourceClaimTemplates. Only the sources read these, to count the devices.
    claim_templates: tuple[tuple[str, tuple[str, ...]], ...] = ()
    #: Whether the members' shared claims come on top of `reserve`. A reserve that a user declares includes them.
    claims_on_top: bool = False


#: The value of `Progress.members` for a Job that is the whole application.
EVERY_MEMBER = 2**31


class Progress(NamedTuple):
    """What a Job, or one pod that has succeeded, shows of an application's members that have already run."""

    application: str
    role: str
    #: How many of the gang's members belong to the Job or pod, and how many more pods it will run to their end.
    members: int
    left: int
    #: The `gang-size` that the pods declare, if any.
    size: int = 0


class Verdict(NamedTuple):
    """Why a pod waits. Where a limit is the cause, `queue` is the limit's level, and the later fields its numbers."""

    reason: Reason
    message: str
    queue: str | None = None
    resource: str | None = None
    wanted: int | None = None
    free: int | None = None
    max: int | None = None
    #: Whether the API server refused an eviction for the pod. Only the leader can know that.
    eviction_refused: bool = False


@dataclass(slots=True, kw_only=True)
class Pod:
    """A live pod of some queue. The engine never changes one: a change is a new record."""

    uid: str
    namespace: str
    name: str
    queue: str
    #: What the pod asks for, with the devices of its unshared claims. `Member.assignment` is what it is charged.
    demand: Size
    created: float
    #: Whether the pod has our scheduling gate.
    gated: bool
    priority: int = 0
    #: What replaces `priority` in the order of the pod's queue, and nowhere else.
    order: int | None = None
    #: The application's name, unique within the queue. Empty: the pod is an application by itself.
    application: str = ""
    #: Whether an annotation or a label names the application, and not just an owner.
    named: bool = False
    gang: GangSpec | None = None
    #: The role of its gang that the pod counts toward. A pod whose role is not in `GangSpec.roles` is an extra.
    role: str = ""
    #: The pod's own choice of `gang_topology`, if it makes one.
    topology: str | None = None
    #: The ProvisioningRequest that a released pod with no node consumes.
    consumes: str = ""
    #: When we released the pod.
    admitted_at: float | None = None
    deleted_at: float | None = None
    bound: bool = False
    #: Whether one of its containers has started.
    started: bool = False
    #: When its kubelet took it up. The seconds that it may run, by its own deadline, and may take to stop.
    started_at: float | None = None
    deadline: float | None = None
    grace: int = 30
    #: The node that holds the pod or, while the pod is gated, the only node that its affinity allows.
    node: str = ""
    constraints: Constraints | None = None
    #: For a gated pod: a node that can reach all of its volumes matches one of these terms. Empty: any node can.
    volumes: tuple[Term, ...] = ()
    #: The flavors that a gated pod asks for, best first, or that a released pod was given.
    flavors: tuple[str, ...] = ()
    claims: tuple[Claim, ...] = ()
    #: Why the devices of one of the pod's claims are not known, as a whole message.
    missing_claim: str = ""
    #: The object that people know the pod by, such as its Job or Deployment.
    owner: Owner | None = None
    #: Whether the pod is a Deployment's or a StatefulSet's, so that its place is kept for its replacement.
    serving: bool = False
    #: Whether the pod is a driver, head or launcher whose workers no gang reserves for.
    driver: bool = False
    protection: Protection = Protection.NONE
    job: JobTie | None = None
    #: Whether the pod belongs to a gang whose minimum is not known, so that it is evicted only with its application.
    in_gang: bool = False
    #: Whether the cluster shows that the pod is to go, by our intent on the pod or by its Job's suspension; and why.
    condemned: bool = False
    evicted_for: EvictionCause | None = None
    #: While the pod is gated: its tolerations.
    tolerations: tuple[Toleration, ...] = ()
    #: Whether pods of lower priority may be evicted for this pod.
    may_outrank: bool = True
    #: The default queue of the pod's namespace.
    default_queue: str | None = None
    #: The `limits.*` resources for which the pod sets no limit.
    unlimited: tuple[str, ...] = ()
    #: A reason to wait that has nothing to do with the pod's queue, such as another gate.
    obstacle: Verdict | None = None
    #: The pod's Deployment or the like, as `KIND/NAME`, and the pod's revision of that or of its StatefulSet.
    deployment: str = ""
    revision: str = ""
    #: Whether the pod has node preferences of its own, which ours would dilute.
    prefers_nodes: bool = False
    user: str = ""
    group: str = ""
    #: Whether the pod may use its queue's `overdraft`.
    may_overdraw: bool = True
    #: Whether the pod is a scheduler's stand-in for a member. The reservation pays for it, and lasts while it lives.
    placeholder: bool = False

    @property
    def priority_in_line(self) -> int:
        """Anyone may write an `order` of 0 or less, so such an order never raises a priority."""
        if self.order is None:
            return self.priority
        return self.order if self.order > 0 else min(self.order, self.priority)

    @property
    def bypassed(self) -> bool:
        """Whether the pod runs without ever having passed the gate."""
        return not self.gated and self.admitted_at is None

    @property
    def constraints_with_volumes(self) -> Constraints | None:
        if not self.volumes:
            return self.constraints
        selector, terms = self.constraints or Constraints()
        return Constraints(selector, tuple(own + term for own in terms or ((),) for term in self.volumes))

    @property
    def unreleasable(self) -> bool:
        """Whether the API server is known to refuse the pod's release, before any write."""
        return self.obstacle is not None and self.obstacle.reason is Reason.RELEASE_REFUSED


@dataclass(slots=True, kw_only=True)
class Workload(Pod):
    """A request without a pod: a suspended Job, described as the first pod that it would make.

    Its release resumes the Job. `Engine.forget` then keeps what the Workload was charged for the Job's pods.
    """

    #: Whether it stands for a further pod of a Job that is being resumed, so that its release needs no write.
    is_extra: bool = False


class Shape(NamedTuple):
    """Pods of one request that are alike to a scheduler."""

    pods: int
    size: Size
    constraints: Constraints | None
    tolerations: tuple[Toleration, ...]
    flavor: Flavor | None
    #: One of the pods, if any exists yet.
    sample: Pod | None = None


class Provision(NamedTuple):
    """The wish for one ProvisioningRequest. A new leader arrives at an equal name, and so finds the old request."""

    name: str
    flavor: Flavor
    shapes: tuple[Shape, ...]
    #: A member of the gang, which gives the namespace and the owner.
    pod: Pod
    #: What the nodes must meet besides the flavor.
    nodes: Term = ()


class Outcome(StrEnum):
    PENDING = "Pending"
    #: The autoscaler has found no capacity, and will try again.
    SHORT = "Short"
    PROVISIONED = "Provisioned"
    FAILED = "Failed"


class Provisioned(NamedTuple):
    """What has become of a ProvisioningRequest."""

    outcome: Outcome
    created: float
    class_name: str = ""
    message: str = ""
    #: What the pods must select to get the request's nodes.
    nodes: Term = ()


class Supply(NamedTuple):
    """What is known of the nodes that a gang's released members lack."""

    #: Whether an autoscaler has said that it cannot supply a member, and whether one is starting a node for a member.
    refused: bool = False
    starting: bool = False
    #: The autoscaler's and the scheduler's last words.
    autoscaler: str = ""
    scheduler: str = ""


@dataclass(frozen=True, slots=True, eq=False)
class Release:
    """The decision to release one pod, or a gang's first members. The pods are already charged to `queue`."""

    queue: str
    pods: list[Pod]
    #: Whether this release admits a gang.
    gang: bool
    #: Why the pods would have waited, had every level enforced its limits.
    observed: Verdict | None
    #: The queue's `generation` when the release was decided, or `None` if a reservation paid for the release.
    generation: int | None
    #: By UID, the flavors to which a pod is to be held, best first. Any one of a pod's flavors will do. Their `nodes`
    #: include the gang's zone. A pod that has only a zone gets a flavor with no name.
    flavors: Mapping[str, tuple[Flavor, ...]] = field(default_factory=dict)
    #: By UID, the name and the class of the ProvisioningRequest that a pod consumes.
    consumes: Mapping[str, tuple[str, str]] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, eq=False)
class Eviction:
    """The decision to evict one pod, or a whole gang, from `queue`."""

    queue: str
    pods: list[Pod]
    cause: EvictionCause
    #: The message to the victims and their owner: why they are evicted, and for whom.
    message: str
    #: The waiting pod that the eviction makes room for.
    beneficiary: Pod | None = None
    #: Whether the eviction is only reported, because a queue is in `Observe`.
    observed: bool = False
    #: The Jobs to suspend, by UID. Their pods come first in `pods`, and only the others are evicted.
    jobs: frozenset[str] = frozenset()
    #: Whether the intent must be written on the last pod before the first write.
    needs_intent: bool = False
    #: Whether this only warns of an eviction to come. It is then `observed` too.
    warns: bool = False


class BackOff(NamedTuple):
    """The pause of an application's revision whose pods did not start."""

    pause: float = 0.0
    began: float = 0.0
    forgotten_at: float = 0.0
    #: The places that have failed, the latest last: a flavor, or `flavor/zone`. With no flavors, the flavor is empty.
    failed: tuple[str, ...] = ()
    #: Whether the application may go to another place during the pause, and to none that has failed.
    moves: bool = False
    #: A digest of the pod that found no node in the latest place. Other gangs with such a pod try that place last.
    shape: str = ""
    #: Whether the application's pods count as no older than `began`, so that they stand at the back of the line.
    requeues: bool = False
    #: What went wrong. A new leader does not know.
    cause: str = ""


class Past(NamedTuple):
    """A history of use: what a queue, and each of a leaf's users, has held on average, as of the time `at`."""

    at: float
    amounts: Resources
    users: Mapping[str, Resources]


class Total(NamedTuple):
    """What a queue's subtree has used in one period, in thousandths of a unit times seconds."""

    span: Span
    amounts: Mapping[Key, float]


class Statement(NamedTuple):
    """A queue's use as of a moment. It has every kind of period, so that `budgetPeriod` can change at any time."""

    at: float
    #: What the subtree's pods held on nodes at that moment.
    holding: Resources
    current: Mapping[Period, Total]
    last: Mapping[Period, Total]


class Start(NamedTuple):
    """When a waiting request is expected to be released."""

    at: float
    #: `latest` or `earliest` for a bound, or `estimate`.
    kind: str
    #: What the time rests on, as a clause.
    basis: str


def short_name(queue: str) -> str:
    """The name of the queue's object: its path without `root.`."""
    return queue.removeprefix(f"{ROOT}.")


def parent_name(queue: str) -> str:
    """The full path of a queue's parent. Empty for `root`."""
    return queue.rpartition(".")[0]
