"""The node constraints of a pod or a template, in the core's terms. Equal constraints are one object."""

from functools import lru_cache

from gatekeeper.core.model.records import Constraints
from gatekeeper.core.model.selectors import Requirement, Term
from gatekeeper.kube import wire

#: Limit (pods): Terms, requirements and values that are read of a node selector, and of a required node affinity. A
#: larger one stays in force, but rules no flavor out.
MOST_PARTS = 1024


def of(spec: wire.PodSpec) -> Constraints | None:
    selector, terms = spec.node_selector, spec.required_terms
    if not (selector or terms):
        return None
    labels = tuple(selector.items()) if selector and len(selector) <= MOST_PARTS else ()
    return _shared(labels, terms if is_small(terms) else (wire.NodeSelectorTerm(),))


def pin_to(node: str) -> wire.Expression:
    """The field requirement that stands for `nodeName` on a gated pod."""
    return wire.Expression("metadata.name", "In", (node,))


def only_node(spec: wire.PodSpec) -> str:
    """The one node that a pod's required affinity pins it to, or else an empty string."""
    if not (terms := spec.required_terms):
        return ""
    common = set.intersection(*(set(term.match_fields) for term in terms))
    return min((field.values[0] for field in common if field.values and field == pin_to(field.values[0])), default="")


def node_selector(constraints: Constraints | None) -> dict[str, str]:
    return {each.key: each.values[0] for each in constraints.selector} if constraints else {}


def is_small(terms: tuple[wire.NodeSelectorTerm, ...]) -> bool:
    parts = (1 + len(each.values) for term in terms for each in term.match_expressions + term.match_fields)
    return len(terms) + sum(parts) <= MOST_PARTS


@lru_cache(1024)
def _shared(labels: tuple[tuple[str, str], ...], terms: tuple[wire.NodeSelectorTerm, ...]) -> Constraints:
    selector = tuple(Requirement(key, "In", (value,)) for key, value in sorted(labels))
    if not terms:
        return Constraints(selector)
    # An empty term selects no node, so it cannot keep a flavor in.
    return Constraints(selector, tuple(_term(term) for term in terms if not term.is_empty) or ((),))


def _term(term: wire.NodeSelectorTerm) -> Term:
    return tuple(Requirement(each.key, each.operator, each.values) for each in term.match_expressions)
