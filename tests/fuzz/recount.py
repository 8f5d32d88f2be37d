"""Judges each release and eviction as it is applied. It imports nothing of the product, so the two share no mistake.

A controller acts on what it has seen, so a write may rest on anything that was true since the `horizon`: a moment
ago, or when the present troubles began. What the controller has done itself is never excused that way.
"""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

from tests.fuzz.pods import NO_FLAVOR
from tests.fuzz.rules import Rules, Tally, path, seconds

#: With no fault, a controller has seen and acted on all that is this old.
LAG = 2.0
#: Timestamps have whole seconds, and a replica's clock is a little off.
ROUNDING = 1.5
#: After an eviction for no node, an application's next pods wait this long, and twice as long after each further try.
FIRST_PAUSE, LONGEST_PAUSE = 60, 3600


class Violation(AssertionError):
    def __init__(self, rule, detail):
        super().__init__(f"{rule}: {detail}")
        self.rule = rule


class Pause(NamedTuple):
    """The longest that a workload may back off."""

    began: float = -math.inf
    seconds: float = 0


class Troubles:
    """The stretch of time in which faults may have left a controller behind."""

    def __init__(self, clock):
        self._clock = clock
        self._since, self.until = 0.0, 5.0

    def last_until(self, when):
        if self._clock.now > self.until:
            self._since = self._clock.now
        self.until = max(self.until, when)

    @property
    def horizon(self):
        return (self._clock.now if self._clock.now > self.until else self._since) - LAG


class Recount:
    def __init__(self, clock, troubles, charges, users, may_evict, log):
        self._clock, self._troubles, self.charges, self._users, self._log = clock, troubles, charges, users, log
        self.may_evict = may_evict
        self._history = [Rules({}, users)]
        self.tally = Tally()
        #: The live pods, each with its charges, and those that have ended, in order.
        self.pods, self._ended = {}, []
        self.last_change = 0.0
        #: The horizon of each gang's first release.
        self.admitted = {}
        #: By UID, the reason of an object's latest event.
        self.told = {}
        self.victims, self.refusals = [], []
        #: The latest pause of each workload that has had a pod evicted for finding no node.
        self._pauses = {}
        self.counts = Counter()

    @property
    def rules(self):
        return self._history[-1]

    def rules_since(self, when):
        return [rules for rules in self._history if rules.until >= when]

    def pods_since(self, when):
        yield from self.pods
        for pod in reversed(self._ended):
            if pod.ended < when:
                return
            yield pod

    def may_back_off(self, workload):
        pause = self._pauses.get(workload, Pause())
        return self._clock.now < pause.began + pause.seconds + LAG

    def queue_changed(self, name, spec):
        self._log(f"queue {name}: {spec}")
        self.rules.until = self.last_change = self._clock.now
        specs = {key: it for key, it in (self.rules.specs | {name: spec}).items() if it is not None}
        self._history.append(Rules(specs, self._users))

    def pod_changed(self, pod):
        self._log(pod)
        self.last_change, before = self._clock.now, self.pods.get(pod, [])
        if (charges := self.charges.of_pod(pod) if pod.is_charged else []) != before:
            self.tally.add(before, -1)
            self.tally.add(charges)
        self.pods[pod] = charges
        if not pod.live:
            del self.pods[pod]
            self._ended.append(pod)

    # Releases.

    def released(self, pod, in_term):
        """It has been counted already."""
        workload, since = pod.workload, self._troubles.horizon
        self.counts["releases"] += 1
        if not in_term:
            raise Violation("fencing", f"{pod.name} was released by a replica that does not hold the lease")
        admits = workload.is_gang and workload not in self.admitted
        if workload.is_gang:
            since = self.admitted.setdefault(workload, since)
        self._check_conditions(pod, since, admits)
        self._check_room(pod, self.pods[pod], since, "promise 2", pod.name)
        if admits and not any(rules.observes(workload.queue) for rules in self.rules_since(since)):
            self._check_admission(pod, since)

    def _check_conditions(self, pod, since, admits):
        workload, history = pod.workload, self.rules_since(since)
        if pod.held:
            raise Violation("promise 1", f"{pod.name} was released while it had another gate")
        if not any(rules.takes_pods(workload.queue) for rules in history):
            raise Violation("promise 1", f"{pod.name} was released into a queue that is held or missing")
        if self.charges.has_flavor(pod.role):
            pools = pod.pools([*self.charges.flavors, NO_FLAVOR])
            self.counts["releases into several flavors"] += len(pools) > 1
            if not pools or not any(set(pools) <= set(rules.flavors(workload)) for rules in history):
                raise Violation("promise 1", f"{pod.name} was released, and may run on {pools}")

    def _check_room(self, pod, charges, since, rule, subject):
        """`charges` are in the tally. Only those that have added to it count."""
        used, limits = self.tally.used, self.rules.limits
        if any(used[key] == limits.get(key) for key, _, _ in charges):
            self.counts["releases that filled a limit"] += 1
        if any(used[key] > limits.get(key, math.inf) for key, _, _ in charges):
            self.tally.add(charges, -1)
            grown = self.tally.growth(charges)
            self.tally.add(charges)
            for key, (_, total) in grown.items():
                if total > limits.get(key, total) and total > self._most(pod, key, since):
                    raise Violation(rule, f"{subject} took {key} to {total}, past its max of {limits[key]}")

    def _most(self, pod, key, since):
        """The highest max that it may have been decided on, and what may have come on top of it meanwhile."""
        history = self.rules_since(since)
        most = max(rules.limits.get(key, math.inf) for rules in history)
        unseen = [it for it in self.pods if it.is_charged and it.released is None and it.created >= since]
        surge = 0 if key[1] in self._users else max(rules.surge(key) for rules in history)
        rollouts = {it.workload for it in self.pods if it.revision and (it.released or -1) >= since}
        replaced = [it for it in self.pods_since(since) if it.workload in rollouts and it.released is not None]
        replaced = [it for it in replaced if it.revision < it.workload.revision]
        self.counts["releases into a surge"] += bool(surge and pod.workload in rollouts)
        return most + self._sum(unseen, key) + min(surge, self._sum(replaced, key))

    def _sum(self, pods, key):
        return Tally(*(self.charges.of(it.workload, it.role, self.charges.flavors) for it in pods)).used[key]

    def _check_admission(self, pod, since):
        """No node is bought for part of a gang."""
        workload, self.counts["gangs admitted"] = pod.workload, self.counts["gangs admitted"] + 1
        members = [it for it in self.pods_since(since) if it.workload is workload]
        if workload.needs_members and len(members) < len(workload.minimum()):
            raise Violation("promise 1", f"{pod.name} was released before its gang existed")
        others, flavors = workload.minimum(), self.charges.flavors_of(pod)
        others.remove(pod.role)
        rest = [charge for role in others for charge in self.charges.of(workload, role, flavors)]
        later = [charge for it in self._released_after_lapse(pod, since) for charge in self.pods[it]]
        self.counts["gangs admitted in troubles"] += self._clock.now <= self._troubles.until
        self.counts["gangs whose reservation may have lapsed before their first write"] += bool(later)
        self.tally.add(later, -1)
        self.tally.add(rest)
        self._check_room(pod, rest, since, "promise 1", f"the gang of {pod.name}")
        self.tally.add(rest, -1)
        self.tally.add(later)

    def _released_after_lapse(self, pod, since):
        """The pods that may have been given a gang's reservation, since its first write took over `gangTimeout`.

        The gang was admitted no earlier than `since`, and than `pod` was created.
        """
        timeout = min(seconds(rules.nearest(pod.workload.queue, "gangTimeout")) for rules in self.rules_since(since))
        lapses = max(since, pod.created) + timeout
        return [it for it in self.pods if it is not pod and it.released and it.written >= lapses]

    # Evictions.

    def refused(self, pod):
        self._log(f"a budget keeps {pod.name}")
        self.counts["evictions that a budget refused"] += 1
        self.refusals.append(pod)

    def evicted(self, pod, in_term):
        """It has yet to be deleted."""
        self._log(f"EVICTED {pod.name}")
        if not in_term:
            raise Violation("fencing", f"{pod.name} was evicted by a replica that does not hold the lease")
        if pod.gated or not self.may_evict:
            raise Violation("promise 4", f"{pod.name} was evicted while it was gated, or without the right")
        since, causes = self._troubles.horizon, defaultdict(bool)
        for rules in self.rules_since(since):
            if not rules.observes(pod.workload.queue):
                causes["with no node"] |= self._is_unstarted(pod, rules, since)
                causes["for a higher priority"] |= self._is_outranked(pod, rules, since)
                causes["for a guarantee"] |= self._is_borrowing(pod, rules, since)
        if not (cause := next((cause for cause, holds in causes.items() if holds), None)):
            raise Violation("eviction", f"{pod.name} was evicted, and no rule of its queue allows that")
        self.counts[f"evictions {cause}"] += 1
        self.victims.append(pod)
        if causes["with no node"]:
            self._pause(pod)

    def _pause(self, victim):
        """Start a back-off for a victim's workload. Pods released before the last back-off began are no new try."""
        last = self._pauses.get(victim.workload, Pause())
        if (victim.released or victim.created) + ROUNDING >= last.began:
            longest = min(2 * last.seconds, LONGEST_PAUSE) or FIRST_PAUSE
            self._pauses[victim.workload] = Pause(self._clock.now, longest)

    def _unit(self, pod, since):
        """It, or all of its gang that has been released."""
        if not pod.workload.is_gang:
            return [pod]
        return [it for it in self.pods_since(since) if it.workload is pod.workload and not it.gated]

    def _is_unstarted(self, pod, rules, since):
        wait, now = seconds(rules.eviction(pod.workload.queue)["whenUnstartedFor"]), self._clock.now
        ends = ((it.bound or it.ended or now, it.written) for it in self._unit(pod, since) if it.released)
        return any(end >= since and end + ROUNDING >= written + wait for end, written in ends)

    def _has_run(self, pod, rules, since):
        least = seconds(rules.eviction(pod.workload.queue)["minRuntime"])
        start = min(it.written if it.released else it.created for it in self._unit(pod, since))
        return start + least <= self._clock.now + ROUNDING

    def _claimants(self, since):
        return (it for it in self.pods_since(since) if it.gated or (it.released or -1) >= since)

    def _is_outranked(self, pod, rules, since):
        own = pod.workload
        if not (rules.eviction(own.queue)["whenOutranked"] and self._has_run(pod, rules, since)):
            return False
        return any(
            it.workload.queue == own.queue and it.workload.priority > own.priority for it in self._claimants(since)
        )

    def _is_borrowing(self, pod, rules, since):
        """Whether some resource of it is owed to another queue that waits, and its own can spare that."""
        queue = pod.workload.queue
        if not (rules.eviction(queue)["whenBorrowing"] and self._has_run(pod, rules, since)):
            return False
        # A queue holds a pod's quota from the decision on: while its release is on the way, or in line behind one.
        sending = {it.workload.queue for it in self.pods_since(since) if it.gated and it.written >= since}
        recent = [it for it in self.pods_since(since) if not it.gated or it.workload.queue in sending]
        most = Tally(*(self.charges.of_pod(it) for it in recent if it is not pod and it not in self.victims)).used
        least = Tally(*(self.pods[it] for it in recent if it.is_running and (it.released or it.created) < since)).used
        resources = {key[2] for role in pod.workload.roles for key, _, _ in self.charges.of(pod.workload, role, ())}
        for other in {it.workload.queue for it in self._claimants(since)} - {queue}:
            ours, theirs = set(path(queue)) - set(path(other)), set(path(other)) - set(path(queue))
            for name in resources:
                is_owed = any(least[level, "", name] < rules.guaranteed(level).get(name, 0) for level in theirs)
                if is_owed and all(most[level, "", name] >= rules.guaranteed(level).get(name, 0) for level in ours):
                    return True
        return False
