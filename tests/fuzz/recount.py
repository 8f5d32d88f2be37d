"""Judges each release and resumption as it is applied. It imports nothing of the product, so the two share no mistake.

A controller acts on what it has seen, so a write may rest on anything that was true since the `horizon`: a moment
ago, or when the present troubles began. What the controller has done itself is never excused that way.
"""

import itertools
import math
from collections import Counter

from tests.fuzz.landings import Landings
from tests.fuzz.nodes import NO_FLAVOR
from tests.fuzz.rules import LAG, Rules, Tally, Violation, path, seconds
from tests.fuzz.stops import Stops
from tests.fuzz.use import Use

#: A resumed Job's quota is kept this long for its pods.
_PODS_COME_WITHIN = 60
#: A Job with a deadline is suspended once it has waited this long: at first, and after a resumption by hand.
_PATIENCE = 2, 10


class Troubles:
    """The stretch of time in which faults may have left a controller behind."""

    def __init__(self, clock):
        self._clock = clock
        self._since, self.until = 0.0, 5.0
        #: When someone's admission policy last refused a write.
        self.refused_at = -math.inf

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
        self._history = [Rules({}, users)]
        self.tally = Tally()
        #: The live pods, each with its charges, and those that have ended, in order.
        self.pods, self._ended = {}, []
        #: When anything last changed, when the Lease last changed hands, and when a pod last skipped the gate.
        self.last_change, self.led_since, self.last_bypass = 0.0, 0.0, -math.inf
        #: The horizon of each gang's first release.
        self.admitted = {}
        #: By UID, the reason of an object's latest event, and when that came.
        self.told, self.told_at = {}, {}
        #: By Job: until when we held it, and the horizon at which we last resumed it.
        self._held_until, self._resumed = {}, {}
        self.counts = Counter()
        self.use, self.landings = Use(clock, troubles), Landings(clock, troubles, self)
        self.stops = Stops(clock, troubles, self, self.landings, may_evict, log)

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

    def held_since(self, when):
        for job, until in list(self._held_until.items()):
            if job.withdrawn or job.has_failed:
                until = self._held_until[job] = min(until, self._clock.now)
            if until >= when:
                yield job

    def reserving(self, since, sending):
        """The workloads for whose pods quota may be kept. `sending` are the queues whose releases may be under way."""
        gangs = (it.workload for it in self.pods_since(since - _PODS_COME_WITHIN) if it.workload in self.admitted)
        resumed = (job for job, when in self._resumed.items() if when + _PODS_COME_WITHIN >= since)
        decided = (*self.held_since(since), *(it.workload for it in self.pods_since(since) if it.workload.is_gang))
        alive = {it.workload for it in self.pods_since(since)}
        found = dict.fromkeys((*gangs, *resumed, *(it for it in decided if it.queue in sending)))
        return [it for it in found if it in alive or it.withdrawn_at >= since]

    def least_needs(self, workload, rules):
        """No more than a workload may have asked for at once, in each flavor that it may take."""
        is_whole = workload.is_gang and workload not in self.admitted
        for role in workload.roles:
            for flavor in (rules.flavors(workload) if self.charges.has_flavor(role) else None) or [""]:
                count = max(role.minimum - role.succeeded, 1) if is_whole else 1
                yield self.charges.of(workload, role, [flavor]) * count

    def may_suspend(self, job):
        if not job.can_be_suspended or job.is_suspended or job.has_failed or job.resumed_by_hand > 1:
            return False
        return self.rules.nearest(job.queue, "waitingJobs") != "Gate" and not self.rules.observes(job.queue)

    def event(self, uid, reason):
        self.told[uid], self.told_at[uid] = reason, self._clock.now
        self.counts[f"events {reason}"] += 1

    def queue_changed(self, name, spec):
        self._log(f"queue {name}: {spec}")
        if spec is None:
            self.use.deleted(name)
        self.rules.until = self.last_change = self._clock.now
        specs = {key: it for key, it in (self.rules.specs | {name: spec}).items() if it is not None}
        self._history.append(Rules(specs, self._users, self._clock.now))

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
        if pod.is_out and not pod.released:
            self.last_bypass = max(self.last_bypass, pod.created)
        self.use.pod_changed(pod)
        self.landings.pod_changed(pod)
        if pod.is_evicted and pod.terminating and pod.workload.is_gang and not pod.workload.running():
            self._begin_again(pod.workload)

    def _begin_again(self, workload):
        self.admitted.pop(workload, None)
        self.landings.begin_again(workload)

    # Jobs.

    def job_changed(self, job):
        """It has been suspended or resumed, by anyone."""
        self._log(f"{job.name} is {'held' if job.is_held else 'suspended' if job.is_suspended else 'resumed'}")
        self.last_change = now = self._clock.now
        if job.is_held or job in self._held_until:
            self._held_until[job] = math.inf if job.is_held else min(self._held_until[job], now)
        if not (job.is_suspended or job.running()):
            self.landings.begin_again(job)

    def resumed(self, job):
        """We are about to resume it."""
        self._log(f"RESUMED {job.name}")
        self.counts["resumptions"] += 1
        since = self._troubles.horizon
        if not job.is_held and not job.has_failed:
            raise Violation("suspension", f"{job.name} was resumed, although its user had suspended it")
        if not any(rules.takes_pods(job.queue) for rules in self.rules_since(since)):
            raise Violation("suspension", f"{job.name} was resumed in a queue that is held or missing")
        if not job.running():
            self._begin_again(job)
        self._resumed[job] = since

    def deadline_passed(self, job):
        """It is about to fail. That is our doing if the deadline ran while we should have had the Job suspended."""
        now = self._clock.now
        self.counts["Jobs that ran out of time"] += 1
        is_ours = job in self._resumed and not (job.resumed_by_hand or job.was_paused)
        if is_ours and job.start < job.resumed and now - job.resumed < job.deadline - LAG:
            raise Violation("promise 4", f"{job.name} was resumed with a start time from before its suspension")
        own = [it for it in self.pods_since(job.start) if it.workload is job]
        ran_until = max([job.start, *(it.ran_until for it in own if it.is_out)])
        waited = now - max(ran_until, self._troubles.until, self.rules.began)
        if self.may_suspend(job) and any(it.waits for it in own) and waited > _PATIENCE[job.resumed_by_hand] + 2 * LAG:
            raise Violation("promise 4", f"{job.name} failed, since its deadline ran for {waited:.0f} s at the gate")

    # Releases.

    def released(self, pod):
        """It has been counted already."""
        workload, since = pod.workload, self._troubles.horizon
        self.counts["releases"] += 1
        admits = workload.is_gang and workload not in self.admitted
        was_resumed = self._resumed.get(workload, -math.inf) + _PODS_COME_WITHIN + LAG >= since
        if not (was_resumed or workload.is_serving or (workload.is_gang and not admits)):
            self._check_budgets(pod, since)
        if workload.is_gang:
            since = self.admitted.setdefault(workload, self._resumed[workload] if was_resumed else since)
        self.counts["releases in a window"] += any(
            "window" in self.rules.specs.get(it, ()) for it in path(workload.queue)
        )
        self._check_conditions(pod, since, admits)
        self._check_room(pod, self.pods[pod], since, "promise 2", pod.name)
        self._check_unlent(pod, since)
        if admits and not any(rules.observes(workload.queue) for rules in self.rules_since(since)):
            self._check_admission(pod, since)

    def _check_budgets(self, pod, since):
        budgets = [rules.budgets(pod.workload.queue) for rules in self.rules_since(since)]
        if all(any(self.use.is_spent(*each) for each in it.items()) for it in budgets):
            raise Violation("budget", f"{pod.name} was released, although a budget of its queue is spent")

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

    def _check_unlent(self, pod, since):
        """A release must leave free what other queues do not lend, by some settings of its time."""
        history = self.rules_since(since)
        if not all(rules.unlent for rules in history):
            return
        self.counts["releases beside unlent quota"] += 1
        keys, after = [(it, "", "cpu") for it in path(pod.workload.queue)], self.tally.used
        before = Tally(*(charges for it, charges in self.pods.items() if it is not pod)).used
        sums = [(rules.with_idle(before), rules.with_idle(after)) for rules in history]
        for key in keys:
            if all(new[key] > old[key] and new[key] > self._most(pod, key, since) for old, new in sums):
                raise Violation("unlent", f"{pod.name} took what a queue under {key[0]} does not lend")

    def _most(self, pod, key, since):
        """The highest max that it may have been decided on, and what may have come on top of it meanwhile."""
        history = self.rules_since(since)
        most = max(rules.limits.get(key, math.inf) for rules in history)
        unseen = [it for it in self.pods if it.is_charged and it.released is None and it.created >= since]
        surge = 0 if key[1] in self._users else max(rules.surge(key) for rules in history)
        rollouts = {it.workload for it in self.pods if it.revision and (it.released or -1) >= since}
        replaced = [it for it in self.pods_since(since) if it.workload in rollouts and it.released is not None]
        replaced = [it for it in replaced if it.revision < it.workload.revision]
        self.counts["releases into a surge"] += bool(surge and pod.workload in rollouts and self.tally.used[key] > most)
        return most + self._sum(unseen, key) + min(surge, self._sum(replaced, key))

    def _sum(self, pods, key):
        return Tally(*(self.charges.of(it.workload, it.role, self.charges.flavors) for it in pods)).used[key]

    def _check_admission(self, pod, since):
        """No node is bought for part of a gang."""
        workload, self.counts["gangs admitted"] = pod.workload, self.counts["gangs admitted"] + 1
        members = [it for it in self.pods_since(since) if it.workload is workload]
        if workload.needs_members and len(members) < sum(map(workload.needed, workload.roles)):
            raise Violation("promise 1", f"{pod.name} was released before its gang existed")
        rests = list(self._rests(pod))
        later = [charge for it in self._released_after_lapse(pod, since) for charge in self.pods[it]]
        self.counts["gangs admitted in troubles"] += self._clock.now <= self._troubles.until
        self.counts["gangs whose reservation may have lapsed before their first write"] += bool(later)
        self.tally.add(later, -1)
        failures = list(itertools.takewhile(bool, (self._lacks_room(pod, it, since) for it in rests)))
        self.tally.add(later)
        if len(failures) == len(rests):
            raise failures[0]

    def _rests(self, pod):
        """The charges of the other members of its gang's minimum, in each choice of flavors for their roles."""
        workload, has_flavor = pod.workload, self.charges.has_flavor
        counts = {role: workload.needed(role) - len(workload.running(role)) for role in workload.roles}
        flavors = [[name] for name in self.charges.flavors] or [[]]
        options = (
            flavors if role is not pod.role and has_flavor(role) else [self.charges.flavors_of(pod)] for role in counts
        )
        for choice in itertools.product(*options):
            yield [
                it
                for role, names in zip(counts, choice, strict=True)
                for it in self.charges.of(workload, role, names) * counts[role]
            ]

    def _lacks_room(self, pod, rest, since):
        self.tally.add(rest)
        try:
            return self._check_room(pod, rest, since, "promise 1", f"the gang of {pod.name}")
        except Violation as violation:
            return violation
        finally:
            self.tally.add(rest, -1)

    def _released_after_lapse(self, pod, since):
        """The pods that may have been given a gang's reservation, since its first write took over `gangTimeout`.

        The gang was admitted no earlier than `since`, and than `pod` was created.
        """
        timeout = min(seconds(rules.nearest(pod.workload.queue, "gangTimeout")) for rules in self.rules_since(since))
        lapses = max(since, pod.workload.created if pod.workload in self._resumed else pod.created) + timeout
        return [it for it in self.pods if it is not pod and it.released and it.written >= lapses]
