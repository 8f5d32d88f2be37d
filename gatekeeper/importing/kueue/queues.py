"""A QuotaQueue for each ClusterQueue and cohort."""

import math
from collections.abc import Mapping

from gatekeeper.core.model.quantity import ONE
from gatekeeper.importing.kueue import access, quotas
from gatekeeper.importing.kueue.flavors import Flavors
from gatekeeper.importing.kueue.names import ResourceNames
from gatekeeper.importing.kueue.quotas import Member
from gatekeeper.importing.original import Original
from gatekeeper.importing.plan import A_YEAR, Plan
from gatekeeper.importing.section import Section
from gatekeeper.sources import forms
from gatekeeper.sources.pods.annotations import MOST_PRIORITY, MOST_RESOURCES

#: Where a member names its cohort, in each API version.
_PARENT = {"ClusterQueue": ("cohortName", "cohort"), "Cohort": ("parentName", "parent")}
#: Any other resource's name may be one that Kueue's Configuration makes.
_BUILT_IN = {*forms.OVERCOMMITTED, "pods"}


def read(plan: Plan, kinds: Mapping[str, list[Original]], namespaces: access.Namespaces, names: ResourceNames) -> None:
    cohorts, queues = (
        {each.name: Member(plan.add(str(each), each.document, each.name), each) for each in kinds[kind]}
        for kind in ("Cohort", "ClusterQueue")
    )
    for member in [*cohorts.values(), *queues.values()]:
        _read_member(plan, member, cohorts, names)
    members = [*cohorts.values(), *queues.values()]
    for member in members:
        member.draft.lineage()
    tops = [member for member in members if not member.draft.parent]
    for top in tops:
        quotas.add_up(top)

    flavors, covered = Flavors(plan, kinds["ResourceFlavor"], tops, names), _covered(tops)
    for top in tops:
        flavors.write_quotas(top, set() if names.ignores_uncovered else covered)
    access.write(plan, queues, kinds["LocalQueue"], namespaces)
    for siblings in (tops, *(cohort.children for cohort in cohorts.values())):
        _write_weights(siblings)
    for top in tops:
        _write_policies([member for member in top.subtree() if member.is_queue])
    plan.losses += names.losses(covered)
    for original in kinds["WorkloadPriorityClass"]:
        _read_priority_class(plan, original)
    if not names.is_configured and any(member.covered - _BUILT_IN for member in members):
        plan.warnings.append(
            "Kueue's Configuration is not in the input. If it has deviceClassMappings or transformations, their quotas "
            "limit nothing: add `kubectl get configmap kueue-manager-config -n kueue-system -o yaml`"
        )
    if queues and names.ignores_uncovered:
        plan.losses.append(
            "resources that a ClusterQueue does not cover: Kueue ignores them. Here they count against its cohort's max"
        )
    elif queues:
        plan.losses.append(
            "resources that a ClusterQueue does not cover: Kueue by default admits no pod that requests one. Here "
            "it has a max of 0 if another queue covers it, and else no limit"
        )


def _read_priority_class(plan: Plan, original: Original) -> None:
    value = original.body.get("value", int) or 0
    original.body.ignore("description")
    plan.priorities[original.name] = max(-MOST_PRIORITY, min(value, MOST_PRIORITY))
    plan.losses.append(
        f"{original}: its value, {value}, as an annotation, only orders a queue"
        + (", and only an admin or the queue's owner may write it" if value > 0 else "")
        + ". To evict by it, give the pods a PriorityClass"
    )


def _read_member(plan: Plan, member: Member, cohorts: dict[str, Member], names: ResourceNames) -> None:
    original = member.original
    assert original
    quotas.read(member, original.spec, names)
    if name := next(filter(None, (original.spec.get(key, str) for key in _PARENT[original.kind])), None):
        if name not in cohorts:
            cohorts[name] = Member(plan.add(f"Cohort {name}", original.document, name))
        member.draft.parent = cohorts[name].draft
        cohorts[name].children.append(member)


def _covered(tops: list[Member]) -> set[str]:
    """The resources that any queue covers, except `pods`: Kueue counts pods only in a queue that covers them."""
    covered: set[str] = set()
    for top in tops:
        covered.update(pair.resource for pair in top.total)
        if len(covered) > MOST_RESOURCES:
            raise top.draft.document.invalid(f"with this, the queues cover more than {MOST_RESOURCES} resources")
    return covered - {"pods"}


def _write_weights(siblings: list[Member]) -> None:
    """Give siblings their fair sharing weights, all multiplied alike until they are whole numbers, as ours must be."""
    weights = {}
    for member in siblings:
        sharing = member.original.spec.section("fairSharing") if member.original else None
        weight = sharing.amount("weight") if sharing else None
        if sharing and weight == 0:
            sharing.lose("weight", "0 becomes 1, the least that there is")
        weights[member] = ONE if weight is None else weight
    unit = math.gcd(ONE, *weights.values())
    for member, weight in weights.items():
        if weight > unit:
            member.draft.spec["weight"] = weight // unit


def _write_policies(queues: list[Member]) -> None:
    """Turn the queueing and preemption policies of one tree's queues into `backfillFor` and `eviction`.

    In Kueue the queue that needs room says whether to preempt. Here the victim's queue says so.
    """
    policies: dict[Member, tuple[Section, str]] = {}
    for member in queues:
        assert member.original
        spec, own = member.original.spec, member.draft.spec
        strategy = spec.choice("queueingStrategy", "BestEffortFIFO", "StrictFIFO")
        own["backfillFor"] = "0s" if strategy == "StrictFIFO" else A_YEAR
        _lose_the_rest(spec)
        preemption = spec.section("preemption")
        policies[member] = preemption, preemption.choice("reclaimWithinCohort", "Never", "LowerPriority", "Any")
        within = preemption.choice("withinClusterQueue", "Never", "LowerPriority", "LowerOrNewerEqualPriority")
        if within != "Never":
            own["eviction"] = {"whenOutranked": True}
        if within == "LowerOrNewerEqualPriority":
            preemption.lose("withinClusterQueue", "a pod of equal priority is not evicted")
        borrowing = preemption.section("borrowWithinCohort")
        borrowing.ignore("maxPriorityThreshold")
        if borrowing.choice("policy", "Never", "LowerPriority") != "Never":
            borrowing.lose("policy", "nothing is evicted for a queue that is beyond its guarantee")

    reclaimers = {member for member, (_, policy) in policies.items() if policy != "Never"}
    for member, (preemption, policy) in policies.items():
        others_reclaim = len(reclaimers) > (member in reclaimers)
        if others_reclaim:
            member.draft.spec.setdefault("eviction", {})["whenBorrowing"] = True
        if policy == "LowerPriority" and len(policies) > 1:
            preemption.lose("reclaimWithinCohort", "here it takes its guarantee back from borrowers of any priority")
        # A queue that alone reclaims is nobody's victim, so of two queues the other finds no victim.
        if policy == "Never" and others_reclaim and len(policies) > 2:
            preemption.lose("reclaimWithinCohort", "here it too takes its guarantee back, as others in its cohort do")


def _lose_the_rest(spec: Section) -> None:
    if spec.choice("stopPolicy", "None", "Hold", "HoldAndDrain") != "None":
        spec.lose("stopPolicy", "when you enforce, give the queue mode: Hold, which evicts nothing")
    for key in ("admissionChecks", "admissionChecksStrategy"):
        spec.lose_if_set(key, "a pod is released on quota alone")
    scope = spec.section("admissionScope")
    if scope.choice("admissionMode", "NoAdmissionFairSharing", "UsageBasedAdmissionFairSharing").startswith("Usage"):
        scope.lose("admissionMode", "the nearest is usageHalfLife, which orders a queue's users by their past use")
    fungibility = spec.section("flavorFungibility")
    for key, ours in (("whenCanBorrow", ("MayStopSearch", "Borrow")), ("whenCanPreempt", ("TryNextFlavor",))):
        if fungibility.get(key, str) not in (None, *ours):
            fungibility.lose(key, "a pod takes the first flavor that has room, borrowed or not")
    fungibility.lose_if_set("preference", "a pod takes the first flavor that has room, borrowed or not")
