"""Which pods would be evicted. No time passes, so every released pod is taken to have run for its `minRuntime`.

## Eviction

Victims are shown as if the install had the right to evict, and every released pod had run for its `minRuntime`. The pod
that the victims make room for is left as `Reclaiming`. `whenUnstartedFor` and `whenRunningFor` are not simulated.
"""

from dataclasses import replace

from msgspec import structs

from gatekeeper import names
from gatekeeper.core.model.records import Eviction, Release
from gatekeeper.kube import wire
from gatekeeper.sources.pipeline.source import Source, evicts
from gatekeeper.sources.pods import pods


class Evictions:
    """Records the victims that the engine chooses in a simulation."""

    def __init__(self, source: Source) -> None:
        """Permit eviction, and set every `minRuntime` to 0. `source` must already have its queues."""
        self._source, self._engine = source, source.engine
        self._pods: dict[str, wire.Pod] = {}
        self._chosen: dict[str, Eviction] = {}
        specs = [queue.spec for queue in self._engine.tree.queues.values() if queue.spec]
        guarded = (spec for spec in specs if evicts(spec) or spec.eviction.min_runtime)
        self._engine.configure({it.name: replace(it, eviction=it.eviction._replace(min_runtime=0)) for it in guarded})
        source.permit_eviction(True)

    def add(self, pod: wire.Pod) -> None:
        self._pods[pod.metadata.uid] = pod

    def after_decision(self, releases: list[Release]) -> None:
        """Record the chosen victims, and show the source each released pod without its gate.

        Only a pod that is seen without its gate can be a victim.
        """
        for eviction in (each for evictions in self._engine.take_evictions() for each in evictions):
            self._chosen.update((pod.uid, eviction) for pod in eviction.pods)
        for record in (pod for release in releases for pod in release.pods):
            pod = self._pods[record.uid]
            annotations = pod.metadata.annotations | self._source.release_annotations(record)
            annotations[names.ADMITTED_AT] = pods.timestamp(self._source.clock())
            annotations[names.FLAVOR] = ",".join(self._engine.view.flavors(record.uid))
            metadata = structs.replace(pod.metadata, annotations=annotations)
            spec = structs.replace(pod.spec, scheduling_gates=[])
            self._source.changed(structs.replace(pod, metadata=metadata, spec=spec))

    def of(self, uid: str) -> Eviction | None:
        eviction = self._chosen.get(uid)
        return eviction if eviction and (eviction.observed or self._engine.is_evicting(uid)) else None

    def standing(self) -> set[Eviction]:
        return set(filter(None, map(self.of, self._chosen)))
