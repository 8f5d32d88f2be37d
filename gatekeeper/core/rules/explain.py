"""The longer messages of refusals: the reason, the numbers and the way out. Nothing is decided here.

Messages end up in events, which a pod's owner can read, so no message names another namespace's pods.
"""

from collections import Counter
from collections.abc import Callable, Mapping

from gatekeeper.core.model.lifecycle import GangState
from gatekeeper.core.model.quantity import render
from gatekeeper.core.model.records import DRIVERS, EvictionCause, Pod, Reason, Verdict, Workload, short_name
from gatekeeper.core.model.resources import Key, flavor_of, in_words, resource_of
from gatekeeper.core.quota.flavors import Offer
from gatekeeper.core.quota.ledger import Account
from gatekeeper.core.rules.fairness import is_owed_at
from gatekeeper.core.rules.refusal import Refusal
from gatekeeper.core.rules.saving import Saving
from gatekeeper.core.workloads import charges
from gatekeeper.core.workloads.application import Application, Request
from gatekeeper.core.workloads.charges import Need
from gatekeeper.core.workloads.member import Member

_VICTIMS_NAMED = 5


def verdict(request: Request, refusal: Refusal) -> Verdict:
    message = refusal.words if isinstance(refusal.words, str) else refusal.words(request, refusal)
    if (gang := request.gang) and (origin := max((spec.origin for spec in gang.declared), default="")):
        message += f" Its minimum is from {origin}."
    if isinstance(request.pod, Workload):
        message = message.replace("his pod", "his Job")
    level = refusal.queue.name if refusal.queue else None
    return Verdict(refusal.reason, message, level, refusal.key, refusal.wanted, refusal.free, refusal.max)


def of_flavors(request: Request, member: Member, check: Callable[[Need], Refusal | None]) -> dict[str, str]:
    """For each flavor of the queue, why a member does not take the flavor. `request` stands in line for the member."""
    if (offer := request.application.account.queue.offer) is None:
        return {}
    pod, phrases = member.pod, {}
    needs: dict[str, list[Need]] = {}
    for part, choice in ((each, name) for each in charges.parts(request) for name in each.flavors):
        for name in charges.given_to(member, [(it, it.flavors) for it in part.split(choice)]):
            needs.setdefault(name, []).append(part.need(choice))
    for name, flavor in offer.flavors.items():
        if name in needs:
            refusals = [check(need) for need in needs[name]]
            phrases[name] = _in_brief(refusals[0]) if refusals[0] and all(refusals) else "has room"
        elif member.candidates and name in member.candidates.suited:
            phrases[name] = (
                "the rest of its gang rules it out" if name in member.candidates.names else _out(offer, name, pod)
            )
        elif flavor.resources:
            phrases[name] = f"only for pods that request {' or '.join(flavor.resources)}"
        else:
            phrases[name] = "another flavor is for what this pod requests"
    return phrases


def _out(offer: Offer, flavor: str, pod: Pod) -> str:
    """Why a pod may not take a flavor that suits it."""
    if pod.volumes and not offer.ruled_out(flavor, pod.constraints, pod.flavors) and not pod.node:
        return "its nodes cannot reach the pod's volumes"
    return offer.ruled_out(flavor, pod.constraints, pod.flavors) or f"the pod is pinned to node {pod.node}, of another"


def _in_brief(refusal: Refusal) -> str:
    assert refusal.queue is not None
    resource = resource_of(refusal.key or "")
    wanted, free, most = (render(resource, n or 0) for n in (refusal.wanted, refusal.free, refusal.max))
    verb = {Reason.EXCEEDS_MAX: "can never have enough", Reason.SAVING_UP: "is saving up"}.get(refusal.reason)
    name = short_name(refusal.queue.name)
    return f"queue {name} {verb or 'is short of'} {resource}: wanted {wanted}, free {free}, max {most}"


def no_flavor(request: Request, refusal: Refusal) -> str:
    queue = request.application.account.queue
    offer, name = queue.offer, short_name(queue.name)
    assert offer is not None
    for member in request.members if request.gang else request.members[:1]:
        if (candidates := member.candidates) and not candidates.names:
            pod = member.pod
            causes = "; ".join(f"{it}: {_out(offer, it, pod)}" for it in candidates.suited)
            subject = f"pod {pod.name} of this pod's gang" if request.gang else "this pod"
            return f"Queue {name} has no flavor for {subject} ({causes}). Undo one of those, or use another queue."
    return (
        f"Queue {name} has no flavor for a role of this pod's gang that has no pod yet. "
        f"Let the node selector and affinity of each role's template allow one of {', '.join(offer.flavors)}."
    )


def reclaiming(request: Request, refusal: Refusal, victims: Mapping[Member, Application] | None = None) -> str:
    """Which pods are evicted for a request. An engine that only looks passes the `victims` that it would choose."""
    assert refusal.queue is not None
    victims = victims or (request.reclaim.victims if request.reclaim else {})
    names = sorted(member.pod.name for member in victims if member.pod.namespace == request.pod.namespace)
    named = f" ({', '.join(names[:_VICTIMS_NAMED])}{', ...' * (len(names) > _VICTIMS_NAMED)})" if names else ""
    queues = Counter(short_name(application.account.queue.name) for application in victims.values())
    counts = ", ".join(f"{count} in queue {name}" for name, count in queues.most_common(_VICTIMS_NAMED))
    whom = f"Pods are being evicted for it: {counts}{named}" if victims else "Pods that are ending leave enough for it"
    return (
        f"Queue {short_name(refusal.queue.name)} is short of {in_words(refusal.key or '')} for this "
        f"{'gang' if request.gang else 'pod'}. {whom}. It is released once they have ended."
    )


def eviction(request: Request, leaf: Account, namespace: str, keys: list[Key]) -> tuple[EvictionCause, str]:
    """The cause and the message for the victims in one leaf and namespace."""
    pod, name = request.pod, short_name(request.application.account.queue.name)
    kind = "Job" if isinstance(pod, Workload) else "pod"
    whom = f"{kind} {pod.name}" if pod.namespace == namespace else f"a {kind} of another namespace"
    whom = f"the gang of {whom}" if request.gang else whom
    if leaf is request.application.account:
        return EvictionCause.OUTRANKED, f"Its quota in queue {name} goes to {whom}, of priority {pod.priority}."
    what, lender = " and ".join(sorted(set(map(in_words, keys)))), short_name(leaf.queue.name)
    return (
        EvictionCause.BORROWING,
        f"Queue {lender} was borrowing {what} that queue {name} is guaranteed, and needs for {whom}.",
    )


def shortage(request: Request, refusal: Refusal) -> str:
    flavor, words = flavor_of(refusal.key or ""), _shortage(request, refusal)
    others = [name for p in charges.parts(request) if flavor in p.flavors for name in p.flavors if name != flavor]
    return f"{words} Its other flavors have no room either: {', '.join(others)}." if others else words


def _shortage(request: Request, refusal: Refusal) -> str:
    assert refusal.queue is not None
    name, key, subject = short_name(refusal.queue.name), refusal.key or "", "this pod"
    wanted, free, most = (render(resource_of(key), n or 0) for n in (refusal.wanted, refusal.free, refusal.max))
    what = in_words(key)
    if gang := request.gang:
        subject = f"this pod's gang of {gang.size}" if gang.size else "this pod's whole gang"
        if gang.state is GangState.GROWING and refusal.reason is not Reason.EXCEEDS_MAX:
            subject = f"what {subject} still lacks"
    if refusal.reason is Reason.EXCEEDS_MAX:
        whose = f" That is the limit of {who.kind} {who.name}." if (who := refusal.principal) else ""
        return (
            f"Queue {name} can never have enough {what} for {subject}: wanted {wanted}, max {most}.{whose} "
            "Request less, use another queue, or have the max raised."
        )
    if isinstance(saving := refusal.detail, Saving):
        kept, needed = (render(resource_of(key), n) for n in (min(saving.amount, refusal.free or 0), saving.amount))
        return (
            f"Queue {name} is saving up {what}: {subject} wants {wanted}, but {kept} of the {free} that are free (max "
            f"{most}) are kept for {_saver(request, saving)}, which needs {needed} and goes first. "
            "Wait for that, or use a higher priority class."
        )
    numbers = f"wanted {wanted}, free {free}, max {most}"
    return f"Queue {name} is short of {what} for {subject}: {numbers}. {_advice(request, refusal)}"


def _saver(request: Request, saving: Saving) -> str:
    saver, where = saving.saver, f"in queue {short_name(saving.leaf.queue.name)}"
    if not saver.members or saver.pod.namespace != request.pod.namespace:
        return f"a request {where}"
    return f"{'the gang of ' if saver.gang else ''}pod {saver.pod.name} {where}"


def _advice(request: Request, refusal: Refusal) -> str:
    pod = request.pod
    if (who := refusal.principal) and who.kind == DRIVERS.kind:
        limit = "their user's limit" if who.name else "the queue's max"
        return (
            f"Drivers, heads and launchers that have no worker yet may hold only that, which is half of {limit}, "
            "so that workers find room. Wait for one to get a worker or to finish, or declare this pod's gang."
        )
    if who:
        return f"That is the limit of {who.kind} {who.name}. Wait for their other pods to finish, or have it raised."
    if refusal.reason is Reason.MAX_APPLICATIONS:
        return "Wait for a running application to finish, or have maxApplications raised."
    if (rollout := request.application.rollout) and rollout.replaced_by(request.members[0]):
        more = "have the queue given more surge"
        if _passes_ceiling(request, refusal):
            more = "have the autoscaler's ceiling raised, which no surge may pass"
        kind, _, name = pod.deployment.rpartition("/")
        way = "Set maxUnavailable: 1 in the Deployment's strategy" if kind in ("", "Deployment") else "Free that much"
        return (
            f"It is a surge pod of the rollout of {kind or 'Deployment'} {name}, whose old pods keep their quota "
            f"until it runs. {way}, or {more}."
        )
    leaf = request.application.account
    level, key = next(it for it in leaf.path if it.queue is refusal.queue), refusal.key or ""
    if level is not leaf and is_owed_at(level, leaf, key, refusal.wanted or 1):
        return "Its own queue is guaranteed that much, and gets it back as borrowers finish or are evicted."
    if kept := level.unlent_below.get(key, 0) - leaf.idle_below(level).get(key, 0):
        return (
            f"Other queues have {render(resource_of(key), kept)} that they neither use nor lend (unlent). "
            "Wait for running pods to finish, request less, or have the max raised."
        )
    return "Wait for running pods to finish, request less, or have the max raised."


def _passes_ceiling(request: Request, refusal: Refusal) -> bool:
    """Whether the release would take some level past what the autoscaler can buy."""
    key, wanted = refusal.key or "", refusal.wanted or 0
    ceilings = ((level, level.queue.spec.ceiling) for level in request.application.account.path if level.queue.spec)
    return any(key in ceiling and level.charged.get(key, 0) + wanted > ceiling[key] for level, ceiling in ceilings)
