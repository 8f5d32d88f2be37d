"""The stage that adds DRA devices to a pod's demand, and to its gang's minimum.

Nothing is kept here of a pod that has no claim and asks for nothing that a DeviceClass stands for.
"""

import logging
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import NamedTuple

from gatekeeper.core.engine import Engine
from gatekeeper.core.model.dependents import Dependents
from gatekeeper.core.model.records import ROOT, Claim, GangSpec, Pod, QueueSpec, Workload
from gatekeeper.core.model.resources import NOTHING, Size, summed
from gatekeeper.kube import wire
from gatekeeper.sources.devices import claims
from gatekeeper.sources.devices.claims import Counted, ResourceClaim, ResourceClaimTemplate
from gatekeeper.sources.devices.deviceclasses import DeviceClasses, names_a_class
from gatekeeper.sources.devices.dra import API_VERSION, Followed, State, name_of
from gatekeeper.sources.feeds import Wanted
from gatekeeper.sources.gangs import ClaimTemplates
from gatekeeper.sources.interning import intern
from gatekeeper.sources.protocols import Stage, Steps

log = logging.getLogger(__name__)


class _Entry(NamedTuple):
    """One of a pod's `resourceClaims`."""

    name: str
    #: The claim's name. Empty until the claim has been made from the template.
    claim: str
    #: The template's name. `None` for a claim that the pod names, and so may share.
    template: str | None


@dataclass(slots=True)
class _Holder:
    entries: tuple[_Entry, ...] = ()
    #: The PodGroup in the pod's `schedulingGroup`.
    group: str | None = None
    #: Each entry's claim as it was last seen. A claim that has gone can come back, so it stays charged.
    seen: dict[str, Counted] = field(default_factory=dict)


class Devices(Stage):
    def __init__(self, engine: Engine, wanted: Wanted, classes: DeviceClasses) -> None:
        self._engine, self.classes = engine, classes
        self.claims = Followed(wanted, ResourceClaim, claims.of_claim, self._outdate, self._outdate_all)
        self.templates = Followed(wanted, ResourceClaimTemplate, claims.of_template, self._outdate, self._outdate_all)
        self._holders: dict[str, _Holder] = {}
        #: Pods, by the names of their claims and templates.
        self._dependents: Dependents[str] = Dependents()
        self._outdated: dict[str, None] = {}
        #: The DeviceClasses' version by which all pods were read. `None` once all must be read again for another cause.
        self._version: int | None = classes.version
        #: Released pods with a claim whose devices cannot be known, by each level of their queue's path.
        self._uncounted: Dependents[str] = Dependents()

    def read(self, record: Pod, pod: wire.Pod) -> None:
        """Note a pod's claims. The claim that kube-scheduler makes for extended resources is counted as requests."""
        if not pod.spec.resource_claims:
            return
        made = {each.name: each.resource_claim_name for each in pod.status.resource_claim_statuses}
        entries = []
        for each in pod.spec.resource_claims:
            if each.resource_claim_name:
                entries.append(_Entry(each.name, each.resource_claim_name, None))
            # A status with no claim says that none is needed.
            elif made.get(each.name) != "":
                entries.append(_Entry(each.name, made.get(each.name, ""), each.resource_claim_template_name))
        holder, group = self._holders.setdefault(pod.metadata.uid, _Holder()), pod.spec.scheduling_group
        holder.entries, holder.group = tuple(entries), (group and group.pod_group_name) or None

    def complete(self, record: Pod) -> Pod:
        touches, gang = self.classes.touches, record.gang
        if record.uid in self._holders or touches(record.demand):
            return self._with_devices(record)
        return (
            self._with_devices(record) if gang and (gang.claim_templates or any(map(touches, _sizes(gang)))) else record
        )

    def forget(self, uid: str) -> None:
        if self._holders.pop(uid, None) or uid in self._dependents:
            self._dependents.note(uid)
            self._uncounted.note(uid)

    def uids(self) -> Collection[str]:
        return self._holders.keys()

    def warning(self, spec: QueueSpec | None) -> str:
        """Why a queue's limit on devices misses some devices. Empty if the limit counts them all."""
        if spec is None or not spec.limits_devices:
            return ""
        for followed in (self.classes.followed, self.claims):
            if followed.state is State.NOT_SERVED and names_a_class(spec):
                return f"the cluster does not serve {API_VERSION}, so no claim's devices are counted"
            if followed.state is State.FORBIDDEN:
                return f"{followed.lacking}, so devices are not counted"
        if pods := len(self._uncounted.of(spec.name)):
            return (
                f"a ResourceClaim is missing for {pods:,} of its released pods, so their devices are not counted: "
                "create it again, or delete the pods, which the controller's log names"
            )
        return ""

    @property
    def has_work(self) -> bool:
        return bool(self._outdated) or self._version != self.classes.version

    def catch_up(self, paused: bool) -> Steps | None:
        """Yield the pods whose devices may have changed. This never pauses: a released pod's charge may have grown."""
        if not self.has_work:
            return None
        uids = list(self._outdated if self._version == self.classes.version else self._engine.view.uids())
        self._outdated, self._version = {}, self.classes.version
        return iter(uids)

    def _outdate(self, name: str) -> None:
        self._outdated.update(dict.fromkeys(self._dependents.of(name)))

    def _outdate_all(self) -> None:
        self._version = None

    def _with_devices(self, record: Pod) -> Pod:
        self.classes.followed.want()
        holder, both = self._holders.get(record.uid) or _Holder(), self.classes.under_both_names
        templates = record.gang.claim_templates if record.gang else ()
        self._follow(record, holder, templates)
        own, named, problems, lost = [record.demand], {}, [], False
        of_group: set[str | None] = set()
        for entry in holder.entries:
            counted, problem = self._count(record, holder, entry)
            problems.append(problem)
            if counted is None:
                lost |= bool(entry.claim)
            elif entry.template is not None and not counted.group:
                own.append(counted.devices)
            elif counted.devices:
                of_group.add(entry.template)
                named[counted.uid] = Claim(counted.uid, both(counted.devices))
        self._note_uncounted(record, lost and not record.gated and self.claims.state is State.LISTED)

        roles = {}
        for role, names in templates:
            found = [self._template(record.namespace, name) for name in names if name not in of_group]
            roles[role] = Size(summed(counted.devices for counted, _ in found if counted))
            problems += (problem for _, problem in found)
        return replace(
            record,
            demand=both(summed(own)),
            gang=record.gang and self._gang(record.gang, roles),
            claims=tuple(named[uid] for uid in sorted(named)),
            missing_claim=self._why_wait(problems) if record.gated else "",
        )

    def _follow(self, record: Pod, holder: _Holder, of_roles: ClaimTemplates) -> None:
        claims = {entry.claim for entry in holder.entries if entry.claim}
        templates = {entry.template for entry in holder.entries if entry.template}
        templates.update(name for _, names in of_roles for name in names)
        if holder.entries:
            self.claims.want()
        if templates:
            self.templates.want()
        self._dependents.note(record.uid, *(name_of(record.namespace, name) for name in claims | templates))

    def _count(self, record: Pod, holder: _Holder, entry: _Entry) -> tuple[Counted | None, str]:
        """The best that is known of an entry's devices, and what keeps the pod from being released on that, if any."""
        claim = self.claims.store.values.get(name_of(record.namespace, entry.claim))
        if claim and (entry.template is None or claim.owner == record.uid or claim.group == holder.group):
            holder.seen[entry.name] = claim
            return claim, claim.problem and f"ResourceClaim {entry.claim} {claim.problem}."
        seen = holder.seen.get(entry.name)
        if entry.template is None:
            return seen, f"ResourceClaim {entry.claim} does not exist. Create it in the pod's namespace."
        template, problem = self._template(record.namespace, entry.template)
        if isinstance(record, Workload):
            return template, problem
        return seen or template, problem or (
            f"Kubernetes has not made the pod's ResourceClaim from template {entry.template} yet. "
            "If this lasts, see the pod's other events."
        )

    def _template(self, namespace: str, name: str) -> tuple[Counted | None, str]:
        if template := self.templates.store.values.get(name_of(namespace, name)):
            return template, template.problem and f"ResourceClaimTemplate {name} {template.problem}."
        missing = f"ResourceClaimTemplate {name} does not exist. Create it in the pod's namespace."
        return None, self.templates.doubt or missing

    def _why_wait(self, problems: list[str]) -> str:
        """Why a gated pod's devices cannot be counted. While other pods' devices are unknown, so is the free quota."""
        classes = self.classes.followed
        if State.NOT_SERVED in (classes.state, self.claims.state):
            return ""
        return intern(self.claims.doubt or classes.doubt or next(filter(None, problems), ""))

    def _gang(self, gang: GangSpec, devices: Mapping[str, Size]) -> GangSpec:
        both = self.classes.under_both_names
        roles = (
            role._replace(size=role.size and both(summed((role.size, devices.get(role.name, NOTHING)))))
            for role in gang.roles
        )
        # A total that is written under both names is said twice.
        reserve, floor = (size and both(size, max) for size in (gang.reserve, gang.floor))
        return replace(gang, roles=tuple(roles), reserve=reserve, floor=floor)

    def _note_uncounted(self, record: Pod, uncounted: bool) -> None:
        if uncounted and record.uid not in self._uncounted.of(ROOT):
            pod = name_of(record.namespace, record.name)
            log.info("a released pod's ResourceClaim is missing, so its devices are not counted", extra={"pod": pod})
        levels = accumulate(record.queue.split("."), "{}.{}".format) if uncounted else ()
        self._uncounted.note(record.uid, *levels)


def _sizes(gang: GangSpec) -> Iterator[Size]:
    return filter(None, (gang.reserve, gang.floor, *(role.size for role in gang.roles)))
