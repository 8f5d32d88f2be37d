"""Which flavors a pod may take, and which one a released pod is charged to.

A pod's candidates are the listed flavors whose `resources` it requests, or else those that have none, or else the
flavors whose nodes its selector or affinity requires. With none of these, the pod has no flavor. A list further up,
the pod's selector, affinity, volumes and annotation then rule candidates out. `fit.choose` takes the first with room.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from gatekeeper.core.model import selectors
from gatekeeper.core.model.records import Constraints, Flavor, Pod, short_name


class Candidates(NamedTuple):
    #: The flavors that the pod may take, best first. Empty if all are ruled out.
    names: tuple[str, ...]
    #: The flavors that suit what the pod requests, before any was ruled out.
    suited: tuple[str, ...]
    #: Whether the pod has required affinity terms. A release can only narrow such terms, and cannot add another.
    has_terms: bool


class Offer:
    """The flavors of a queue. An offer never changes, so queues with equal flavors share one."""

    def __init__(
        self,
        flavors: tuple[Flavor, ...],
        unlisted: tuple[Flavor, ...],
        barred: tuple[tuple[str, str], ...],
        steers: bool,
        above: tuple[Flavor, ...],
    ) -> None:
        self.flavors, self.unlisted = {flavor.name: flavor for flavor in flavors}, unlisted
        #: For each flavor that an ancestor's list lacks, that ancestor's name.
        self.barred = dict(barred)
        #: Whether pods are held to their flavors. If every level with a list only observes, pods are only charged.
        self.steers = steers
        #: The nodes of each flavor on the path. A released pod may run in a flavor that only an ancestor still lists.
        self._nodes = {flavor.name: flavor.nodes for flavor in (*above, *flavors)}
        self._resources = tuple(dict.fromkeys(resource for flavor in flavors for resource in flavor.resources))

    def candidates(self, pod: Pod, labels: Mapping[str, str] | None) -> Candidates | None:
        """The flavors that a gated pod may take. `labels` are those of the node that the pod is pinned to, if any."""
        found = self.candidates_for(_requested(pod), pod.constraints, pod.flavors)
        if found and pod.volumes:
            reach = pod.constraints_with_volumes
            found = found._replace(names=tuple(name for name in found.names if not self.ruled_out(name, reach, ())))
        if found is None or labels is None:
            return found
        return found._replace(names=tuple(n for n in found.names if selectors.matches(self.flavors[n].nodes, labels)))

    def candidates_for(
        self, requested: Collection[str], constraints: Constraints | None, wish: tuple[str, ...]
    ) -> Candidates | None:
        return _candidates(self, tuple(filter(requested.__contains__, self._resources)), constraints, wish)

    def ruled_out(self, name: str, constraints: Constraints | None, wish: tuple[str, ...]) -> str | None:
        """Why a pod may not take a flavor that suits it."""
        if name not in self.flavors:
            return "the pod requires its nodes, but the queue does not list it"
        if level := self.barred.get(name):
            return f"queue {short_name(level)} does not list it"
        if wish and name not in wish:
            return f"the pod's flavor annotation names only {', '.join(wish)}"
        if constraints:
            both = self.flavors[name].nodes + constraints.selector
            if not selectors.is_satisfiable(both):
                return "the pod's node selector rules it out"
            if constraints.terms is not None and not any(selectors.is_satisfiable(both + t) for t in constraints.terms):
                return "the pod's node affinity rules it out"
        return None

    def can_hold_to_any(self, candidates: Candidates, names: Collection[str]) -> bool:
        """Whether a release can leave the choice among the named flavors to the scheduler."""
        return not candidates.has_terms or selectors.union([self.flavors[name].nodes for name in names]) is not None

    def of_released(self, pod: Pod, labels: Mapping[str, str] | None, so_far: tuple[str, ...]) -> tuple[str, ...]:
        """The flavors to charge a released pod in: all it was given until its node's `labels` are known, then one."""
        given = () if pod.bypassed else pod.flavors
        if labels is None:
            return so_far if so_far and (pod.bound or not given) else given
        suited = self.candidates_for(_requested(pod), pod.constraints, ())
        for name in given or (suited.suited if suited else ()):
            if name in self._nodes and selectors.matches(self._nodes[name], labels):
                return (name,)
        return next(((name,) for name in given if name not in self._nodes), given[:1])


offer = lru_cache(4096)(Offer)


def _requested(pod: Pod) -> Collection[str]:
    return {*pod.demand, *(name for claim in pod.claims for name in claim.devices)} if pod.claims else pod.demand


@lru_cache(4096)
def _candidates(
    offer: Offer, requested: tuple[str, ...], constraints: Constraints | None, wish: tuple[str, ...]
) -> Candidates | None:
    flavors = offer.flavors.values()
    suited = tuple(flavor.name for flavor in flavors if any(name in requested for name in flavor.resources))
    suited = suited or tuple(flavor.name for flavor in flavors if not flavor.resources)
    if not suited and constraints:
        suited = _required((*flavors, *offer.unlisted), constraints)
    if not suited:
        return None
    in_order = (name for name in dict.fromkeys(wish) or suited if name in suited)
    names = tuple(name for name in in_order if not offer.ruled_out(name, constraints, wish))
    return Candidates(names, suited, bool(constraints and constraints.terms is not None))


def _required(flavors: Sequence[Flavor], constraints: Constraints) -> tuple[str, ...]:
    """The flavors whose nodes a pod asks for, if its constraints allow no other node."""
    keys, found = {requirement.key for flavor in flavors for requirement in flavor.nodes}, set[str]()
    terms = (constraints.selector + term for term in constraints.terms or ((),))
    for term in {tuple(requirement for requirement in term if requirement.key in keys) for term in terms}:
        asked = {requirement.key for requirement in term}
        named = [flavor for flavor in flavors if any(requirement.key in asked for requirement in flavor.nodes)]
        if not selectors.is_within(term, [flavor.nodes for flavor in named]):
            return ()
        found.update(flavor.name for flavor in named if selectors.is_satisfiable(term + flavor.nodes))
    return tuple(flavor.name for flavor in flavors if flavor.name in found)
