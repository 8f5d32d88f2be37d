"""Follows our ProvisioningRequests and their PodTemplates, once some queue lists a flavor with `provisioning`."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from gatekeeper import names
from gatekeeper.core.engine import Engine
from gatekeeper.core.model.records import Name, Outcome, Provisioned
from gatekeeper.core.model.selectors import Requirement
from gatekeeper.kube import provisioning, wire
from gatekeeper.sources.feeds import Feed, Wanted

#: The reason in the `Warning` condition of a flavor, and of a queue that lists it, if no request can be made.
UNAVAILABLE = "ProvisioningUnavailable"
_FAILURES = ("Failed", "CapacityRevoked", "BookingExpired")
#: GKE's queued provisioning gives its nodes this label, with the value of this detail.
_GKE_LABEL, _GKE_DETAIL = "autoscaling.gke.io/provisioning-request", "ResizeRequestName"
_LONGEST_MESSAGE = 400


class Made(NamedTuple):
    """An object of ours, and the namespace and name of the request that it is for."""

    request: Name
    path: str


class Provisions:
    def __init__(self, engine: Engine, wanted: Wanted) -> None:
        self._engine, self._wanted = engine, wanted
        self.requests = _Objects(provisioning.request_path, self._request_changed)
        self.templates = _Objects(provisioning.template_path, lambda name, obj: None)
        #: For each of the two kinds that has been tried: why it cannot be read, or `None` if it has been listed.
        self._problems: dict[str, str | None] = {}
        self._follows = False

    def follow(self) -> None:
        if self._follows:
            return
        self._follows = True
        self._engine.permit_provisioning(True)
        for kind, where, shape, consumer in (
            ("ProvisioningRequest", provisioning.WHERE, provisioning.Request, self.requests),
            ("PodTemplate", provisioning.TEMPLATES, wire.Object, self.templates),
        ):
            feed = Feed(kind, where, shape, consumer, provisioning.OURS, bears_on_quota=False)
            self._wanted.feed(replace(feed, report=partial(self._report, kind)))

    @property
    def is_listed(self) -> bool:
        return len(self._problems) == 2 and not self.warning

    @property
    def warning(self) -> str:
        """Why no request can be made, if none can."""
        kind, problem = next(((kind, it) for kind, it in sorted(self._problems.items(), reverse=True) if it), ("", ""))
        return problem and (
            f"provisioning has no effect, so gangs are released without it: cannot list each {kind}: "
            f"{problem[:_LONGEST_MESSAGE]}. Enable that API in the autoscaler, and set the chart's provisioning.enabled"
        )

    def _report(self, kind: str, problem: str | None) -> None:
        self._problems[kind] = problem
        self._engine.permit_provisioning(not self.warning)

    def _request_changed(self, name: Name, obj: Any) -> None:
        self._engine.observe_provision(name, _state_of(obj) if obj else None)


class _Objects:
    """The consumer of one kind's watch."""

    def __init__(self, path_of: Callable[[str, str], str], on_change: Callable[[Name, Any], None]) -> None:
        self._path_of, self._on_change = path_of, on_change
        self.by_uid: dict[str, Made] = {}

    def changed(self, obj: wire.Object) -> None:
        own = obj.metadata
        request = own.namespace, own.labels.get(names.PROVISION, "")
        self.by_uid[own.uid] = Made(request, self._path_of(own.namespace, own.name))
        self._on_change(request, obj)

    def deleted(self, uid: str, last: wire.Object | None) -> None:
        if made := self.by_uid.pop(uid, None):
            self._on_change(made.request, None)

    def uids(self) -> Collection[str]:
        return self.by_uid.keys()


def _state_of(obj: provisioning.Request) -> Provisioned:
    conditions = {it.type: it for it in obj.status.conditions} if obj.status else {}
    created = obj.metadata.creation_timestamp.timestamp() if obj.metadata.creation_timestamp else 0
    state = Provisioned(Outcome.PENDING, created, obj.spec.provisioning_class_name if obj.spec else "")
    if obj.status and (value := obj.status.provisioning_class_details.get(_GKE_DETAIL)):
        state = state._replace(nodes=(Requirement(_GKE_LABEL, "In", (value,)),))
    if failure := next((it for name in _FAILURES if (it := conditions.get(name)) and it.status == "True"), None):
        return state._replace(outcome=Outcome.FAILED, message=(failure.message or failure.type)[:_LONGEST_MESSAGE])
    if (answer := conditions.get("Provisioned")) is None:
        return state
    short = Outcome.SHORT if answer.reason == "CapacityIsNotFound" else Outcome.PENDING
    outcome = Outcome.PROVISIONED if answer.status == "True" else short
    return state._replace(outcome=outcome, message=answer.message[:_LONGEST_MESSAGE])
