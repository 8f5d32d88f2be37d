"""QuotaQueues with YuniKorn as the scheduler: its placeholder pods are paid for by their owner's reservation.

A tenant can write all that marks a placeholder, so those of one owner are free only up to its reserve.
"""

from dataclasses import dataclass, replace

from gatekeeper.core.engine import Engine
from gatekeeper.core.model.dependents import Dependents
from gatekeeper.core.model.records import Pod
from gatekeeper.core.model.resources import Size, add
from gatekeeper.sources.pipeline.devices import Devices


@dataclass(slots=True)
class _Placeholder:
    owner: str
    #: As it would be charged if nothing paid for it.
    pod: Pod
    paid: Size | None = None


class Placeholders:
    def __init__(self, engine: Engine, devices: Devices) -> None:
        self._engine, self._devices = engine, devices
        self._known: dict[str, _Placeholder] = {}
        self._by_owner: Dependents[str] = Dependents()
        #: What each owner pays for in all.
        self._paid: dict[str, dict[str, int]] = {}

    def observe(self, pod: Pod, owner: str | None, now: float) -> None:
        """Pass any pod on to the engine. `owner` is set for one that says it is a placeholder."""
        is_new = self._engine.view.pod(pod.uid) is None
        # A pod that we know as an ordinary one cannot become a placeholder.
        if owner and is_new:
            self.forget(pod.uid)
            self._known[pod.uid] = _Placeholder(owner, pod)
            self._by_owner.note(pod.uid, owner)
        if placeholder := self._known.get(pod.uid):
            placeholder.pod = replace(pod, gang=None)
            self._show(placeholder, self._engine.view.pod(placeholder.owner), now)
            return
        self._devices.observe(pod, now)
        # A list may bring placeholders before their owner.
        if is_new:
            for uid in list(self._by_owner.of(pod.uid)):
                self._engine.forget(uid, now)
                self._show(self._known[uid], pod, now)

    def forget(self, uid: str) -> None:
        if placeholder := self._known.pop(uid, None):
            self._by_owner.note(uid)
            add(self._paid.setdefault(placeholder.owner, {}), placeholder.paid or {}, -1)
            if not self._by_owner.of(placeholder.owner):
                del self._paid[placeholder.owner]

    def _show(self, placeholder: _Placeholder, owner: Pod | None, now: float) -> None:
        pod, total = placeholder.pod, self._paid.setdefault(placeholder.owner, {})
        add(total, placeholder.paid or {}, -1)
        placeholder.paid = None
        reserve = owner.gang.reserve if owner and owner.gang and self._pays(owner, pod) else None
        requests = (name for name in pod.demand if not name.startswith("limits."))
        if owner and reserve and all(total.get(n, 0) + pod.demand[n] <= reserve.get(n, 0) for n in requests):
            placeholder.paid = pod.demand
            add(total, pod.demand)
            pod = replace(pod, queue=owner.queue, application=owner.application, named=owner.named)
            pod.unlimited, pod.placeholder = (), True
        self._devices.observe(pod, now)
        if self._engine.view.pod(pod.uid) is None:
            self.forget(pod.uid)

    def _pays(self, owner: Pod, pod: Pod) -> bool:
        admitted = owner.admitted_at is not None or self._engine.is_releasing(owner.uid)
        return admitted and owner.namespace == pod.namespace and not pod.bypassed
