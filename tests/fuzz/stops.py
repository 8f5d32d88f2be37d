"""Judges each eviction and suspension as it is applied. It imports nothing of the product.

A unit is what goes together: a pod, a gang, or a Job that is suspended. As in the recount, a write may rest on anything
that was true since the horizon. So a victim's queue counts with the most that it may have held, and the queue of the
request with the least.
"""

import math
from typing import NamedTuple

from tests.fuzz.rules import LAG, ROUNDING, Tally, Violation, below_both, seconds

#: After an eviction for no node, an application's next pods wait this long, and twice as long after each further try.
FIRST_PAUSE, LONGEST_PAUSE = 60, 3600
#: Quota is kept this long for a replica's replacement.
_PLACE_KEPT = 10
CAUSES = _UNSTARTED, _OUTRANKED, _BORROWED, _OVERRUN = (
    "for not starting",
    "for a higher priority",
    "for a guarantee",
    "at a run limit",
)
_UNPLACED, _WAITING = "of a gang that lacks nodes", "while it waits"


class Pause(NamedTuple):
    """The longest that a workload may back off."""

    began: float = -math.inf
    seconds: float = 0


class Stops:
    def __init__(self, clock, troubles, recount, landings, may_evict, log):
        self._clock, self._troubles, self._recount, self._landings = clock, troubles, recount, landings
        self.may_evict, self._log, self._counts = may_evict, log, recount.counts
        #: The pods that we have evicted, or whose Job we have suspended, and the pods that a budget has kept.
        self.victims, self.refusals = [], []
        #: The pods of the gangs that must go whole, each with the horizon of that decision.
        self.condemned = {}
        self._pauses = {}
        #: When each victim was stopped, and when the write that is being judged was sent.
        self._stopped, self.sent = {}, 0.0

    def may_back_off(self, workload):
        pause = self._pauses.get(workload, Pause())
        return self._clock.now < pause.began + pause.seconds + LAG

    # The writes. None has taken effect yet.

    def refused(self, pod):
        self._log(f"a budget keeps {pod.name}")
        self._counts["evictions that a budget refused"] += 1
        self.refusals.append(pod)

    def intends(self, pod):
        """From now on any leader may finish the eviction."""
        self._log(f"INTENT on {pod.name}")
        if pod not in self.condemned:
            unit = self._whole(pod.workload) if pod.workload.is_gang else [pod]
            self._counts[f"evictions {self._judge(unit, pod.name)}"] += 1
            self._counts["intents written"] += 1
            self.condemned |= dict.fromkeys(unit, self._troubles.horizon)

    def relents(self, pod):
        self._log(f"no more intent on {pod.name}")
        unit = [it for it in self.condemned if it.workload is pod.workload]
        if pod.workload.is_gang and any(it.is_evicted for it in unit):
            self._check_partial(pod, unit)
        for it in unit if pod.workload.is_gang else [pod]:
            self.condemned.pop(it, None)

    def _check_partial(self, pod, unit):
        """A gang is left in part only if its budget was spent by someone else, or if no write would succeed."""
        workload, since = pod.workload, self.condemned[unit[0]]
        lost = any(not (it.is_running or it.is_evicted) for it in unit)
        changed = lost or any(it.started and it.started >= since for it in unit)
        if workload.running() and not (changed and workload.budget) and self._troubles.refused_at < since:
            raise Violation("whole gangs", f"the eviction of the gang of {pod.name} was given up half way")

    def evicted(self, pod):
        self._log(f"EVICTED {pod.name}")
        workload = pod.workload
        if pod.gated or not self.may_evict:
            raise Violation("eviction", f"{pod.name} was evicted while it was gated, or without the right")
        if workload.can_be_suspended and workload.would_count(pod):
            raise Violation("promise 4", f"the eviction of {pod.name} counts as a failure of its Job")
        if pod not in self.condemned:
            is_last = workload.is_gang and workload.running() == [pod]
            if workload.is_gang and not (is_last or self._is_extra(pod)):
                raise Violation("whole gangs", f"{pod.name} was evicted from its gang's minimum, with no intent")
            self._counts[f"evictions {self._judge(self._whole(workload) if is_last else [pod], pod.name)}"] += 1
        self._counts["evictions of a Job's pod that it ignores"] += workload.can_be_suspended
        self._note([pod])

    def suspended(self, job):
        self._log(f"SUSPENDED {job.name}")
        since, unit = self._troubles.horizon, self._whole(job)
        history = [it for it in self._recount.rules_since(since) if not it.observes(job.queue)]
        if all(it.nearest(job.queue, "waitingJobs") == "Gate" for it in history):
            raise Violation("suspension", f"{job.name} was suspended in a queue that only gates, or observes")
        cause = _WAITING
        if any(it in self.condemned for it in unit):
            cause = "by an earlier intent"
        elif self._is_unplaced(job, history, since) and unit:
            cause = _UNPLACED
            self._landings.let_go(job)
            self._pause(unit[-1])
        elif not self._waits_in_vain(job, history, since):
            cause = self._judge(unit, job.name)
            if job.budget and any(it.is_running and it.started and it.started < since for it in unit):
                raise Violation("eviction", f"{job.name} was suspended {cause}, although its disruption budget forbids")
        elif unit and self.may_evict:
            self._causes(unit)
        self._counts[f"suspensions {cause}"] += 1
        self._note(job.running())

    def _note(self, victims):
        self.victims += victims
        self._stopped |= dict.fromkeys(victims, self._clock.now)

    # Causes.

    def _whole(self, workload):
        return [it for it in self._recount.pods_since(self._troubles.horizon) if it.workload is workload and it.is_out]

    def _is_extra(self, pod):
        workload, since = pod.workload, self._troubles.horizon
        left = [it for it in self._whole(workload) if it is not pod and not it.is_evicted and it.ran_until >= since]
        roles = workload.roles if workload.reserves_amounts else [pod.role]
        return sum(it.role in roles for it in left) >= sum(role.minimum - role.succeeded for role in roles)

    def _judge(self, unit, subject):
        if not (causes := self._causes(unit) if unit and self.may_evict else None):
            raise Violation("eviction", f"{subject} was stopped, and no rule of its queue allows that")
        return causes[0]

    def _causes(self, unit):
        since, causes, queue = self._troubles.horizon, {}, unit[0].workload.queue
        for rules in self._recount.rules_since(since):
            if not rules.observes(queue):
                policy = rules.eviction(queue)
                began = min(it.written if it.released else it.created for it in unit)
                has_run = began + seconds(policy["minRuntime"]) <= self._clock.now + ROUNDING
                found = {
                    _UNSTARTED: self._is_unstarted(unit, seconds(policy["whenUnstartedFor"]), since),
                    _OUTRANKED: has_run and policy["whenOutranked"] and self._is_outranked(unit, since),
                    _BORROWED: has_run and policy["whenBorrowing"] and self._is_borrowed(unit, rules, since),
                    _OVERRUN: self._has_overrun(unit, seconds(policy["whenRunningFor"]), since),
                }
                causes |= {cause: None for cause, holds in found.items() if holds}
        if _UNSTARTED in causes:
            self._pause(unit[-1])
        return list(causes)

    def _pause(self, victim):
        """Start a back-off for a victim's workload. Pods released before the last back-off began are no new try."""
        last = self._pauses.get(victim.workload, Pause())
        is_new_try = (victim.released or victim.created) + ROUNDING >= last.began
        longest = min(last.seconds * (2 if is_new_try else 1), LONGEST_PAUSE) or FIRST_PAUSE
        self._pauses[victim.workload] = Pause(max(self._clock.now, self._troubles.until), longest)

    def _waits_in_vain(self, job, history, since):
        """Whether it had pods that waited and none that ran, and its queue suspends such a Job."""
        is_asked = job.deadline or any(it.nearest(job.queue, "waitingJobs") == "Suspend" for it in history)
        pods = [it for it in self._recount.pods_since(since) if it.workload is job]
        waited = any(it.gated or it.released >= since for it in pods)
        return is_asked and waited and not any(it.is_running and it.released < since for it in pods)

    def _is_unplaced(self, job, history, since):
        timeout = min(seconds(it.nearest(job.queue, "gangTimeout")) for it in history)
        lacked = any(it.bound is None or it.bound >= since for it in self._whole(job))
        stuck_since = self._landings.stuck_since(job, since)
        return job.is_gang and lacked and stuck_since + timeout <= self._clock.now + ROUNDING

    def _is_unstarted(self, unit, wait, since):
        ends = ((it.started or it.ended or self._clock.now, it.written) for it in unit if it.released)
        return any(end >= since and end + ROUNDING >= written + wait for end, written in ends)

    def _has_overrun(self, unit, limit, since):
        is_due = any(it.started and it.bound + limit <= self._clock.now + ROUNDING for it in unit)
        return is_due and any(it is not unit[0].workload or not it.is_application for it in self._claimants(since))

    def _claimants(self, since):
        """The workloads that may have been waiting."""
        pods = (it.workload for it in self._recount.pods_since(since) if it.gated or (it.released or -1) >= since)
        return dict.fromkeys((*pods, *self._recount.held_since(since)))

    def _is_outranked(self, unit, since):
        own = unit[0].workload
        return any(it.queue == own.queue and it.priority > own.priority for it in self._claimants(since))

    def _is_borrowed(self, unit, rules, since):
        """Whether it is not owed, while a request of another queue would be."""
        recount, queue = self._recount, unit[0].workload.queue
        size = [charge for it in unit for charge in recount.charges.of_pod(it, anywhere=True)]
        most = rules.with_idle(Tally(size, *self._most_held(unit, since)).used)
        settled = (it for it in recount.pods if it.is_running and (it.released or it.created) < since)
        least = Tally(*(recount.pods[it] for it in settled if it.bound and it.bound < since and it not in unit))
        for other in self._claimants(since):
            ours, theirs = below_both(queue, other.queue), below_both(other.queue, queue)
            if not ours or any(rules.is_owed(level, size, most) for level in ours):
                continue
            for need in recount.least_needs(other, rules):
                least.add(need)
                is_owed = any(rules.is_owed(level, need, least.used) for level in theirs)
                least.add(need, -1)
                if is_owed:
                    return True
        return False

    def _most_held(self, unit, since):
        """The charges of all but a unit and our earlier victims, with what may have been kept for pods to come."""
        recount, charges = self._recount, self._recount.charges
        # A queue holds a pod's quota from the decision on: while its release is on the way, or in line behind one.
        sending = {it.workload.queue for it in recount.pods_since(since) if it.gated and it.written >= since}
        sending |= {it.queue for it in recount.held_since(since) if it.written >= since}
        # Writes overtake each other, and in troubles one may be repeated long after its decision.
        decided = self.sent if self._clock.now > self._troubles.until else since
        pods = [it for it in recount.pods_since(since - _PLACE_KEPT) if it not in unit]
        pods = [it for it in pods if it.is_running or self._stopped.get(it, math.inf) >= decided]
        pods = [it for it in pods if it.live or it.ended >= since or it.workload.is_serving]
        for pod in pods:
            if pod.is_out or pod.workload.queue in sending:
                yield charges.of_pod(pod, anywhere=True)
        for workload in recount.reserving(since, sending):
            if workload is not unit[0].workload or len(unit) == 1:
                have = [it.role for it in (*unit, *pods) if it.workload is workload and it.is_out and it.live]
                if not (workload.is_gang or workload.is_held):
                    # A resumed Job's quota is kept only until so many of its pods have been released.
                    own = (it for it in recount.pods_since(workload.resumed) if it.workload is workload)
                    have = [it.role for it in own if workload.resumed < (it.released or since) < since]
                for role in workload.roles:
                    lacks = (role.minimum or workload.at_once) - have.count(role)
                    yield from [charges.of(workload, role, charges.flavors)] * lacks
