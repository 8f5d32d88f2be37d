"""What a release writes to hold a pod to its flavors.

A patch replaces a pod's affinity terms, and its tolerations, whole. So a patch is made from one version of the pod, and
applies to no other.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import msgspec

from gatekeeper import names
from gatekeeper.core.model import selectors
from gatekeeper.core.model.records import Flavor
from gatekeeper.core.model.selectors import Requirement, Term
from gatekeeper.kube import wire
from gatekeeper.kube.release import Steering
from gatekeeper.sources.pods import constraints

#: No basis is kept for a pod with more tolerations, or too large an affinity. Its release reads the pod again.
_MOST_TOLERATIONS = 128
_NOT_KARPENTERS = Requirement("karpenter.sh/nodepool", "DoesNotExist")
#: No node has this label, so a term that requires it selects none.
_NO_NODE = (Requirement(f"{names.GROUP}/ruled-out", "Exists"),)


class _Lists(NamedTuple):
    terms: tuple[wire.NodeSelectorTerm, ...]
    tolerations: tuple[wire.Toleration, ...]
    prefers_nodes: bool


class Basis(NamedTuple):
    """What a release needs of one version of a gated pod."""

    version: str
    lists: _Lists


def basis_of(pod: wire.Pod) -> Basis:
    spec = pod.spec
    return Basis(pod.metadata.resource_version, _Lists(spec.required_terms, spec.tolerations, spec.prefers_nodes))


def basis_to_keep(pod: wire.Pod) -> Basis | None:
    """The pod's basis, with equal lists stored once for all pods, or `None` if the basis is too large to keep."""
    version, lists = basis_of(pod)
    if len(lists.tolerations) > _MOST_TOLERATIONS or not constraints.is_small(lists.terms):
        return None
    return Basis(version, _shared(lists))


@lru_cache(1024)
def _shared(lists: _Lists) -> _Lists:
    return lists


def steer(basis: Basis, flavors: Sequence[Flavor]) -> Steering:
    """The affinity terms and tolerations that hold a pod to any of `flavors`.

    If the pod has since gained terms that cannot express that choice, it is held to the first flavor.
    """
    own = basis.lists.terms
    if own:
        either = selectors.union([flavor.nodes for flavor in flavors])
        if either is None:
            flavors, either = flavors[:1], flavors[0].nodes
        terms = [_narrowed(term, either) for term in own]
    else:
        # Karpenter ignores a pod whose first term shuns its nodes. To the scheduler the terms have no order.
        ordered = sorted(flavors, key=lambda flavor: _NOT_KARPENTERS in flavor.nodes)
        terms = [wire.NodeSelectorTerm(match_expressions=_expressions(flavor.nodes)) for flavor in ordered]
    tolerations = basis.lists.tolerations
    wanted = dict.fromkeys(each for flavor in flavors for each in flavor.tolerations)
    added = [each for each in wanted if each not in tolerations]
    return Steering(basis.version, [flavor.name for flavor in flavors], terms, [*tolerations, *added] if added else [])


def _narrowed(term: wire.NodeSelectorTerm, nodes: Term) -> wire.NodeSelectorTerm:
    # The API server lets nothing be added to an empty term, which selects no node.
    if term.is_empty:
        return term
    # Karpenter reads a contradiction as "this label does not exist". It would buy a node without the label, which the
    # pod cannot use, or ignore the pod if the label is its own.
    own = tuple(Requirement(each.key, each.operator, each.values) for each in term.match_expressions)
    if constraints.is_small((term,)) and not selectors.is_satisfiable(own + nodes):
        nodes = _NO_NODE
    new = tuple(each for each in _expressions(nodes) if each not in term.match_expressions)
    return msgspec.structs.replace(term, match_expressions=term.match_expressions + new)


def _expressions(term: Term) -> tuple[wire.Expression, ...]:
    return tuple(wire.Expression(*requirement) for requirement in term)
