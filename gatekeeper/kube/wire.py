"""The fields that we read from Kubernetes objects. The decoder skips all others.

Only a `Whole` is ever written back, so fields that the other types lack are never lost.
"""

import math
from datetime import datetime
from typing import Any

import msgspec

Quantities = dict[str, str]

#: The longest grace period in seconds that fits the API server's 64 bits of nanoseconds. Past this the deletion time
#: wraps, often into the past.
_LONGEST_GRACE = (2**63 - 1) // 10**9


class Wire(msgspec.Struct, rename="camel", kw_only=True, gc=False):
    pass


class Whole(msgspec.Struct, rename="camel", frozen=True, omit_defaults=True, gc=False):
    """The base of the structs that have every field of their API type, and so are safe to write back."""


class OwnerReference(Wire):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Metadata(Wire):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: list[OwnerReference] = []

    @property
    def deleted_at(self) -> float | None:
        """When the object's grace period ends, or `None` if the object has not been deleted."""
        if self.deletion_timestamp is None:
            return None
        if (self.deletion_grace_period_seconds or 0) > _LONGEST_GRACE:
            return math.inf
        return self.deletion_timestamp.timestamp()

    @property
    def controller(self) -> OwnerReference | None:
        for owner in self.owner_references:
            if owner.controller:
                return owner
        return None


class Object(Wire):
    metadata: Metadata = msgspec.field(default_factory=Metadata)


class Requirements(Wire):
    requests: Quantities = {}
    limits: Quantities = {}


class Container(Wire):
    name: str = ""
    resources: Requirements = msgspec.field(default_factory=Requirements)
    restart_policy: str = ""


class Gate(Wire):
    name: str = ""


class Toleration(Whole, frozen=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None


class Expression(Whole, frozen=True):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()


class NodeSelectorTerm(Whole, frozen=True):
    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()

    @property
    def is_empty(self) -> bool:
        return not (self.match_expressions or self.match_fields)


class NodeSelector(Wire):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()


class NodeAffinity(Wire):
    required_during_scheduling_ignored_during_execution: NodeSelector | None = None
    preferred_during_scheduling_ignored_during_execution: list[Wire] = []


class Affinity(Wire):
    node_affinity: NodeAffinity | None = None


class PodClaim(Wire):
    """An entry of a pod's `spec.resourceClaims` or `status.resourceClaimStatuses`."""

    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class VolumeClaim(Wire):
    claim_name: str = ""


class Volume(Wire):
    name: str = ""
    persistent_volume_claim: VolumeClaim | None = None
    ephemeral: Wire | None = None


class SchedulingGroup(Wire):
    pod_group_name: str = ""


class PodSpec(Wire):
    volumes: tuple[Volume, ...] = ()
    containers: list[Container] = []
    init_containers: list[Container] = []
    resources: Requirements | None = None
    overhead: Quantities = {}
    resource_claims: tuple[PodClaim, ...] = ()
    scheduling_gates: list[Gate] = []
    node_name: str = ""
    node_selector: dict[str, str] | None = None
    affinity: Affinity | None = None
    priority: int = 0
    preemption_policy: str = ""
    scheduler_name: str = ""
    scheduling_group: SchedulingGroup | None = None
    service_account_name: str = ""
    subdomain: str = ""
    active_deadline_seconds: int | None = None
    termination_grace_period_seconds: int = 30
    tolerations: tuple[Toleration, ...] = ()

    @property
    def required_terms(self) -> tuple[NodeSelectorTerm, ...]:
        nodes = self.affinity and self.affinity.node_affinity
        required = nodes and nodes.required_during_scheduling_ignored_during_execution
        return required.node_selector_terms if required else ()

    @property
    def prefers_nodes(self) -> bool:
        nodes = self.affinity and self.affinity.node_affinity
        return bool(nodes and nodes.preferred_during_scheduling_ignored_during_execution)


class ContainerStatus(Wire):
    name: str = ""
    started: bool = False
    ready: bool = False
    restart_count: int = 0
    allocated_resources: Quantities = {}
    resources: Requirements | None = None


class Condition(Wire):
    type: str = ""
    status: str = ""
    reason: str = ""


class PriorityClass(Object):
    value: int = 0
    global_default: bool = False
    preemption_policy: str = ""


class PodStatus(Wire):
    phase: str = ""
    start_time: datetime | None = None
    conditions: list[Condition] = []
    container_statuses: list[ContainerStatus] = []
    init_container_statuses: list[ContainerStatus] = []
    resource_claim_statuses: tuple[PodClaim, ...] = ()
    #: The resources allocated to the whole pod, its overhead included.
    allocated_resources: Quantities = {}
    resources: Requirements | None = None
    #: Before Kubernetes 1.33, the state of a resize. Since then it is a condition.
    resize: str = ""


class Pod(Object):
    spec: PodSpec = msgspec.field(default_factory=PodSpec)
    status: PodStatus = msgspec.field(default_factory=PodStatus)

    @property
    def has_started(self) -> bool:
        """Whether one of the pod's containers has started."""
        statuses = self.status.init_container_statuses + self.status.container_statuses
        return self.status.phase == "Running" or any(it.started or it.restart_count or it.ready for it in statuses)


class Namespace(Object):
    pass


class _TemplateSpec(Wire):
    scheduler_name: str = ""
    scheduling_group: SchedulingGroup | None = None
    subdomain: str = ""


class JobTemplate(Object):
    spec: _TemplateSpec = msgspec.field(default_factory=_TemplateSpec)


class JobSpec(Wire):
    parallelism: int = 1
    completions: int | None = None
    completion_mode: str = ""
    template: JobTemplate = msgspec.field(default_factory=JobTemplate)


class UncountedPods(Wire):
    succeeded: list[str] = []


class JobStatus(Wire):
    active: int = 0
    succeeded: int = 0
    failed_indexes: str = ""
    conditions: list[Condition] = []
    uncounted_terminated_pods: UncountedPods = msgspec.field(default_factory=UncountedPods)


class Job(Object):
    spec: JobSpec = msgspec.field(default_factory=JobSpec)
    status: JobStatus = msgspec.field(default_factory=JobStatus)


class NodeStatus(Wire):
    allocatable: Quantities = {}


class NodeSpec(Wire):
    taints: tuple[Toleration, ...] = ()


class Node(Object):
    spec: NodeSpec = msgspec.field(default_factory=NodeSpec)
    status: NodeStatus = msgspec.field(default_factory=NodeStatus)


class ConfigMap(Object):
    data: dict[str, str] = {}
    binary_data: dict[str, bytes] = {}


class Unparsed(Object):
    """An object with `spec` and `status` left as JSON. Its reader decodes what it needs, and may refuse a big part."""

    #: Empty in a list of a built-in kind.
    api_version: str = ""
    spec: msgspec.Raw = msgspec.Raw(b"{}")
    status: msgspec.Raw = msgspec.Raw(b"{}")


class CustomObject(Object):
    """An object whose schema is not ours to trust. Its reader checks `spec` and says what is wrong."""

    spec: Any = None
    status: Any = None
