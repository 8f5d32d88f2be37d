"""What a source asks of the cluster. A source does no I/O: a `Mirror` answers, or the files given to `simulate`."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, Self, TypeVar

from gatekeeper.kube import wire
from gatekeeper.kube.errors import ClusterError
from gatekeeper.kube.watch import Consumer

T = TypeVar("T", bound=wire.Object)
V = TypeVar("V")


@dataclass(frozen=True)
class Feed:
    """A collection that a source needs."""

    kind: str
    #: The collection's path or, for a CRD that may be absent and whose version varies, its group and plural.
    where: str | tuple[str, str]
    shape: type[wire.Object]
    consumer: Consumer[Any]
    params: Mapping[str, str] = field(default_factory=dict)
    #: Called with `kind`. Returns whether any decision would be wrong without this collection.
    needed: Callable[[str], bool] = lambda kind: True
    #: For a feed that may fail: called with why the collection cannot be read, or with `None` after a list.
    report: Callable[[str | None], None] = lambda problem: None
    #: Called after `report` if the failure is certain: the collection is forbidden, or not served.
    refused: Callable[[ClusterError], None] = lambda error: None
    #: Whether an outdated view of the collection could let a release exceed a max.
    bears_on_quota: bool = True


class Wanted:
    """The further lists and watches that a source asks for while it runs."""

    def __init__(self) -> None:
        #: Namespaces whose pods must be listed and passed in again before the next decision.
        self.rescan: set[str] = set()
        #: Collections that only some pods need. They are followed from then on, and no other pod waits for them.
        self.feeds: list[Feed] = []
        #: The kinds of the source's own feeds that must be listed again, since the source now keeps more of their
        #: objects.
        self.relist: set[str] = set()
        #: Called with a kind that a pod needs, and that could not be read. Its operator may just have been installed.
        self.on_miss: Callable[[str], None] = lambda kind: None
        self.on_change: Callable[[], None] = lambda: None
        self.on_rescan: Callable[[str], None] = lambda namespace: None

    def again(self, kind: str) -> None:
        self.relist.add(kind)
        self.on_change()

    def pods_of(self, namespace: str) -> None:
        self.rescan.add(namespace)
        self.on_rescan(namespace)
        self.on_change()

    def feed(self, feed: Feed) -> None:
        self.feeds.append(feed)
        self.on_change()


class Store(Generic[T, V]):
    """A collection reduced to one value for each name. It reports a name only when its value changes."""

    def __init__(
        self,
        reduce: Callable[[T], V],
        on_change: Callable[[str], None],
        name_of: Callable[[wire.Metadata], str] = lambda metadata: metadata.name,
    ) -> None:
        self.values: dict[str, V] = {}
        self._reduce = reduce
        self._on_change = on_change
        self._name_of = name_of
        self._names: dict[str, str] = {}
        self._uids: dict[str, str] = {}

    def changed(self, obj: T) -> None:
        name, uid, value = self._name_of(obj.metadata), obj.metadata.uid, self._reduce(obj)
        # The name may have passed to a new object, and the old one's deletion may still be to come.
        self._names.pop(self._uids.get(name, uid), None)
        self._names[uid], self._uids[name] = name, uid
        if name not in self.values or self.values[name] != value:
            self.values[name] = value
            self._on_change(name)

    def deleted(self, uid: str, last: T | None) -> None:
        if (name := self._names.pop(uid, None)) is not None:
            del self.values[name], self._uids[name]
            self._on_change(name)

    def uids(self) -> Collection[str]:
        return self._names.keys()

    def inherit(self, other: Self) -> None:
        """Start from what `other` holds, so that the first list finds what has been deleted since."""
        self.values, self._names, self._uids = dict(other.values), dict(other._names), dict(other._uids)


class Both(Generic[T]):
    """Two consumers of one watch."""

    def __init__(self, first: Consumer[T], second: Consumer[T]) -> None:
        self._first, self._second = first, second

    def changed(self, obj: T) -> None:
        self._first.changed(obj)
        self._second.changed(obj)

    def deleted(self, uid: str, last: T | None) -> None:
        self._first.deleted(uid, last)
        self._second.deleted(uid, last)

    def uids(self) -> Collection[str]:
        return {*self._first.uids(), *self._second.uids()}
