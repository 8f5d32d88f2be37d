"""The stage that has YuniKorn's placeholder pods paid for by their owner's reservation, up to the owner's reserve."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from gatekeeper.core.engine import Engine
from gatekeeper.core.model.dependents import Dependents
from gatekeeper.core.model.records import Pod
from gatekeeper.core.model.resources import NOTHING, Size, add
from gatekeeper.kube import wire
from gatekeeper.sources.pods import pods
from gatekeeper.sources.protocols import Clock, Stage, Steps


@dataclass(slots=True)
class _Placeholder:
    #: The UID of the pod that declares the gang.
    owner: str
    paid: Size = NOTHING


class Placeholders(Stage):
    def __init__(self, engine: Engine, clock: Clock) -> None:
        self._engine, self._clock = engine, clock
        self._known: dict[str, _Placeholder] = {}
        self._by_owner: Dependents[str] = Dependents()
        #: What each owner pays for in all.
        self._paid: dict[str, dict[str, int]] = {}
        #: Placeholders that a list brought before their owner.
        self._early: list[str] = []

    def read(self, record: Pod, pod: wire.Pod) -> None:
        is_placeholder = pods.is_placeholder(pod) and pod.metadata.owner_references and not pod.spec.resource_claims
        # A pod that we know as an ordinary one cannot become a placeholder.
        if (is_placeholder or self._known) and self._engine.view.pod(record.uid) is None:
            self._early += self._by_owner.of(record.uid)
            if is_placeholder:
                self.forget(record.uid)
                self._known[record.uid] = _Placeholder(owner := pod.metadata.owner_references[0].uid)
                self._by_owner.note(record.uid, owner)

    def complete(self, record: Pod) -> Pod:
        if (placeholder := self._known.get(record.uid)) is None:
            return record
        owner, total = self._engine.view.pod(placeholder.owner), self._paid.setdefault(placeholder.owner, {})
        add(total, placeholder.paid, -1)
        placeholder.paid, record = NOTHING, replace(record, gang=None)
        reserve = owner.gang.reserve if owner and owner.gang and self._pays(owner, record) else None
        requests = (name for name in record.demand if not name.startswith("limits."))
        if owner and reserve and all(total.get(n, 0) + record.demand[n] <= reserve.get(n, 0) for n in requests):
            placeholder.paid = record.demand
            add(total, record.demand)
            record.queue, record.application, record.named = owner.queue, owner.application, owner.named
            record.unlimited, record.placeholder = (), True
        return record

    def _pays(self, owner: Pod, pod: Pod) -> bool:
        admitted = owner.admitted_at is not None or self._engine.is_releasing(owner.uid)
        will_not_run = pod.gated and pod.deleted_at is not None and not self._engine.is_releasing(pod.uid)
        return admitted and owner.namespace == pod.namespace and not (pod.bypassed or will_not_run)

    def forget(self, uid: str) -> None:
        if placeholder := self._known.pop(uid, None):
            self._by_owner.note(uid)
            add(self._paid.setdefault(placeholder.owner, {}), placeholder.paid, -1)
            if not self._by_owner.of(placeholder.owner):
                del self._paid[placeholder.owner]

    def uids(self) -> Collection[str]:
        return self._known.keys()

    @property
    def has_work(self) -> bool:
        return bool(self._early)

    def catch_up(self, paused: bool) -> Steps | None:
        if not self._early:
            return None
        # The placeholder joins its owner's application afresh.
        self._engine.forget(uid := self._early.pop(), self._clock())
        return iter((uid,))
