"""Which nodes can reach a PersistentVolumeClaim: by its bound volume, or else by its StorageClass."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

from gatekeeper.core.model.selectors import Requirement, Term
from gatekeeper.kube import wire
from gatekeeper.sources.feeds import Feed, Store, Wanted
from gatekeeper.sources.interning import intern
from gatekeeper.sources.pods import constraints

ZONE = "topology.kubernetes.io/zone"
#: Storage drivers label nodes with their zone under these keys too. A flavor is likely to select by `ZONE`.
_ZONE_ALIASES = (
    "topology.ebs.csi.aws.com/zone",
    "topology.gke.io/zone",
    "topology.disk.csi.azure.com/zone",
    "failure-domain.beta.kubernetes.io/zone",
)
#: Kubernetes still prefers this annotation of a claim to its `storageClassName`.
_OLD_CLASS = "volume.beta.kubernetes.io/storage-class"
#: A node must match one of these terms. Empty: any node will do.
Reach = tuple[Term, ...]


class _Affinity(wire.Wire):
    required: wire.NodeSelector | None = None


class _Spec(wire.Wire):
    volume_name: str = ""
    storage_class_name: str = ""
    node_affinity: _Affinity | None = None


class _Stored(wire.Object):
    spec: _Spec | None = None


class _Topology(wire.Wire):
    match_label_expressions: tuple[wire.Expression, ...] = ()


class _StorageClass(wire.Object):
    volume_binding_mode: str = ""
    allowed_topologies: tuple[_Topology, ...] = ()


class _Claim(NamedTuple):
    volume: str
    storage_class: str


class Volumes:
    """Follows claims, volumes and classes, from the first time that a pod's flavor or zone depends on them."""

    def __init__(self, wanted: Wanted, on_change: Callable[[str], None]) -> None:
        """`on_change` gets one of the names that `reach` gives, or an empty string if any claim may have changed."""
        self._wanted, self._on_change = wanted, on_change
        self._claims = Store(_of_claim, on_change, lambda metadata: f"{metadata.namespace}/{metadata.name}")
        self._volumes, self._classes = Store(_of_volume, on_change), Store(_of_class, lambda name: on_change(""))
        self.feeds = (
            Feed("PersistentVolumeClaim", "/api/v1/persistentvolumeclaims", _Stored, self._claims),
            Feed("PersistentVolume", "/api/v1/persistentvolumes", _Stored, self._volumes),
            Feed("StorageClass", "/apis/storage.k8s.io/v1/storageclasses", _StorageClass, self._classes),
        )
        #: For each kind that has been asked for: `None` until its first list has ended, and then whether it is read.
        self._listed: dict[str, bool | None] = {}

    def want(self) -> None:
        if not self._listed:
            for feed in self.feeds:
                self._listed[feed.kind] = None
                self._wanted.feed(replace(feed, report=partial(self._report, feed.kind), bears_on_quota=False))

    def _report(self, kind: str, problem: str | None) -> None:
        if self._listed[kind] is not (problem is None):
            self._listed[kind] = problem is None
            self._on_change("")

    def reach(self, namespace: str, name: str) -> tuple[Reach | str, tuple[str, ...]]:
        """The nodes that can reach a claim, or why that is not known yet; and the names that the answer rests on.

        If one of the kinds cannot be read, no claim rules a node out.
        """
        key, listed = f"{namespace}/{name}", self._listed.values()
        if not all(listed):
            return "has not been read yet" if None in listed else (), ()
        if (claim := self._claims.values.get(key)) is None:
            return "does not exist", (key,)
        if claim.volume:
            found = self._volumes.values.get(claim.volume, "is bound to a volume that does not exist")
            return found, (key, claim.volume)
        waits_for_its_pod, allowed = self._classes.values.get(claim.storage_class, (False, ()))
        return allowed if waits_for_its_pod else "is not bound yet", (key,)


def _of_claim(claim: _Stored) -> _Claim:
    spec = claim.spec or _Spec()
    return _Claim(spec.volume_name, intern(claim.metadata.annotations.get(_OLD_CLASS, spec.storage_class_name)))


def _of_volume(volume: _Stored) -> Reach:
    required = volume.spec and volume.spec.node_affinity and volume.spec.node_affinity.required
    terms = required.node_selector_terms if required else ()
    return _shared(tuple(term.match_expressions for term in terms)) if constraints.is_small(terms) else ()


def _of_class(it: _StorageClass) -> tuple[bool, Reach]:
    terms = tuple(wire.NodeSelectorTerm(each.match_label_expressions) for each in it.allowed_topologies)
    allowed = _shared(tuple(term.match_expressions for term in terms)) if constraints.is_small(terms) else ()
    return it.volume_binding_mode == "WaitForFirstConsumer", allowed


@lru_cache(1024)
def _shared(terms: tuple[tuple[wire.Expression, ...], ...]) -> Reach:
    own = (tuple(Requirement(it.key, it.operator or "In", it.values) for it in term) for term in terms)
    # Azure writes an empty zone on a disk that has none.
    return tuple(
        (*term, *(it._replace(key=ZONE) for it in term if it.key in _ZONE_ALIASES and all(it.values))) for term in own
    )
