"""PriorityClasses, which the API server resolves for a pod but not for a template."""

from collections.abc import Callable

from gatekeeper.kube import wire
from gatekeeper.sources.feeds import Feed, Store


class Priorities:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self._store = Store(_reduce, lambda name: on_change())

    def feed(self, needed: Callable[[str], bool]) -> Feed:
        where = "scheduling.k8s.io", "priorityclasses"
        return Feed("PriorityClass", where, wire.PriorityClass, self._store, needed=needed, bears_on_quota=False)

    def resolve(self, name: str) -> tuple[int, str]:
        """The priority and the preemption policy of a pod with this `priorityClassName`, which may be empty."""
        classes = self._store.values
        found = classes.get(name) if name else min((it for it in classes.values() if it[2]), default=None)
        return found[:2] if found else (0, "")


def _reduce(obj: wire.PriorityClass) -> tuple[int, str, bool]:
    return obj.value, obj.preemption_policy, obj.global_default
