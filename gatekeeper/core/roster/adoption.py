"""Adopts a gang that we did not see admitted: by an earlier leader, by hand, or under another owner.

A released member that declares the gang admits the gang, on the member's terms and as of the member's release. The
reservation is rebuilt from free quota only, so every release still fits. If all that the waiting members need of the
reservation is free, they get it however old the admission is: a half-released gang is finished.
"""

from collections.abc import Iterator

from gatekeeper.core.model.records import Devices, devices_of
from gatekeeper.core.model.resources import Resources, add, excess, least, resource_of, summed
from gatekeeper.core.rules import fit
from gatekeeper.core.workloads import charges
from gatekeeper.core.workloads.application import Application
from gatekeeper.core.workloads.gangs import minimum
from gatekeeper.core.workloads.gangs.gang import Gang, Terms
from gatekeeper.core.workloads.gangs.role import GangRole
from gatekeeper.core.workloads.member import total

#: Seconds for which quota is kept for an adopted gang's waiting members, which is just long enough to release them.
_TIME_TO_FINISH = 10.0


def admitted_at(application: Application, now: float) -> float | None:
    """When the gang was admitted. `None` if all who declare it are terminating: replacements must come together."""
    declaring = [member.pod for member in application.charged if member.declares]
    return min(pod.admitted_at or now for pod in declaring) if any(not pod.deleted_at for pod in declaring) else None


def adopt(application: Application, still_to_run: minimum.StillToRun, now: float) -> None:
    gang, released, account = application.gang, application.charged, application.account
    if gang is None or (at := admitted_at(application, now)) is None:
        return
    pods = (member.pod for member in released if not member.declares)
    doubtful = sum(pod.deleted_at is None and not pod.placeholder and (pod.admitted_at or 0) < at for pod in pods)
    minimum.choose(gang, Terms.of([m.declares for m in released if m.declares]), still_to_run, now, doubtful)
    _reserve_in_flavors(application, gang)
    due = {role: _due(role) for role in gang.roles.values()}
    for role, devices in _unheld_claims(application, gang):
        add(role.need, devices)
        due[role] = summed((due[role], devices))

    need, holders = gang.need(), (None, *application.principals)
    free = {
        key: int(max(min(amount, *(fit.free(account, key, who) for who in holders)), 0)) for key, amount in need.items()
    }
    all_free = not excess(need, free)
    if account.queue.held_by or excess(summed(due.values()), free) or (gang.terms.roles and not all_free):
        due = {}
    add(free, summed(due.values()), -1)
    gang.admit(released, account.queue.gang_timeout)
    for role in gang.roles.values():
        granted = least(excess(role.need, due.get(role, {})), free)
        add(free, granted, -1)
        role.hold.keep(granted, at + gang.timeout)
        if due.get(role):
            role.hold.keep(due[role], now + _TIME_TO_FINISH)
    # The gang's object may have grown since the admission, so the roles that still lack members must ask again.
    if need and (not all_free or at + gang.timeout <= now):
        gang.admitted_terms = gang.admitted_terms._replace(roles={})


def _due(role: GangRole) -> Resources:
    """The part of a role's need that is for members that wait now."""
    waiting = total(role.waiting)
    return least(role.need, {key: waiting.get(resource_of(key), 0) for key in role.need})


def _unheld_claims(application: Application, gang: Gang) -> Iterator[tuple[GangRole, Resources]]:
    """The chosen members' claims that nothing pays for yet. An adoption must keep them until the members' release."""
    found: dict[Devices, GangRole] = {}
    for role in gang.roles.values():
        for candidates, claims, _ in role.chosen_alike:
            flavors = [name for name in candidates.names if name in gang.flavors] if candidates else []
            found |= dict.fromkeys(devices_of(claims, ("", *flavors[:1])), role)
    for each, role in found.items():
        if not (application.account.keeps(each, None) or resource_of(each.key) in role.reserve):
            yield role, {each.key: each.amount}


def _reserve_in_flavors(application: Application, gang: Gang) -> None:
    """Count the gang's need in the flavor of its released members, or else in the first flavor that has room."""
    gang.note_flavors(as_admitted=True)
    account, choice = application.account, charges.Choice()
    for part in charges.of_gang(application, gang):
        short = {
            name: any(n > fit.free(account, key) for key, n in part.need(name).amounts.items()) for name in part.flavors
        }
        if short:
            choice += ((it, it.flavors) for it in part.split(min(short, key=short.__getitem__)))
    charges.reserve_in(choice)
