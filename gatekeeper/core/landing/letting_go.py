"""A gang that cannot be placed lets go: its Job is suspended, so that no node is kept for a part of the gang.

That is only for a gang whose minimum has never all had nodes. It is due once the gang has made no progress for
`gangTimeout`, or for a minute if the autoscaler has refused a member and another flavor or zone has room. Progress is
more members with nodes than ever before, or a member that succeeds.
"""

from functools import partial

from gatekeeper.core.eviction.deadlines import Sentence
from gatekeeper.core.eviction.victims import Victims
from gatekeeper.core.landing import places, provisions, zones
from gatekeeper.core.model.records import EvictionCause
from gatekeeper.core.model.resources import summed
from gatekeeper.core.roster.roster import Roster
from gatekeeper.core.workloads.application import Application
from gatekeeper.core.workloads.gangs.gang import Gang
from gatekeeper.core.workloads.gangs.landing import Landing, digest_of
from gatekeeper.core.workloads.member import Member

#: Nodes that are starting count as progress for at most this long after the last real progress. They may never come.
LONGEST_START = 3600.0
#: After one gang has let go of nodes, other gangs that hold nodes of that flavor get this long to take those too.
REPRIEVE = 90.0


def last_progress(landing: Landing) -> float:
    return max(landing.progress_at, min(landing.starting_at, landing.progress_at + LONGEST_START))


def applies(member: Member, application: Application) -> bool:
    """Whether a gang would let go if this member found no node."""
    gang = application.gang
    return gang is not None and not gang.landing.has_landed and places.may_leave(member.pod, application)


class LettingGo:
    cause = EvictionCause.UNPLACED

    def __init__(self, roster: Roster, victims: Victims) -> None:
        self._roster, self._victims = roster, victims
        #: By flavor: until when nodes that a gang has let go of may still go to another gang.
        self._freed_until: dict[str, float] = {}

    def due_at(self, member: Member, application: Application) -> float | None:
        gang, pod = application.gang, member.pod
        if gang is None or pod.bound or pod.admitted_at is None or not applies(member, application):
            return None
        wait = application.account.queue.gang_timeout
        since = max(last_progress(gang.landing), pod.admitted_at if not gang.landing.progress_at else 0)
        return since + (min(wait, provisions.AFTER_A_REFUSAL) if gang.landing.supply.refused else wait)

    def sentence(self, member: Member, application: Application, now: float) -> Sentence | None:
        gang, pod, flavor = application.gang, member.pod, member.flavors[0] if member.flavors else ""
        if gang is None or not gang.roles[pod.role].lacking:
            return None
        held, waited = sum(role.bound for role in gang.roles.values()), now - last_progress(gang.landing)
        if held and now < self._freed_until.get(flavor, 0):
            return None
        where = places.place(flavor, self._failed_zone(member, application, gang, flavor, now))
        if waited < application.account.queue.gang_timeout and where == flavor:
            size = summed(it.demand for it in application.charged if flavor in it.flavors)
            if not any(places.other_flavors(self._roster, application, member, flavor, size, now)):
                return None
        unit = self._victims.whole(member, application)
        if unit is None or len(unit.jobs) > 1 or not all(it.pod.job and it.pod.job.suspends for it in unit.members):
            return None
        if any(home is not application and it.pod.started for it, home in unit.members.items()):
            return None
        words = _words(gang, held, flavor, waited)
        shape = digest_of(pod.demand, pod.constraints)
        on_effect = partial(self._took_effect, member, application, where, shape, words, bool(held))
        return Sentence(unit, words, partial(self._frees, flavor) if held else None, on_effect)

    def _failed_zone(self, member: Member, application: Application, gang: Gang, flavor: str, now: float) -> str:
        """The zone that has failed, if another may be left. Otherwise the whole flavor has failed."""
        if not gang.topology:
            return ""
        failed = places.failed_zones(self._roster.back_offs.of(application, member.pod.revision, now), flavor)
        if not (zone := gang.landing.zone or next(iter(zones.held_to(member.pod, gang.topology, "In")), "")):
            skipped = set(zones.held_to(member.pod, gang.topology, "NotIn")) - set(failed)
            return places.THE_REST if skipped and places.THE_REST not in failed else ""
        known = {node.labels.get(gang.topology) for node in self._roster.nodes.values()} - {None, zone, *failed}
        # An autoscaler may have zones in which there is no node yet.
        return zone if zone not in failed and (known or gang.landing.supply.autoscaler) else ""

    def _frees(self, flavor: str, when: float) -> None:
        self._freed_until[flavor] = max(self._freed_until.get(flavor, 0), when + REPRIEVE)

    def _took_effect(
        self, member: Member, application: Application, where: str, shape: str, words: str, held: bool, now: float
    ) -> None:
        places.fail(self._roster, application, member.pod, where, shape, words, now)
        if held:
            ends = (it.pod.deleted_at for it in application.charged if it.pod.deleted_at)
            self._frees(where.partition("/")[0], min(max(ends, default=now), now + LONGEST_START))


def _words(gang: Gang, held: int, flavor: str, waited: float) -> str:
    needed = max(sum(role.count for role in gang.roles.values()), held + gang.lacking)
    where = (
        f"{flavor and f' in flavor {flavor}'}{f' with {gang.topology}={gang.landing.zone}' * bool(gang.landing.zone)}"
    )
    said = gang.landing.supply.autoscaler or gang.landing.supply.scheduler
    return (
        f"The gang let go, since only {held} of its {needed} pods had nodes{where}, and none had gained one for "
        f"{int(waited)} s.{said and f' {said}'}"
    )
