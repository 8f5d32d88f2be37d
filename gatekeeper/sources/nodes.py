"""What is kept of nodes: the labels that some flavor selects by and, for the node preference, their sizes."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import NamedTuple

from gatekeeper.core.engine import Engine
from gatekeeper.core.model import quantity
from gatekeeper.core.model.records import Node
from gatekeeper.core.model.resources import Resources, Size
from gatekeeper.core.model.selectors import Taint, Term
from gatekeeper.kube import wire
from gatekeeper.sources.feeds import Store
from gatekeeper.sources.forms import OVERCOMMITTED
from gatekeeper.sources.interning import intern

PATH = "/api/v1/nodes"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"


class Needs(NamedTuple):
    """What to keep of each node: the labels with these keys, its size, or all that placing a pod needs."""

    label_keys: frozenset[str] = frozenset()
    sizes: bool = False
    room: bool = False


class _Node(NamedTuple):
    labels: Mapping[str, str]
    instance_type: str = ""
    allocatable: Resources = Size({})
    taints: tuple[Taint, ...] = ()


class Nodes:
    """Stores what is needed of each node, and passes its labels to the engine."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.store = Store(self._reduce, self._changed)
        self.needs = Needs()
        #: Called when `needs` changes. Set by the code that follows nodes, which must answer each call with `tried`.
        self.on_need: Callable[[], None] | None = None
        #: Whether a change of `needs` has yet to be answered with `tried`.
        self.awaited = False
        #: Called when `why_unknown` may have changed.
        self.on_tried: Callable[[], None] = lambda: None
        self._listed_keys = frozenset[str]()
        self._failure: str | None = None
        self._types: dict[str, Resources] | None = None

    def need(self, label_keys: frozenset[str], sizes: bool, room: bool) -> None:
        # Fewer keys are not worth a new list.
        needs = Needs(label_keys and label_keys | self.needs.label_keys, sizes or room, room)
        if needs != self.needs:
            self.needs = needs
            self._listed_keys &= needs.label_keys
            if self.on_need:
                self.awaited = True
                self.on_need()

    def tried(self, needs: Needs, failure: str | None) -> None:
        """Note that a list of nodes for `needs` has ended, or is taking too long to wait for."""
        if needs is self.needs and (self.awaited or failure != self._failure):
            self.awaited, self._failure = False, failure
            if failure is None:
                self._listed_keys = needs.label_keys
            self.on_tried()

    def why_unknown(self, selector: Term) -> str | None:
        """Why we cannot tell which nodes the selector matches, or `None` if we can."""
        return self._failure if any(each.key not in self._listed_keys for each in selector) else None

    def instance_types(self) -> dict[str, Resources]:
        """The smallest allocatable resources of each instance type. Nodes of no type are under the empty name."""
        if self._types is None:
            types = defaultdict[str, dict[str, int]](dict)
            for _, name, allocatable, _ in self.store.values.values():
                if not name:
                    types[name] = {}
                    continue
                # A node that is still starting reports nothing, and must not shrink its type.
                for resource, amount in ((it, allocatable[it]) for it in OVERCOMMITTED if it in allocatable):
                    types[name][resource] = min(amount, types[name].get(resource, amount))
            self._types = dict(types)
        return self._types

    def _reduce(self, node: wire.Node) -> _Node:
        labels, (keys, sizes, room) = node.metadata.labels, self.needs
        if room:
            kept: Mapping[str, str] = {intern(key): intern(value) for key, value in labels.items()}
        else:
            kept = _shared(tuple((key, labels[key]) for key in keys if key in labels))
        if not sizes:
            return _Node(kept)
        amounts = node.status.allocatable
        allocatable = Size(
            {name: quantity.stored(text) for name, text in amounts.items() if room or name in OVERCOMMITTED}
        )
        # A cordoned node has a taint too.
        taints = (
            Taint(it.key, it.value, it.effect) for it in node.spec.taints if room and it.effect != "PreferNoSchedule"
        )
        return _Node(kept, intern(labels.get(INSTANCE_TYPE, "")), allocatable, tuple(taints))

    def _changed(self, name: str) -> None:
        self._types, node = None, self.store.values.get(name)
        self._engine.observe_node(name, node and Node(node.labels, node.allocatable, node.taints))


@lru_cache(1024)
def _shared(labels: tuple[tuple[str, str], ...]) -> Mapping[str, str]:
    return dict(labels)
