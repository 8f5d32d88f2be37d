"""The namespaces whose new pods skip the gate. The API server lets those pods in, so we only take note."""

from collections.abc import Collection

from gatekeeper import names
from gatekeeper.kube import wire

#: The value of the label `names.BYPASS` that the chart's selectors look for.
ON = "true"


def is_bypassed(namespace: wire.Object) -> bool:
    return namespace.metadata.labels.get(names.BYPASS) == ON


class Bypasses:
    """A consumer of the namespace watch that keeps the bypassed namespaces."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}

    @property
    def namespaces(self) -> Collection[str]:
        return self._names.values()

    def changed(self, obj: wire.Namespace) -> None:
        if is_bypassed(obj):
            self._names[obj.metadata.uid] = obj.metadata.name
        else:
            self.deleted(obj.metadata.uid, obj)

    def deleted(self, uid: str, last: wire.Namespace | None) -> None:
        self._names.pop(uid, None)

    def uids(self) -> Collection[str]:
        return self._names.keys()
