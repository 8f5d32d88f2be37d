"""The stage that rules out the flavors and zones whose nodes cannot reach a waiting pod's volumes.

## Volumes

In a queue with flavors or a topology, a pod's bound volumes rule flavors out. For a claim that is bound only once its
pod has a node, the StorageClass's `allowedTopologies` do. A pod with any other claim that is unbound or missing waits
as `NoFlavor`. It could not be scheduled before then anyway.
"""

from collections.abc import Collection
from dataclasses import replace

from gatekeeper.core.engine import Engine
from gatekeeper.core.model import selectors
from gatekeeper.core.model.dependents import Dependents
from gatekeeper.core.model.records import Mode, Pod, Reason, Verdict, Workload
from gatekeeper.kube import wire
from gatekeeper.sources.feeds import Wanted
from gatekeeper.sources.protocols import Stage, Steps
from gatekeeper.sources.volumes import Reach, Volumes

#: Limit (pods): Volume claims that are read, and terms that they may come to together. The rest rule no flavor out.
MOST_CLAIMS = 64
_HOSTNAME = "kubernetes.io/hostname"


class PodVolumes(Stage):
    def __init__(self, engine: Engine, wanted: Wanted) -> None:
        self._engine, self.volumes = engine, Volumes(wanted, self._outdate)
        #: Whether a pod waits for its claims. In a simulation, none is going to come.
        self.waits = True
        #: The names of each gated pod's claims.
        self._claims: dict[str, tuple[str, ...]] = {}
        self._dependents: Dependents[str] = Dependents()
        self._outdated: dict[str, None] = {}
        #: The settings' generation as of which the pods that have no dependents were read, and those pods.
        self._generation, self._unasked = 0, dict[str, None]()

    def read(self, record: Pod, pod: wire.Pod) -> None:
        names = [_claim_of(record, volume) for volume in pod.spec.volumes] if record.gated else ()
        if any(names):
            self._claims[record.uid] = tuple(dict.fromkeys(filter(None, names)))[:MOST_CLAIMS]
        elif self._claims:
            self.forget(record.uid)

    def complete(self, record: Pod) -> Pod:
        if not (names := self._claims.get(record.uid)):
            return record
        queue = self._engine.tree.at(record.queue)
        if not (queue.offer or queue.gang_topology or record.topology) or queue.mode is Mode.OBSERVE:
            self._unasked[record.uid] = None
            return record
        self.volumes.want()
        reach: Reach = ((),)
        subjects, obstacle = set[str](), record.obstacle
        for name in names:
            found, rests_on = self.volumes.reach(record.namespace, name)
            subjects.update(rests_on)
            if not isinstance(found, str):
                both = tuple(term for a in reach for b in found if selectors.is_satisfiable(term := (*a, *b)))
                reach = both if 0 < len(both) <= MOST_CLAIMS else reach
            elif self.waits and not obstacle and not (isinstance(record, Workload) and rests_on):
                words = f"The pod's flavor depends on its volumes, and PersistentVolumeClaim {name} {found}."
                obstacle = Verdict(Reason.NO_FLAVOR, f"{words} If this lasts, see that claim's events.")
        self._dependents.note(record.uid, *subjects)
        return replace(
            record, volumes=reach if any(reach) else (), obstacle=obstacle, node=record.node or _only_node(reach)
        )

    def forget(self, uid: str) -> None:
        if self._claims.pop(uid, None):
            self._dependents.note(uid)
            self._unasked.pop(uid, None)

    def uids(self) -> Collection[str]:
        return self._claims.keys()

    def _outdate(self, name: str) -> None:
        self._outdated.update(dict.fromkeys(self._dependents.of(name) if name else self._claims))

    @property
    def has_work(self) -> bool:
        return bool(self._outdated or (self._unasked and self._generation != self._engine.tree.root.generation))

    def catch_up(self, paused: bool) -> Steps | None:
        if self._generation != self._engine.tree.root.generation:
            self._generation = self._engine.tree.root.generation
            self._outdated, self._unasked = self._outdated | self._unasked, {}
        uids, self._outdated = self._outdated, {}
        return iter(uids) if uids else None


def _claim_of(record: Pod, volume: wire.Volume) -> str:
    if volume.ephemeral is not None and not isinstance(record, Workload):
        return f"{record.name}-{volume.name}"
    return volume.persistent_volume_claim.claim_name if volume.persistent_volume_claim else ""


def _only_node(reach: Reach) -> str:
    """A local volume's node."""
    hosts = [it.values for it in reach[0] if (it.key, it.operator) == (_HOSTNAME, "In")] if len(reach) == 1 else []
    return hosts[0][0] if hosts and len(hosts[0]) == 1 else ""
