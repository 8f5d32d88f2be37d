"""What pods have held on nodes, times for how long: the figures for a bill, by namespace."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

from gatekeeper.core.model.quantity import ONE
from gatekeeper.core.model.records import Pod
from gatekeeper.core.model.resources import Size

#: By queue, namespace and flavor, and then by resource: whole units times seconds.
Usage = dict[tuple[str, str, str], dict[str, float]]


@dataclass(slots=True, eq=False)
class _Row:
    """The time held by pods of one size. They are counted together, so that an event does no sums by resource."""

    since: float
    #: Whether the holders share one size, as they share a claim, so that it is billed once.
    shared: bool
    holders: int = 0
    seconds: float = 0.0

    def count(self, sign: int, now: float) -> None:
        if now > self.since:
            self.seconds += (min(self.holders, 1) if self.shared else self.holders) * (now - self.since)
            self.since = now
        self.holders += sign


class Meter:
    def __init__(self) -> None:
        self._rows: dict[tuple[str, str, str, Size, Hashable], _Row] = {}
        #: Called with a queue, a size, its flavor, the time, and 1 or -1 as that size begins or ceases to count.
        self.on_change: Callable[[str, Size, str, float, int], None] = lambda queue, size, flavor, now, sign: None

    def count(self, queue: str, pod: Pod, demand: Size, flavors: tuple[str, ...], sign: int, now: float) -> None:
        """Start or stop billing a pod. Until its node's labels are known, a pod of several flavors counts in none."""
        flavor = flavors[0] if len(flavors) == 1 else ""
        for uid, size in (("", demand), *pod.claims):
            key = queue, pod.namespace, flavor, size, uid
            (row := self._rows.get(key) or self._rows.setdefault(key, _Row(now, bool(uid)))).count(sign, now)
            if not uid or row.holders == (sign > 0):
                self.on_change(queue, size, flavor, now, sign)

    def take(self, now: float) -> Usage:
        """The usage since the last call."""
        usage: Usage = {}
        for key, row in list(self._rows.items()):
            row.count(0, now)
            amounts, seconds, row.seconds = usage.setdefault(key[:3], {}), row.seconds / ONE, 0.0
            for resource, amount in key[3].items():
                amounts[resource] = amounts.get(resource, 0.0) + amount * seconds
            if not row.holders:
                del self._rows[key]
        return usage
