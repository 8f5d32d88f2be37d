"""Room on nodes for a request's pods. Only the pods of queues are known, so the room is an upper bound."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gatekeeper.core.eviction.leaving import Leaving
from gatekeeper.core.model import selectors
from gatekeeper.core.model.records import Constraints, Flavor, Node
from gatekeeper.core.model.resources import Resources, add
from gatekeeper.core.workloads import charges
from gatekeeper.core.workloads.application import Request


class Shape(NamedTuple):
    """Pods of a request that are alike."""

    pods: int
    size: Resources
    constraints: Constraints | None
    tolerations: tuple[selectors.Toleration, ...]
    flavor: Flavor | None
    #: The only node that the pods may use, if they are pinned.
    node: str = ""

    def may_use(self, name: str, node: Node) -> bool:
        own, flavor = self.constraints or Constraints(), self.flavor or Flavor("", ())
        if self.node not in ("", name) or any(n > node.allocatable.get(key, 0) for key, n in self.size.items()):
            return False
        terms = (flavor.nodes + own.selector + term for term in own.terms or ((),))
        tolerated = selectors.tolerates((*self.tolerations, *flavor.tolerations), node.taints)
        return tolerated and any(selectors.matches(term, node.labels) for term in terms)


def shapes(request: Request, flavors: tuple[str, ...]) -> Iterator[Shape]:
    """The pods that a release would need nodes for, in these flavors."""
    offer, pod, gang = request.application.account.queue.offer, request.pod, request.gang
    parts = zip(charges.parts(request), flavors, strict=True)
    of_role = {role: offer.flavors[name] for part, name in parts for role in part.sizes} if offer else {}
    if gang is None:
        yield Shape(1, _on_a_node(pod.demand), pod.constraints, pod.tolerations, of_role.get(request.role), pod.node)
    for name, role in gang.roles.items() if gang else ():
        spec, first = gang.terms.roles.get(name) if gang else None, role.waiting[0].pod if role.waiting else None
        if size := first.demand if first else spec and spec.size:
            constraints = first.constraints if first else spec.constraints if spec else None
            count = max(role.chosen, role.count - role.running)
            yield Shape(count, _on_a_node(size), constraints, (first or pod).tolerations, of_role.get(role))


def _on_a_node(size: Resources) -> Resources:
    """A node lists neither limits nor DRA devices."""
    return {key: n for key, n in size.items() if not (key.startswith("limits.") or key.endswith("/devices"))}


class Room:
    def __init__(self, nodes: Mapping[str, Node], use: Mapping[str, Resources], promised: Mapping[str, Resources]):
        """`promised` is what other requests are counting on."""
        self.nodes, self._use, self._promised = nodes, use, promised
        #: What this request's pods take on each node.
        self.placed: dict[str, dict[str, int]] = {}

    def place(self, node: str, size: Resources, count: int = 1) -> None:
        add(self.placed.setdefault(node, {}), size, count)

    def short(self, node: str, more: Resources, leaving: Leaving) -> list[str]:
        """The resources that a node lacks for the pods placed on it and `more`, once the victims have gone."""
        placed = self.placed.get(node, {})
        return [key for key in {**placed, **more} if more.get(key, 0) > self._free(node, key, leaving)]

    def holds(self, node: str, size: Resources, leaving: Leaving) -> int:
        """How many more pods of this size have room on a node."""
        return max(min((self._free(node, key, leaving) // n for key, n in size.items()), default=0), 0)

    def _free(self, node: str, key: str, leaving: Leaving) -> int:
        taken = sum(each[node].get(key, 0) for each in (self._use, self._promised, self.placed) if node in each)
        return self.nodes[node].allocatable.get(key, 0) - taken + leaving.at(node, key)
