"""The places that a gang has tried, and may still try. A place is a flavor, or one zone of a flavor."""

from collections.abc import Iterator

from gatekeeper.core.model.records import BackOff, Constraints, Pod, WaitingJobs
from gatekeeper.core.model.resources import Resources, in_flavor
from gatekeeper.core.roster import back_offs
from gatekeeper.core.roster.roster import Roster
from gatekeeper.core.rules import fit
from gatekeeper.core.workloads.application import Application
from gatekeeper.core.workloads.member import Member

#: The zone that is recorded as failed when a gang got no node in any zone that it tried. Its next try takes the zones
#: that it had skipped because they had failed other gangs.
THE_REST = "*"


def place(flavor: str, zone: str) -> str:
    return f"{flavor}/{zone}" if zone else flavor


def may_leave(pod: Pod, application: Application) -> bool:
    """Whether a pod's Job can be suspended, which is how a gang leaves a place."""
    return bool(pod.job and pod.job.suspends) and application.account.queue.waiting_jobs is not WaitingJobs.GATE


def failed_zones(backoff: BackOff | None, flavor: str) -> list[str]:
    """The zones of a flavor that have failed in this round of tries. Once the whole flavor has, a new round begins."""
    if backoff is None or flavor in backoff.failed:
        return []
    return [it.partition("/")[2] for it in backoff.failed if it.startswith(f"{flavor}/")]


def fail(roster: Roster, application: Application, pod: Pod, where: str, shape: str, cause: str, now: float) -> None:
    """Record that a place could not supply a gang. The pause doubles each time that a flavor fails again."""
    before = roster.back_offs.of(application, pod.revision, now)
    is_new_round = before is not None and where.partition("/")[0] in before.failed
    backoff = back_offs.after_failure(before, is_new_round, application.account.queue.gang_timeout, now)
    failed = (*(it for it in backoff.failed if it != where and not is_new_round), where)
    backoff = backoff._replace(failed=failed, moves=True, shape=shape, cause=cause)
    roster.back_off(application, pod.revision, backoff, now)


def other_flavors(
    roster: Roster, application: Application, member: Member, flavor: str, size: Resources, now: float
) -> Iterator[str]:
    """The flavors that a member could take instead of one, that have not failed its gang, and have quota for `size`."""
    account, backoff = application.account, roster.back_offs.of(application, member.pod.revision, now)
    failed = backoff.failed if backoff and flavor not in backoff.failed else ()
    for name in _candidates(application, member):
        has_room = all(amount <= fit.free(account, key) for key, amount in in_flavor(size, name).items())
        if name != flavor and name not in failed and has_room:
            yield name


def _candidates(application: Application, member: Member) -> tuple[str, ...]:
    """The flavors that a released member could have taken, with the terms that its release added left out."""
    offer, pod = application.account.queue.offer, member.pod
    if offer is None or member.candidates:
        return member.candidates.names if offer and member.candidates else ()
    added = {each for name in member.flavors if name in offer.flavors for each in offer.flavors[name].nodes}
    own = pod.constraints or Constraints()
    terms = tuple(tuple(each for each in term if each not in added) for term in own.terms or ())
    found = offer.candidates_for(pod.demand, Constraints(own.selector, terms or None), ())
    return found.names if found else ()
