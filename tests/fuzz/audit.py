"""What must be true at rest, when no fault lingers and every reservation has lapsed. It imports nothing of the product.

Each finding is a rule and what breaks it.
"""

from collections import defaultdict

from tests.fuzz.nodes import GPU
from tests.fuzz.pods import DEVICES, PREFIX
from tests.fuzz.rules import Tally, below_both, path, seconds

#: An event may wait this long for its turn.
_TOLD_WITHIN = 30
#: Nobody is evicted for this long at a level that a pod has taken past its max by skipping the gate.
_AFTER_A_BYPASS = 300


class Audit:
    def __init__(self, clock, store, troubles, recount):
        self._clock, self._store, self._recount, self._charges = clock, store, recount, recount.charges
        self._troubles, self._stops = troubles, recount.stops

    def findings(self):
        return [*self._left_waiting(), *self._unexplained(), *self._left_behind(), *self._wrong_figures()]

    def at_any_time(self):
        """What must be true at work too."""
        yield from self._recount.landings.findings()
        rules, now = self._recount.rules, self._clock.now
        for pod in self._recount.pods:
            if pod.released and pod.is_running and not pod.node and pod.workload.queue in rules.specs:
                due = pod.released + seconds(rules.nearest(pod.workload.queue, "gangTimeout"))
                is_told = self._recount.told_at.get(pod.uid, -1) > pod.released
                if not is_told and now > max(due, self._troubles.until, rules.began) + _TOLD_WITHIN:
                    yield "promise 3", f"{pod.name} was released, and has neither a node nor an event"

    def _held(self):
        return list(self._recount.held_since(self._clock.now + 1))

    def _left_behind(self):
        for pod in self._recount.pods:
            if pod.is_running and pod in self._stops.condemned:
                yield "whole gangs", f"{pod.name} was to be evicted with its gang, and runs on"
            if pod.is_running and PREFIX + "evicting" in pod.body["metadata"]["annotations"]:
                yield "promise 5", f"{pod.name} runs on with the intent to evict it"
            if pod.workload.can_be_suspended and pod.workload.marker in ("true", "again") and not pod.terminating:
                yield "promise 5", f"{pod.workload.name} runs, and still has our marker"

    def _wrong_figures(self):
        """The status is all that shows of the ledger, so this finds a charge that has been lost or left behind."""
        used = self._recount.tally.used
        with_idle = self._recount.rules.with_idle(used)
        for (_, level), queue in self._store.collections["quotaqueues"].bodies.items():
            status, pods = (
                queue.get("status", {}),
                [it for it in self._recount.pods if level in path(it.workload.queue)],
            )
            figures = {"admittedPods": sum(it.is_charged for it in pods), "waitingPods": sum(it.gated for it in pods)}
            figures["waitingJobs"] = sum(level in path(it.queue) for it in self._held()) or None
            for name, count in figures.items():
                if status.get(name) != count:
                    yield "promise 5", f"queue {level} reports {name} {status.get(name)}, and has {count}"
            for scope in ({"name": "", **status}, *status.get("flavors", ())):
                kept = (
                    {"cpu": str(idle)}
                    if (idle := with_idle[level, "", "cpu"] - used[level, "", "cpu"]) and not scope["name"]
                    else {}
                )
                if {name: n for name, n in scope.get("reserved", {}).items() if n != "0"} != kept:
                    yield "promise 5", f"queue {level} has {scope.get('reserved')} reserved, and must keep {kept}"
                for name, amount in scope.get("used", {}).items():
                    if name in ("cpu", GPU, DEVICES) and int(amount) != used[key := (level, scope["name"], name)]:
                        yield "promise 5", f"{key} is reported as {amount}, and is {used[key]}"

    def _waiting(self):
        """By workload: its first waiting pod, or the Job itself if we hold it."""
        pods = {pod.workload: pod for pod in reversed(self._recount.pods) if pod.gated}
        return pods | {job: job for job in self._held()}

    def _unexplained(self):
        for it in (*(pod for pod in self._recount.pods if pod.gated), *self._held()):
            if it.uid not in self._recount.told:
                yield "promise 3", f"{it.name} waits, and has no event"

    def _left_waiting(self):
        for workload, first in self._fitting():
            if not self._stops.may_back_off(workload):
                yield "promise 3", f"{first.name} fits, yet waits as {self._recount.told.get(first.uid)}"

    def awaits_a_pause(self):
        """Whether a workload fits and may still be backing off, so that it is too early to judge it."""
        may_back_off = self._stops.may_back_off
        return any(map(may_back_off, self._waiting())) and any(may_back_off(it) for it, _ in self._fitting())

    def is_out_of_budget(self, workload):
        return any(self._recount.use.may_be_spent(*it) for it in self._recount.rules.budgets(workload.queue).items())

    def _fitting(self):
        """Each waiting workload that has room, beside all that may be saved up for others."""
        rules, tally, waiting = self._recount.rules, self._recount.tally, self._waiting()
        needs = {workload: self._needs(workload) for workload in waiting if rules.takes_pods(workload.queue)}
        fitting = [workload for workload in needs if self._fits(workload, needs[workload], rules.limits)]
        fitting = [it for it in fitting if not self.is_out_of_budget(it)]
        savers = [workload for workload in needs if self._may_save(workload, waiting[workload])]
        saved = defaultdict(int)
        # Savers that all fit cannot all wait for each other.
        if not set(savers) <= set(fitting):
            for need in (need for workload in savers for need in needs[workload]):
                for key, (amount, _) in tally.growth(need).items():
                    saved[key] = max(saved[key], amount)
        limits = {key: most - saved[key] for key, most in rules.limits.items()}
        self._recount.counts["waiting workloads audited"] += len(needs)
        self._recount.counts["suspended Jobs audited"] += sum(it.is_held for it in needs)
        for workload in fitting:
            if self._fits(workload, needs[workload], limits):
                yield workload, waiting[workload]

    def _needs(self, workload):
        """No less than its next release would be charged, in each flavor that it may take."""
        roles = [pod.role for pod in workload.pods if pod.gated]
        if not workload.is_gang:
            roles = workload.roles
        elif workload.is_held or workload not in self._recount.admitted:
            roles = workload.minimum()
        elif not all(len(workload.running(role)) >= role.minimum for role in workload.roles):
            roles = workload.minimum() + roles[:1]
        flavors = self._recount.rules.flavors(workload) if any(map(self._charges.has_flavor, roles)) else [""]
        return [[it for role in roles for it in self._charges.of(workload, role, [name])] for name in flavors]

    def _fits(self, workload, needs, limits):
        """A gang that runs is held to its flavor."""
        room = [not self._recount.rules.lacks(self._recount.tally, need, limits) for need in needs]
        return bool(room) and (all if workload.is_gang and workload.running() else any)(room)

    def _may_save(self, workload, first):
        rules, queue = self._recount.rules, workload.queue
        created = (workload if workload.can_be_suspended else first).created
        if self._clock.now + 3 >= created + seconds(rules.nearest(queue, "backfillFor")):
            return True
        return any(path(key[0])[-2:] == path(queue)[-2:] for key in rules.guarantees)

    # One request, while nothing else happens.

    def of_claim(self, claimant, before, victims):
        """`before` has the charges of each pod that was running when the claimant came. No budget has interfered."""
        # A claimant that got in, and then found no node, is a victim too. `Stops` has judged that eviction.
        members = [*claimant.running(), *(it for it in victims if it.workload is claimant)]
        rules, victims = self._recount.rules, [it for it in victims if it.workload is not claimant]
        if not members:
            if victims:
                yield "eviction", f"{victims[0].name} was evicted, and {claimant.name} still waits"
            elif victim := self._plain_victim(claimant, before):
                yield "eviction", f"{claimant.name} waits, although evicting {victim.name} would let it in"
            return
        need = [charge for pod in members for charge in self._recount.charges.of_pod(pod)]
        after = Tally(*(charges for pod, charges in before.items() if pod not in victims))
        for unit in _units(victims):
            workload, size = unit[0].workload, [charge for pod in unit for charge in before[pod]]
            after.add(size)
            if not rules.lacks(after, need) and not _may_give_room(unit, members, before):
                yield "eviction", f"{unit[0].name} could have been spared for {claimant.name}"
            if any(
                rules.is_owed(level, size, rules.with_idle(after.used))
                for level in below_both(workload.queue, claimant.queue)
            ):
                yield "eviction", f"{unit[0].name} was owed to its queue, and was evicted for {claimant.name}"
            after.add(size, -1)

    def _plain_victim(self, claimant, before):
        """A pod that the rules plainly allow to go, and that makes room by itself."""
        rules, tally = self._recount.rules, self._recount.tally
        if not (self._stops.may_evict and rules.takes_pods(claimant.queue)) or rules.observes(claimant.queue):
            return None
        if claimant.created < self._recount.last_bypass + _AFTER_A_BYPASS:
            return None
        for need in self._needs(claimant):
            lacked = rules.lacks(tally, need)
            if any(key[1] == claimant.user or key[2] not in ("cpu", GPU, DEVICES) for key in lacked):
                continue
            with_it = rules.with_idle(Tally(need, *before.values()).used)
            for pod, size in before.items():
                own = pod.workload
                if own.is_gang or own.budget or own.can_be_suspended or rules.observes(own.queue):
                    continue
                if own.queue == claimant.queue:
                    may = rules.eviction(own.queue)["whenOutranked"] and own.priority < claimant.priority
                else:
                    theirs, ours = below_both(own.queue, claimant.queue), below_both(claimant.queue, own.queue)
                    may = rules.eviction(own.queue)["whenBorrowing"] and own.queue in rules.specs
                    may = may and any(rules.is_owed(level, need, with_it) for level in ours)
                    may = may and not any(rules.is_owed(level, size, tally.used) for level in theirs)
                    keys = ((level, *key[1:]) for key in lacked for level in theirs)
                    may = may and all(tally.used[key] > rules.guarantees.get(key, 0) for key in keys)
                if may and not rules.lacks(Tally(*(it for each, it in before.items() if each is not pod)), need):
                    return pod
        return None


def _may_give_room(unit, members, before):
    """Whether a node of a unit's was too full for the claimant's pods."""
    for node in {pod.node for pod in unit}:
        pods = [*(it for it in before if it.node is node), *members]
        if any(sum(it.role.size.get(name, 0) for it in pods) > most for name, most in node.size.items()):
            return True
    return False


def _units(victims):
    """A gang or a Job that has gone whole is one unit."""
    units = defaultdict(list)
    for pod in victims:
        own = pod.workload
        units[own if (own.is_gang or own.can_be_suspended) and not own.running() else pod].append(pod)
    return units.values()
