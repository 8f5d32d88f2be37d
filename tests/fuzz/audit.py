"""What must be true at rest, when no fault lingers and every reservation has lapsed. It imports nothing of the product.

Each finding is a rule and what breaks it.
"""

from collections import defaultdict

from tests.fuzz.pods import DEVICES, GPU
from tests.fuzz.rules import Tally, path, seconds


class Audit:
    def __init__(self, clock, store, recount):
        self._clock, self._store, self._recount, self._charges = clock, store, recount, recount.charges

    def findings(self):
        return [*self._wrong_figures(), *self._unexplained(), *self._left_waiting()]

    def _wrong_figures(self):
        """The status is all that shows of the ledger, so this finds a charge that has been lost or left behind."""
        used = self._recount.tally.used
        for (_, level), queue in self._store.collections["quotaqueues"].bodies.items():
            status, pods = (
                queue.get("status", {}),
                [it for it in self._recount.pods if level in path(it.workload.queue)],
            )
            figures = {"admittedPods": sum(it.is_charged for it in pods), "waitingPods": sum(it.gated for it in pods)}
            for name, count in figures.items():
                if status.get(name) != count:
                    yield "promise 4", f"queue {level} reports {name} {status.get(name)}, and has {count}"
            for scope in ({"name": "", **status}, *status.get("flavors", ())):
                if any(amount != "0" for amount in scope.get("reserved", {}).values()):
                    yield "promise 4", f"queue {level} still has {scope['reserved']} reserved"
                for name, amount in scope.get("used", {}).items():
                    if name in ("cpu", GPU, DEVICES) and int(amount) != used[key := (level, scope["name"], name)]:
                        yield "promise 4", f"{key} is reported as {amount}, and is {used[key]}"

    def _unexplained(self):
        for pod in self._recount.pods:
            if pod.gated and pod.uid not in self._recount.told:
                yield "promise 3", f"{pod.name} waits, and has no event"

    def _left_waiting(self):
        for pod in self._fitting():
            if not self._recount.may_back_off(pod.workload):
                yield "promise 3", f"{pod.name} fits, yet waits as {self._recount.told.get(pod.uid)}"

    def awaits_a_pause(self):
        """Whether a workload fits and may still be backing off, so that it is too early to judge it."""
        may_back_off = self._recount.may_back_off
        if not any(pod.gated and may_back_off(pod.workload) for pod in self._recount.pods):
            return False
        return any(may_back_off(pod.workload) for pod in self._fitting())

    def _fitting(self):
        """The first waiting pod of each workload that has room, beside all that may be saved up for others."""
        rules, tally = self._recount.rules, self._recount.tally
        waiting = {pod.workload: pod for pod in reversed(self._recount.pods) if pod.gated}
        needs = {workload: self._needs(workload) for workload in waiting if rules.takes_pods(workload.queue)}
        fitting = [workload for workload in needs if self._fits(workload, needs[workload], rules.limits)]
        savers = [workload for workload in needs if self._may_save(waiting[workload])]
        saved = defaultdict(int)
        # Savers that all fit cannot all wait for each other.
        if not set(savers) <= set(fitting):
            for need in (need for workload in savers for need in needs[workload]):
                for key, (amount, _) in tally.growth(need).items():
                    saved[key] = max(saved[key], amount)
        limits = {key: most - saved[key] for key, most in rules.limits.items()}
        for workload in needs:
            self._recount.counts["waiting workloads audited"] += 1
            if self._fits(workload, needs[workload], limits):
                yield waiting[workload]

    def _needs(self, workload):
        """No less than its next release would be charged, in each flavor that it may take."""
        roles = [pod.role for pod in workload.pods if pod.gated]
        if not workload.is_gang:
            roles = roles[:1]
        elif workload not in self._recount.admitted:
            roles = workload.minimum()
        elif not all(len(workload.running(role)) >= role.minimum for role in workload.roles):
            roles = workload.minimum() + roles[:1]
        flavors = self._recount.rules.flavors(workload) if any(map(self._charges.has_flavor, roles)) else [""]
        return [[it for role in roles for it in self._charges.of(workload, role, [name])] for name in flavors]

    def _fits(self, workload, needs, limits):
        """A gang that runs is held to its flavor."""
        room = [not self._recount.tally.lacks(need, limits) for need in needs]
        return bool(room) and (all if workload.is_gang and workload.running() else any)(room)

    def _may_save(self, pod):
        rules, queue = self._recount.rules, pod.workload.queue
        if self._clock.now + 2 >= pod.created + seconds(rules.nearest(queue, "backfillFor")):
            return True
        return any(rules.guaranteed(level) for level in rules.specs if path(level)[-2:] == path(queue)[-2:])

    # One request, while nothing else happens.

    def of_claim(self, claimant, before, victims, led_since):
        """`before` has the charges of each pod that was running when the claimant came. No budget has interfered."""
        rules, members = self._recount.rules, claimant.running()
        if not members:
            if victims:
                yield "eviction", f"{victims[0].name} was evicted, and {claimant.name} still waits"
            elif victim := self._plain_victim(claimant, before):
                yield "eviction", f"{claimant.name} waits, although evicting {victim.name} would let it in"
            return
        need = [charge for pod in members for charge in self._recount.pods[pod]]
        after = Tally(*(charges for pod, charges in before.items() if pod not in victims))
        lacked = Tally(*before.values()).lacks(need, rules.limits)
        for victim in victims:
            workload = victim.workload
            is_whole = workload.is_gang and not workload.running()
            spared = [
                pod for pod in before if pod not in victims or pod is victim or (is_whole and pod.workload is workload)
            ]
            if not is_whole and len(workload.running(victim.role)) < victim.role.minimum - victim.role.succeeded:
                # A limit that the manual states: a leader cannot know of a victim that had gone before it began.
                if victim.live or victim.ended >= led_since:
                    yield "eviction", f"the gang of {victim.name} was left below its minimum"
            elif not Tally(*map(before.get, spared)).lacks(need, rules.limits):
                yield "eviction", f"{victim.name} could have been spared for {claimant.name}"
            held = {key[2] for key, _, _ in before[victim]}
            for level in (level for level in path(workload.queue) if level not in path(claimant.queue)):
                for name in (key[2] for key in lacked if key[2] in held and key[0] in path(workload.queue)):
                    if after.used[level, "", name] < rules.guaranteed(level).get(name, 0):
                        yield "eviction", f"{victim.name} took queue {level} below its guarantee of {name}"

    def _plain_victim(self, claimant, before):
        """A pod that the rules plainly allow to go, and that makes room by itself."""
        rules, tally = self._recount.rules, self._recount.tally
        if not (self._recount.may_evict and rules.takes_pods(claimant.queue)) or rules.observes(claimant.queue):
            return None
        for need in self._needs(claimant):
            lacked, grown = tally.lacks(need, rules.limits), tally.growth(need)
            if any(key[1] == claimant.user or key[2] not in ("cpu", GPU, DEVICES) for key in lacked):
                continue
            guaranteed = rules.guaranteed(claimant.queue)
            is_owed = all(
                grown.get((claimant.queue, "", name), (0, 0))[1] <= guaranteed.get(name, -1) for *_, name in lacked
            )
            for pod in before:
                own = pod.workload
                if own.is_gang or own.budget or rules.observes(own.queue):
                    continue
                after = Tally(*(charges for it, charges in before.items() if it is not pod))
                if own.queue == claimant.queue:
                    may = rules.eviction(own.queue)["whenOutranked"] and own.priority < claimant.priority
                else:
                    guarantees = [(level, *it) for level in path(own.queue) for it in rules.guaranteed(level).items()]
                    may = is_owed and rules.eviction(own.queue)["whenBorrowing"]
                    may = may and all(after.used[level, "", name] >= n for level, name, n in guarantees)
                if may and not after.lacks(need, rules.limits):
                    return pod
        return None
