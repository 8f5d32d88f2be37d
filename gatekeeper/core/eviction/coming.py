"""Quota that is on its way, but not certain to come. A request waits for that quota, and never takes it.

Such quota is held by a terminating replica or gang, by a rollout's old pods, by a hold that lapses soon, or by an
unbound pod in flavors that it may not use. If a replacement takes the quota after all, the replacement can be evicted.
"""

from collections.abc import Container, Iterator

from gatekeeper.core.eviction.leaving import Leaving, Tally, tally_of
from gatekeeper.core.eviction.victims import Victims
from gatekeeper.core.eviction.want import Want
from gatekeeper.core.model.resources import Resources, flavor_of
from gatekeeper.core.roster.roster import Roster
from gatekeeper.core.workloads.application import Application
from gatekeeper.core.workloads.member import Member

SOON = 60.0


def hoped_for(want: Want, victims: Victims, roster: Roster, now: float, but: Container[Member] = ()) -> Leaving:
    """The quota that is on its way, on top of `want.leaving`. `but` are counted there already."""
    hoped, own = Leaving(want.leaving), want.request.application
    ending, ends = {}, dict[Application, bool]()
    for member, home in victims.terminating.items():
        if home not in ends:
            is_over = home.gang is None or not any(role.running for role in home.gang.roles.values())
            ends[home] = is_over or home is own
            hoped.count(_at(home, home.gang.reserved if home.gang and is_over and home not in hoped.gangs else {}), 1)
        if member not in victims.going and member not in but and (ends[home] or want.base.is_extra(member, home)):
            ending[member] = home
    want.findings.work += cost(victims, roster)
    hoped.count(tally_of(ending), 1)
    for home, amounts, lapses in _for_a_while(want, roster, now, but):
        hoped.count(_at(home, amounts), 1)
        want.findings.retry_at = min(want.findings.retry_at, lapses)
    pod = want.request.pod
    if own.rollout and (pod.deployment, pod.revision) in own.rollout and not any(it is own for it in ending.values()):
        hoped.count(_at(own, own.rollout.replaced_by(want.request.members[0])), 1)
    return hoped


def cost(victims: Victims, roster: Roster) -> int:
    """The entries that `hoped_for` reads."""
    return len(victims.terminating) + len(roster.unbound) + roster.timers.count


def _for_a_while(
    want: Want, roster: Roster, now: float, but: Container[Member]
) -> Iterator[tuple[Application, Resources, float]]:
    """Amounts that are kept only until some time, each with its application and that time."""
    for due, when in roster.timers.pending():
        if isinstance(due, Application) and due is not want.request.application and due not in want.base.gangs:
            holds = due.place, *(role.hold for role in (due.gang.roles.values() if due.gang else ()))
            is_reserved = bool(due.gang and due.gang.pods_due > now)
            for hold in (hold for hold in holds if hold and hold.amounts and not any(it in but for it in due.charged)):
                if is_reserved or hold.latest <= now + SOON:
                    yield due, hold.amounts, when
                elif not hold.amounts.keys().isdisjoint(key for _, key in want.lack):
                    want.findings.retry_at = min(want.findings.retry_at, hold.latest - SOON)
    for uid, pod in roster.unbound.items():
        member, home = roster.members[uid], roster.homes[uid]
        until = (pod.admitted_at or now) + home.account.queue.gang_timeout
        if len(member.flavors) > 1 and member not in but and now < until:
            yield home, {key: n for key, n in member.assignment.items() if flavor_of(key)}, until


def _at(application: Application, amounts: Resources) -> Tally:
    return {level: dict(amounts) for level in application.account.path}
