"""Follows each gang until its minimum has nodes. It imports nothing of the product."""

import math
from dataclasses import dataclass

from tests.fuzz.pods import SLOW_GRACE
from tests.fuzz.rules import LAG, ROUNDING, Violation, seconds

#: What the autoscaler says is read this often. Once a gang has let go, the others have this long to take its nodes.
_ASKED_EVERY, _REPRIEVE = 10, 90
#: A gang that cannot let go just now is looked at again after this long.
_RETRIED_AFTER = 5
#: Nothing is written when a gang lands. A later leader knows of it by a replacement that is this much younger.
_REPLACEMENT_AFTER = 120


@dataclass(slots=True)
class _Landing:
    #: When its first member was released, and each time that more members had nodes than ever before.
    progress: list
    #: The leader may have decided the gang's first release on any settings since this time.
    since: float
    #: Whether all the members that have yet to succeed have had nodes at once.
    has_landed: bool = False
    #: When a leader must last have seen its whole minimum on nodes, and whether it has been empty since it began.
    seen_whole: float = -math.inf
    was_empty: bool = False
    #: When a member was last released or bound, or lost.
    changed: float = 0


class Landings:
    def __init__(self, clock, troubles, recount):
        self._clock, self._troubles, self._recount = clock, troubles, recount
        self._of, self._last_let_go = {}, -math.inf
        #: The flavors that each gang has last let go of.
        self._left = {}

    def begin_again(self, workload):
        self._of.pop(workload, None)

    def let_go(self, job):
        self._last_let_go, self._left[job] = self._clock.now, self._flavors(job.running())

    def _flavors(self, pods):
        return {name for it in pods for name in self._recount.charges.flavors_of(it, anywhere=True)}

    def pod_changed(self, pod):
        workload, now = pod.workload, self._clock.now
        if not (workload.is_gang and pod.released):
            return
        if pod.is_running and workload not in self._of:
            self._of[workload] = _Landing([pod.written], min(workload.created - LAG, self._troubles.horizon))
            if left := self._left.pop(workload, None):
                self._recount.counts["gangs that fell back to another flavor"] += not self._flavors([pod]) <= left
        if landing := self._of.get(workload):
            placed, landing.changed = [it for it in workload.running() if it.node], now
            if not workload.running():
                landing.seen_whole, landing.was_empty, landing.progress = -math.inf, True, landing.progress[:1]
            elif len(placed) >= len(landing.progress) and not landing.was_empty:
                landing.progress.append(now)
            roles = [it.role for it in placed]
            landing.has_landed |= all(roles.count(it) >= it.minimum - it.succeeded for it in workload.roles)
            if pod.bound == now and pod.is_running:
                self._check_zone(pod, placed, landing.since)

    def _lacks(self, workload, placed):
        roles = [it.role for it in placed]
        return any(roles.count(role) < min(role.minimum, workload.wanted(role)) for role in workload.roles)

    def _check_zone(self, pod, placed, since):
        queue, history = pod.workload.queue, self._recount.rules_since(since)
        if all(it.nearest(queue, "gangTopology") and not it.observes(queue) for it in history):
            self._recount.counts["members placed in their gang's zone"] += len(placed) > 1
            if len({it.node.zone for it in placed}) > 1:
                raise Violation("one zone", f"{pod.name} runs in another zone than its gang")

    def stuck_since(self, workload, since):
        """The earliest time from which a controller may have seen a gang gain no node. Infinite if it had landed."""
        landing = self._of.get(workload)
        if landing is None or landing.seen_whole > self._recount.led_since:
            return math.inf
        lacking = [it.created for it in workload.running() if not it.node] or [0]
        starts = [it.released for it in workload.running() if it.started and it.started < since] or [math.inf]
        if landing.seen_whole > 0 and min(lacking) > min(starts) + _REPLACEMENT_AFTER + ROUNDING:
            return math.inf
        return max([landing.progress[0], *(it for it in landing.progress if it < since)])

    def findings(self):
        """Nodes that are kept for part of a gang which should have let go. Call every few seconds."""
        rules, now = self._recount.rules, self._clock.now
        for workload, landing in list(self._of.items()):
            running, calm_since = workload.running(), max(landing.changed, self._troubles.until)
            placed = [it for it in running if it.node]
            if workload.withdrawn:
                del self._of[workload]
            elif not self._lacks(workload, placed):
                landing.seen_whole = now if placed and now > calm_since + LAG else landing.seen_whole
            elif 0 < len(placed) < len(running) and not (landing.has_landed or any(it.promised for it in running)):
                timeout = seconds(rules.nearest(workload.queue, "gangTimeout")) + _ASKED_EVERY
                due = max(max(calm_since, rules.began) + timeout, self._reprieve_ends()) + _RETRIED_AFTER + LAG
                if now > due and self._recount.may_suspend(workload) and workload.queue in rules.specs:
                    yield "promise 1", f"{len(placed)} pods of {workload.name} keep their nodes, and the rest get none"

    def _reprieve_ends(self):
        return self._last_let_go + SLOW_GRACE + _REPRIEVE
