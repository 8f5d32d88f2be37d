"""What the engine is told, and what it answers. Times are seconds since the epoch."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from typing import NamedTuple

from gatekeeper.core.model.resources import Key, Resources, Size, key
from gatekeeper.core.model.selectors import Term

ROOT = "root"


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

    #: A level of its queue's path has too little free, or it is a driver, and drivers with no worker hold half of a
    #: level. Way out: wait, request less, or raise the max.
    QUOTA_EXCEEDED = "QuotaExceeded"
    #: It could not fit an empty queue, or its user's limit. Way out: request less, use another queue, or raise the max.
    EXCEEDS_MAX = "ExceedsMax"
    #: Too few members exist or can be released, an automatic gang's object cannot be read, or a gang annotation was
    #: edited into a malformed one. Way out: create the others, lower `quota-gatekeeper.io/gang-size`, or correct what
    #: the message names.
    GANG_INCOMPLETE = "GangIncomplete"
    #: Free quota is kept for a request ahead of it. Way out: wait, or use a higher priority.
    SAVING_UP = "SavingUp"
    #: A level runs all the applications that it may. Way out: wait, or raise `maxApplications`.
    MAX_APPLICATIONS = "MaxApplications"
    #: Its user has reached a level's `userMax`, or a YuniKorn user or group limit. Way out: wait, or raise it.
    USER_LIMIT = "UserLimit"
    #: A level is in `Hold`. Way out: set `Enforce`.
    QUEUE_HELD = "QueueHeld"
    #: Its queue does not exist. Way out: create it, or correct the annotation.
    QUEUE_NOT_FOUND = "QueueNotFound"
    #: Its queue has children. Way out: name a leaf.
    QUEUE_NOT_LEAF = "QueueNotLeaf"
    #: Its queue or an ancestor is invalid, and was never valid. Way out: correct that queue.
    QUEUE_INVALID = "QueueInvalid"
    #: The queue is closed to its namespace. Way out: use another, or add to `namespaces`.
    NAMESPACE_NOT_ALLOWED = "NamespaceNotAllowed"
    #: The path limits `limits.cpu` or `limits.memory`, and it sets none. Way out: create it again with limits.
    LIMITS_REQUIRED = "LimitsRequired"
    #: It has another scheduling gate. Way out: wait, or name that gate in the chart's `ignoreGates`.
    OTHER_GATE = "OtherGate"
    #: Its release is refused, keeps failing or timing out, or cannot be written: its annotations are too near 256 KiB,
    #: or its namespace is gone. Way out: correct what the message names.
    RELEASE_REFUSED = "ReleaseRefused"
    #: It rules out every flavor that its queue has for it, or requires the nodes of one that the queue does not list.
    #: Way out: change its node selector, its affinity or `quota-gatekeeper.io/flavor`.
    NO_FLAVOR = "NoFlavor"
    #: Its queue limits devices, and one of its ResourceClaims does not exist yet or cannot be counted. Way out: create
    #: the claim, or its template.
    CLAIM_NOT_FOUND = "ClaimNotFound"
    #: Pods are being evicted for it. Way out: wait for them to end.
    RECLAIMING = "Reclaiming"
    #: A pod of its application was evicted for finding no node. Way out: wait, or correct what no node can meet.
    BACKING_OFF = "BackingOff"


class Flavor(NamedTuple):
    """A kind of node."""

    name: str
    nodes: Term
    #: If any, it is only for pods that request one of these.
    resources: tuple[str, ...] = ()
    #: For the release to add. The core does not read them.
    tolerations: tuple[Hashable, ...] = ()


class EvictionRules(NamedTuple):
    """What may be done to a queue's pods. In a spec, `None` takes the nearest ancestor's."""

    when_borrowing: bool | None = None
    when_outranked: bool | None = None
    #: 0: never.
    when_unstarted_for: float | None = None
    min_runtime: float | None = None

    @property
    def for_others(self) -> bool:
        """Whether its pods may be evicted for a request."""
        return bool(self.when_borrowing or self.when_outranked)


@dataclass(frozen=True, slots=True)
class QueueSpec:
    """One queue's own settings, with percentages resolved. `None` takes the nearest ancestor's."""

    #: The full path, such as `root.ml.training`.
    name: str
    #: These two include its flavors' amounts, under `resources.key(resource, flavor)`.
    max: Resources = field(default_factory=dict)
    guaranteed: Resources = field(default_factory=dict)
    max_applications: int | None = None
    namespaces: tuple[str, ...] | None = None
    mode: Mode | None = None
    #: Infinity: nothing is ever saved up.
    backfill_for: float | None = None
    gang_timeout: float | None = None
    waiting_jobs: WaitingJobs | None = None
    prefer_fitting_nodes: bool | None = None
    #: Why the queue is invalid. Its whole subtree then waits.
    problem: str | None = None
    #: Why the queue's object is invalid, while these, its last valid settings, stay in force.
    flaw: str | None = None
    #: What is amiss in a queue that works all the same.
    warnings: tuple[str, ...] = ()
    #: Limits within this subtree, which may include `APPLICATIONS`. Each user that is not listed
    #: gets the limit of `*` to themselves. Each listed group is one pool.
    user_limits: Mapping[str, Resources] = field(default_factory=dict)
    group_limits: Mapping[str, Resources] = field(default_factory=dict)
    #: What a leaf may hold even if that takes its ancestors past their max.
    overdraft: Resources = field(default_factory=dict)
    #: Those that it may use, best first, and whether a pod takes every one that has room.
    flavors: tuple[Flavor, ...] | None = None
    any_flavor: bool | None = None
    #: The cluster's other flavors that have `resources`. A pod that requires their nodes waits.
    unlisted_flavors: tuple[Flavor, ...] = ()
    #: Whether one of its own limits names devices, under either of their names.
    limits_devices: bool = False
    eviction: EvictionRules = field(default_factory=EvictionRules)
    surge: Resources = field(default_factory=dict)
    #: The most that the autoscaler can buy. `surge` never passes that.
    ceiling: Resources = field(default_factory=dict)
    weight: int = 1
    #: 0: only present use counts.
    usage_half_life: float | None = None
    #: When its object was created.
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
    #: Its required node affinity: any one of these. `None` if it has none.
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


class JobTie(NamedTuple):
    """What a pod's Job makes of the pod's eviction."""

    #: The topmost Job's UID, or empty if that Job cannot be suspended.
    suspends: str = ""
    #: Whether the loss of the pod alone could count against the Job.
    loss_counts: bool = True


class Protection(IntEnum):
    """From eviction for another pod."""

    NONE = 0
    GOES_LAST = 1
    NEVER = 2


class Role(NamedTuple):
    name: str
    count: int  # type: ignore[assignment]
    #: A member's, by its template. `None` if it has none.
    size: Size | None
    constraints: Constraints | None = None


@dataclass(frozen=True, slots=True)
class GangSpec:
    """A pod's word on its application's minimum."""

    size: int = 0
    reserve: Size | None = None
    #: Overrides the queue's `gang_timeout`.
    timeout: float | None = None
    #: Whether a lost member's place is kept for its replacement.
    keeps_places: bool = True
    #: A minimum that was read from the object that runs the pods: by role, at least `floor` in all, and from where.
    roles: tuple[Role, ...] = ()
    floor: Size | None = None
    origin: str = ""
    #: For each role, the ResourceClaimTemplates of its pods. The sources count those, and the core does not read this.
    claim_templates: tuple[tuple[str, tuple[str, ...]], ...] = ()


#: As `Progress.members`: the application is that Job, and has no others.
EVERY_MEMBER = 2**31


class Progress(NamedTuple):
    """What a Job, or one pod that has succeeded, shows of an application's members that have already run."""

    application: str
    role: str
    #: How many of the gang's members are its own, and how many more pods it will run to their end.
    members: int
    left: int
    #: The `gang-size` that its pods declare, if any.
    size: int = 0


class Verdict(NamedTuple):
    """Why a pod waits. Where a limit is the cause, `queue` is its level and the rest its numbers."""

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
    #: What it asks for, with the devices of the claims that are its alone. What it is charged is its assignment.
    demand: Size
    created: float
    #: Whether it has our gate.
    gated: bool
    priority: int = 0
    #: Unique within the queue. Empty: the pod is an application by itself.
    application: str = ""
    #: Whether an annotation or a label names the application, and not just an owner.
    named: bool = False
    gang: GangSpec | None = None
    #: Which of its gang's `roles` it counts toward. With any other it is an extra.
    role: str = ""
    #: When we released it.
    admitted_at: float | None = None
    deleted_at: float | None = None
    bound: bool = False
    #: The node that holds the pod or, while the pod is gated, the only node that its affinity allows.
    node: str = ""
    constraints: Constraints | None = None
    #: While it is gated, the flavors that it asks for, best first. After its release, those that it was given.
    flavors: tuple[str, ...] = ()
    claims: tuple[Claim, ...] = ()
    #: Why the devices of one of its claims are not known, as a whole message.
    missing_claim: str = ""
    #: The workload that people know it by.
    owner: Owner | None = None
    #: Whether it is a Deployment's or a StatefulSet's, so that its place is kept for its replacement.
    serving: bool = False
    #: Whether the pod is a driver, head or launcher whose workers no gang reserves for.
    driver: bool = False
    protection: Protection = Protection.NONE
    job: JobTie | None = None
    #: Whether pods of lower priority may be evicted for it.
    may_outrank: bool = True
    #: Its namespace's default queue.
    default_queue: str | None = None
    #: The `limits.*` resources that it leaves without a limit.
    unlimited: tuple[str, ...] = ()
    #: A reason to wait that has nothing to do with its queue.
    obstacle: Verdict | None = None
    #: Its Deployment, and which version of that or of its StatefulSet this pod is.
    deployment: str = ""
    revision: str = ""
    #: Whether it has node preferences of its own, which ours would dilute.
    prefers_nodes: bool = False
    user: str = ""
    group: str = ""
    #: Whether it may use its queue's `overdraft`.
    may_overdraw: bool = True
    #: A scheduler's stand-in for a future member. The reservation pays for it, and does not lapse while it lives.
    placeholder: bool = False

    @property
    def bypassed(self) -> bool:
        """Whether it runs without ever having passed the gate."""
        return not self.gated and self.admitted_at is None

    @property
    def unreleasable(self) -> bool:
        """Whether the API server is known to refuse its release, before any write."""
        return self.obstacle is not None and self.obstacle.reason is Reason.RELEASE_REFUSED


@dataclass(slots=True, kw_only=True)
class Workload(Pod):
    """A request without a pod: a suspended Job, described as the first pod that it would make.

    Its release resumes the Job. `Engine.forget` then keeps what the Workload was charged for the Job's pods.
    """

    #: Whether it stands for a further pod of a Job that is being resumed, so that its release needs no write.
    is_extra: bool = False


@dataclass(frozen=True, slots=True, eq=False)
class Release:
    """One pod, or a gang's first members, already charged to `queue`."""

    queue: str
    pods: list[Pod]
    #: Whether this admits a gang.
    gang: bool
    #: Why it would have waited, had every level enforced its limits.
    observed: Verdict | None
    #: The queue's settings when this was decided, or `None` if a reservation paid for it.
    generation: int | None
    #: By UID, the flavors to which a pod is to be held, best first. With several, any of them will do.
    flavors: Mapping[str, tuple[Flavor, ...]] = field(default_factory=dict)


class EvictionCause(StrEnum):
    BORROWING = "Borrowing"
    OUTRANKED = "Outranked"
    UNSTARTED = "Unstarted"


@dataclass(frozen=True, slots=True, eq=False)
class Eviction:
    """One pod, or a whole gang, that is to leave `queue`."""

    queue: str
    pods: list[Pod]
    cause: EvictionCause
    #: For the victims and their owner: why, and for whom.
    message: str
    #: The waiting pod that it is for.
    beneficiary: Pod | None = None
    #: Whether it is only to be reported, since a queue observes.
    observed: bool = False


class Past(NamedTuple):
    """What a queue, and each of a leaf's users, has held on average of late, as of some time."""

    at: float
    amounts: Resources
    users: Mapping[str, Resources]


def short_name(queue: str) -> str:
    """The name of the queue's object: its path without `root.`."""
    return queue.removeprefix(f"{ROOT}.")


def parent_name(queue: str) -> str:
    """Empty for `root`."""
    return queue.rpartition(".")[0]
