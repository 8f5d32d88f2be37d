"""Room on nodes for a request's pods. Only the pods of queues are known, so the room is an upper bound."""

from collections.abc import Iterable, Mapping

from gatekeeper.core.eviction.leaving import Leaving
from gatekeeper.core.model import selectors
from gatekeeper.core.model.records import Constraints, Flavor, Node, Shape
from gatekeeper.core.model.resources import Resources, add


def may_use(shape: Shape, name: str, node: Node) -> bool:
    """Whether pods of a shape could run on a node, were it empty."""
    own, flavor = shape.constraints or Constraints(), shape.flavor or Flavor("", ())
    if shape.sample and shape.sample.node not in ("", name):
        return False
    if any(amount > node.allocatable.get(key, 0) for key, amount in shape.size.items()):
        return False
    terms = (flavor.nodes + own.selector + term for term in own.terms or ((),))
    tolerated = selectors.tolerates((*shape.tolerations, *flavor.tolerations), node.taints)
    return tolerated and any(selectors.matches(term, node.labels) for term in terms)


class Room:
    def __init__(self, nodes: Mapping[str, Node], use: Mapping[str, Resources], promised: Mapping[str, Resources]):
        """`promised` is what other requests are counting on."""
        self.nodes, self._use, self._promised = nodes, use, promised
        #: What this request's pods take on each node.
        self.placed: dict[str, dict[str, int]] = {}

    def place(self, node: str, size: Resources, count: int = 1) -> None:
        add(self.placed.setdefault(node, {}), size, count)

    def fill(self, shape: Shape, nodes: Iterable[str], leaving: Leaving) -> int:
        """Place as many of a shape's pods as have room on these nodes. Returns how many are left."""
        left = shape.pods
        for node in nodes:
            if left and (count := min(self._holds(node, shape.size, leaving), left)):
                self.place(node, shape.size, count)
                left -= count
        return left

    def short(self, node: str, more: Resources, leaving: Leaving) -> list[str]:
        """The resources that a node lacks for the pods placed on it and `more`, once the victims have gone."""
        placed = self.placed.get(node, {})
        return [key for key in {**placed, **more} if more.get(key, 0) > self._free(node, key, leaving)]

    def is_overbooked(self, node: str, leaving: Leaving) -> bool:
        return any(self._free(node, key, leaving) < 0 for key in self._promised.get(node, ()))

    def _holds(self, node: str, size: Resources, leaving: Leaving) -> int:
        """How many more pods of this size have room on a node."""
        return max(min((self._free(node, key, leaving) // n for key, n in size.items()), default=0), 0)

    def _free(self, node: str, key: str, leaving: Leaving) -> int:
        taken = sum(each[node].get(key, 0) for each in (self._use, self._promised, self.placed) if node in each)
        return self.nodes[node].allocatable.get(key, 0) - taken + leaving.at(node, key)
