"""What the placed members of unplaced gangs have held, times for how long: nodes that are paid for and do no work."""

from collections import defaultdict

from gatekeeper.core.model.quantity import ONE
from gatekeeper.core.model.resources import Key, Resources, add, flavor_of, resource_of, summed
from gatekeeper.core.workloads.application import Application
from gatekeeper.core.workloads.gangs.gang import Gang


class Idle:
    def __init__(self) -> None:
        #: For each unplaced gang: what its members with nodes hold, and since when that has not been counted.
        self._holding: dict[Application, tuple[Resources, float]] = {}
        self._seconds = defaultdict[tuple[str, Key], float](float)

    def set(self, application: Application, gang: Gang | None, now: float) -> None:
        """Count on from now for an unplaced gang, or with `None` stop."""
        self._count(application, now)
        if gang and (amounts := summed(role.on_nodes for role in gang.roles.values())):
            # The amounts over all flavors become the amounts in no flavor.
            for key in [key for key in amounts if flavor_of(key)]:
                add(amounts, {resource_of(key): -amounts[key]})
            self._holding[application] = {key: amount for key, amount in amounts.items() if amount > 0}, now

    def _count(self, application: Application, now: float) -> Resources:
        amounts, since = self._holding.pop(application, ({}, now))
        for key, amount in amounts.items():
            self._seconds[application.account.queue.name, key] += amount / ONE * max(now - since, 0)
        return amounts

    def take(self, now: float) -> dict[tuple[str, Key], float]:
        """By queue and key: whole units times seconds, since the last call."""
        self._holding = {it: (self._count(it, now), now) for it in list(self._holding)}
        taken, self._seconds = self._seconds, defaultdict(float)
        return dict(taken)
