"""The QuotaFlavors that there are, and which of them a queue can use."""

from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

from gatekeeper.core.model.records import Flavor
from gatekeeper.kube import wire
from gatekeeper.sources.feeds import Feed, Store
from gatekeeper.sources.nodes import Nodes
from gatekeeper.sources.queues import quotaflavor

_LONGEST_ERROR = 400


class _Object(NamedTuple):
    #: The parsed flavor, or why the object is invalid.
    flavor: Flavor | str
    spec: Any
    #: The message of the object's `Warning` condition.
    warning: str


class Flavors:
    def __init__(self, nodes: Nodes, on_change: Callable[[str], None]) -> None:
        self._nodes, self._on_change = nodes, on_change
        #: Why QuotaFlavors cannot be read, if they cannot. That holds up only the queues that list some.
        self._unread: str | None = None
        self._objects = Store(_declare, on_change)

    def feed(self, needed: Callable[[str], bool]) -> Feed:
        return Feed("QuotaFlavor", quotaflavor.WHERE, wire.CustomObject, self._objects, {}, needed, self._report)

    def _report(self, problem: str | None) -> None:
        if (problem := problem and problem[:_LONGEST_ERROR]) != self._unread:
            self._unread = problem
            self._on_change("")

    def named(self, names: Iterable[str]) -> tuple[Flavor, ...]:
        """The valid flavors that have these names."""
        found = filter(None, map(self._objects.values.get, names))
        return tuple(each.flavor for each in found if isinstance(each.flavor, Flavor))

    def unlisted(self, listed: Collection[str]) -> tuple[Flavor, ...]:
        """The valid flavors that have `resources` and are not in `listed`."""
        return tuple(flavor for flavor in self.named(sorted(self._objects.values.keys() - listed)) if flavor.resources)

    def stored_warnings(self) -> dict[str, tuple[bool, str]]:
        """For each flavor: whether it has `provisioning`, and the warning in its status."""
        found = self._objects.values.items()
        return {
            name: (isinstance(it.flavor, Flavor) and bool(it.flavor.provisioning), it.warning) for name, it in found
        }

    def specs(self, names: Iterable[str]) -> dict[str, Any]:
        return {name: self._objects.values[name].spec for name in names}

    def problem(self, names: Collection[str]) -> str | None:
        """Why a queue that lists these flavors is invalid, if it is."""
        for name in names:
            if (found := self._objects.values.get(name)) is None:
                cause = "does not exist; create it or correct the name"
                return (
                    f"spec.flavors: QuotaFlavor {name} {f'cannot be read: {self._unread}' if self._unread else cause}"
                )
            if isinstance(found.flavor, str):
                return f"spec.flavors: QuotaFlavor {name} is invalid: {found.flavor}"
        return self.why_uncounted(self.named(names))

    def why_uncounted(self, flavors: Iterable[Flavor]) -> str | None:
        """Why we cannot tell which pods run on one of these flavors, or `None` if we can for all of them."""
        for flavor in flavors:
            if cause := self._nodes.why_unknown(flavor.nodes):
                cause = cause[:_LONGEST_ERROR]
                return f"spec.flavors: what runs on {flavor.name} is not known until nodes are listed: {cause}"
        return None


def _declare(obj: wire.CustomObject) -> _Object:
    conditions = obj.status.get("conditions", ()) if isinstance(obj.status, dict) else ()
    warning = "".join(it.get("message", "") for it in conditions)
    return _Object(quotaflavor.declare(obj.metadata.name, obj.spec), obj.spec, warning)
