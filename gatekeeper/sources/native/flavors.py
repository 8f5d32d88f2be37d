"""The QuotaFlavors that there are, and which of them a queue can use."""

from collections.abc import Callable, Iterable

from gatekeeper.core.model import Flavor
from gatekeeper.kube import wire
from gatekeeper.sources.feeds import Feed, Store
from gatekeeper.sources.native import quotaflavor
from gatekeeper.sources.nodes import Nodes

_LONGEST_ERROR = 400


class Flavors:
    def __init__(self, nodes: Nodes, on_change: Callable[[str], None]) -> None:
        self._nodes, self._on_change = nodes, on_change
        self._objects = Store(_declare, on_change)
        #: Why they cannot be read, if they cannot.
        self._unread: str | None = None

    def feed(self, needed: Callable[[str], bool]) -> Feed:
        return Feed("QuotaFlavor", quotaflavor.WHERE, wire.CustomObject, self._objects, {}, needed, self._report)

    def label_keys(self, names: Iterable[str]) -> frozenset[str]:
        """The node labels that tell these flavors apart."""
        flavors = (flavor for name in names if isinstance(flavor := self._objects.values.get(name), Flavor))
        return frozenset(requirement.key for flavor in flavors for requirement in flavor.nodes)

    def find(self, names: Iterable[str]) -> tuple[tuple[Flavor, ...], str | None]:
        """Those that exist, which go on being charged, and why a queue that lists them all is invalid, if it is."""
        flavors = {name: self._objects.values.get(name) for name in names}
        problem = next(filter(None, (self._problem(*each) for each in flavors.items())), None)
        found = tuple(flavor for flavor in flavors.values() if isinstance(flavor, Flavor))
        return found, problem and f"spec.flavors: {problem}"

    def _problem(self, name: str, flavor: Flavor | str | None) -> str | None:
        if flavor is None and self._unread:
            return f"QuotaFlavors cannot be read ({self._unread}); apply this version's manifests or chart"
        if flavor is None:
            return f"QuotaFlavor {name} does not exist; create it or correct the name"
        if isinstance(flavor, str):
            return f"QuotaFlavor {name} is invalid: {flavor}"
        if cause := self._nodes.why_unknown(flavor.nodes):
            return f"what runs on {name} is not known until nodes are listed: {cause[:_LONGEST_ERROR]}"
        return None

    def _report(self, problem: str | None) -> None:
        problem = problem and problem[:_LONGEST_ERROR]
        if problem != self._unread:
            self._unread = problem
            self._on_change("")


def _declare(obj: wire.CustomObject) -> Flavor | str:
    return quotaflavor.declare(obj.metadata.name, obj.spec)
