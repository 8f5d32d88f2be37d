"""The events, metrics and log lines of evictions."""

import logging

from gatekeeper.controller.events import Events
from gatekeeper.controller.metrics import TermMetrics
from gatekeeper.core.model.records import Eviction, EvictionCause, Pod
from gatekeeper.sources.pods.disruption import EVICTED, LET_GO

log = logging.getLogger(__name__)


class EvictionReports:
    """For one unit. The units of one request share `told`, so that an owner is told once, however many pods go."""

    def __init__(self, eviction: Eviction, events: Events, metrics: TermMetrics, told: set[object]) -> None:
        self._eviction, self._events, self._metrics, self._told = eviction, events, metrics, told

    def evicted(self, pod: Pod, now: float) -> None:
        eviction = self._eviction
        self._metrics.evicted(eviction, max(now - (pod.admitted_at or pod.created), 0) if pod.bound else 0)
        claimant = {"for": _name(eviction.beneficiary)} if eviction.beneficiary else {}
        log.info("evicted", extra={"pod": _name(pod), "queue": eviction.queue, "cause": eviction.cause, **claimant})
        lets_go = eviction.cause is EvictionCause.UNPLACED
        self._tell(pod, *((LET_GO, "was stopped") if lets_go else (EVICTED, "was evicted")))

    def would_evict(self) -> None:
        if self._eviction.warns:
            #: Event NearRunLimit: The pod will soon have run for `whenRunningFor`. It gives the time, on one pod of the
            #: gang or Job and on its owner.
            self._tell(self._eviction.pods[0], "NearRunLimit", "is near its run limit")
            return
        for pod in self._eviction.pods:
            self._metrics.would_evict(self._eviction)
            #: Event WouldEvict: `Observe` left the pod alone, and `Enforce` would have evicted it.
            self._tell(pod, "WouldEvict", "would be evicted under Enforce")

    def refused(self, pod: Pod, cause: str, is_halfway: bool) -> None:
        log.info("eviction refused", extra={"pod": _name(pod), "error": cause})
        self._metrics.eviction_refused(self._eviction)
        if is_halfway:
            message = f"Part of the gang of pod {pod.name} was evicted, but that pod's eviction was refused: {cause}."
            log.warning("a gang is partly evicted", extra={"pod": _name(pod)})
            #: Event PartlyEvicted: A refusal, such as a PodDisruptionBudget's, stopped a gang's eviction halfway. It is
            #: on the pod that stayed and its owner.
            self._events.note(pod, "PartlyEvicted", message)
            self._events.note_owner(pod, "PartlyEvicted", message)

    def _tell(self, pod: Pod, reason: str, fate: str) -> None:
        self._events.note(pod, reason, f"This pod {fate}. {self._eviction.message}")
        if (pod.namespace, pod.owner) not in self._told:
            self._told.add((pod.namespace, pod.owner))
            self._events.note_owner(pod, reason, f"Pod {pod.name} {fate}. {self._eviction.message}")


def _name(pod: Pod) -> str:
    return f"{pod.namespace}/{pod.name}"
