"""The recount's own account of what budgets have been charged, in seconds. It imports nothing of the product.

A controller counts what it sees, and a new leader goes on from the status. So the account has two bounds: what every
leader must have counted, and what one may have.
"""

from collections import defaultdict

from tests.fuzz.clock import MIDNIGHT
from tests.fuzz.rules import LAG, path

HOUR = 3600


class Use:
    """The CPUs of pods on nodes, by level, in the present day."""

    def __init__(self, clock, troubles):
        self._clock, self._troubles = clock, troubles
        self._holding, self._peak = defaultdict(int), defaultdict(int)
        self._least, self._most, self._published = defaultdict(float), defaultdict(float), defaultdict(float)
        self._at = 0.0
        self._counted = set()
        clock.at(MIDNIGHT, self._renew)

    def _renew(self):
        self._advance()
        for each in (self._least, self._most, self._published):
            each.clear()

    def _advance(self):
        passed, is_calm, self._at = self._clock.now - self._at, self._at > self._troubles.until, self._clock.now
        is_calm = is_calm and self._at > self._troubles.until
        for level, held in self._holding.items():
            peak = self._peak[level] = held if is_calm else max(self._peak[level], held)
            self._least[level] = self._least[level] + held * passed if is_calm else self._published[level]
            self._most[level] += peak * passed

    def pod_changed(self, pod):
        if (holds := pod.live and pod.bound is not None) != (pod in self._counted):
            self._advance()
            (self._counted.add if holds else self._counted.remove)(pod)
            for level in path(pod.workload.queue):
                self._holding[level] += pod.role.size["cpu"] * (1 if holds else -1)

    def published(self, level, hours):
        """A status has been written with today's use."""
        self._advance()
        self._published[level] = max(self._published[level], hours * HOUR)

    def deleted(self, level):
        """A queue has been deleted, and its status with it."""
        self._advance()
        self._least[level] = self._published[level] = 0.0

    def _error(self, level):
        """What a watch that lags, and a status in thousandths of an hour, may make of the true use."""
        return LAG * self._peak[level] + HOUR / 1000 + 0.05 * self._most[level]

    def is_spent(self, level, hours):
        """Whether every leader must know that a budget is spent."""
        self._advance()
        if self._troubles.horizon < MIDNIGHT < self._clock.now + LAG:
            return False
        return self._least[level] - self._error(level) > hours * HOUR

    def may_be_spent(self, level, hours):
        self._advance()
        return self._most[level] + self._error(level) >= hours * HOUR
