"""Charged pods that are counted on to end, and what their end will free."""

from collections import Counter
from collections.abc import Hashable, Mapping
from typing import Any, Self

from gatekeeper.core.model.quantity import ONE
from gatekeeper.core.model.records import Devices, Pod
from gatekeeper.core.model.resources import APPLICATIONS, Key, add
from gatekeeper.core.quota.ledger import Account
from gatekeeper.core.workloads.application import Application
from gatekeeper.core.workloads.member import Member

#: Amounts by where they count: at an account, on a node, in an application, or in a gang's role.
Tally = dict[Hashable, dict[Any, int]]
#: Counts members beside the resources, none of which has this name.
MEMBERS = ""


def tally_of(members: Mapping[Member, Application]) -> Tally:
    """What these members hold. Members that are alike are counted together, since a gang may have thousands."""
    tally = Tally()
    kinds = Counter(
        (home, it.assignment, it.demand, it.pod.role, it.pod.deleted_at is None) for it, home in members.items()
    )
    for (home, assignment, demand, role, runs), count in kinds.items():
        for level in home.account.path:
            add(tally.setdefault(level, {}), assignment, count)
        add(tally.setdefault(home, {}), {MEMBERS: count})
        if home.gang and runs:
            add(tally.setdefault(home.gang.roles[role], {}), {**demand, MEMBERS: 1}, count)
    for (node, demand), count in Counter((it.pod.node, it.demand) for it in members if it.pod.bound).items():
        add(tally.setdefault(node, {}), demand, count)
    for member in (member for member in members if member.pod.claims):
        for level in members[member].account.path:
            add(tally[level], dict.fromkeys(member.devices, 1))
    return tally


class Leaving:
    def __init__(self, base: Self | None = None) -> None:
        """A choice of victims is tried out on top of a `base`, which it leaves as it is."""
        self._layers: tuple[Tally, ...] = ({}, *(base._layers if base else ()))
        #: The accounts in each layer.
        self._accounts: tuple[set[Account], ...] = (set(), *(base._accounts if base else ()))
        #: The gangs whose reservations go with their members.
        self.gangs: dict[Application, None] = base.gangs if base else {}

    def count(self, tally: Tally, sign: int) -> None:
        own = self._layers[0]
        for where, amounts in tally.items():
            add(own.setdefault(where, {}), amounts, sign)
            if isinstance(where, Account):
                (self._accounts[0].add if own[where] else self._accounts[0].discard)(where)
            if not own[where]:
                del own[where]

    def at(self, where: Hashable, key: Hashable) -> int:
        return sum(layer[where].get(key, 0) for layer in self._layers if where in layer)

    def frees(self, level: Account, key: Key) -> int:
        """What will come free. A shared claim does so only with all its holders, and so does an application's place."""
        if key == APPLICATIONS:
            homes = {where for layer in self._layers for where in layer if isinstance(where, Application)}
            return sum(ONE for it in homes if level in it.account.path and self.at(it, MEMBERS) == len(it.charged))
        amount = self.at(level, key)
        amount += sum(it.gang.reserved.get(key, 0) for it in self.gangs if it.gang and level in it.account.path)
        if level.devices:
            held = {it for layer in self._layers for it in layer.get(level, ()) if isinstance(it, Devices)}
            amount += sum(it.amount for it in held if it.key == key and self.gives_up(level, it))
        return amount

    def gives_up(self, level: Account, devices: Devices) -> bool:
        """Whether all of a level's pods that share these devices are leaving."""
        return self.at(level, devices) == level.devices.get((None, devices))

    def keepers(self) -> set[Account]:
        """The queues with unlent quota from which something leaves."""
        return {it for accounts in self._accounts for it in accounts if it.queue.unlent}

    def staying(self, level: Account, key: Key) -> int:
        return level.charged.get(key, 0) - self.frees(level, key)

    def is_extra(self, member: Member, application: Application) -> bool:
        """Whether a member's gang has its minimum without that member, and without the members that are leaving.

        A reserve may be rounded up, so a member is beyond it as soon as the members together do not fit in it.
        """
        if application.gang is None:
            return not (member.pod.gang or member.pod.in_gang) or self._has_a_spare(member.pod, application)
        role, runs = application.gang.roles[member.pod.role], member.pod.deleted_at is None
        # A member whose release is under way may yet be taken back, and so stands in for nobody.
        if role.ungated < role.running or role.running - self.at(role, MEMBERS) - runs < role.count:
            return False
        held = {key: role.in_use.get(key, 0) - self.at(role, key) + (not runs) * n for key, n in member.demand.items()}
        return not role.reserve or any(held.get(key, 0) > amount for key, amount in role.reserve.items())

    def _has_a_spare(self, pod: Pod, application: Application) -> bool:
        """For a gang that never passed the gate, of which only the pods' own records tell."""
        leaving, count = self.at(application, MEMBERS), least_members(pod)
        if not 0 < count < len(application.charged) - leaving:
            return False
        peers = sum(it.pod.role == pod.role and it.pod.deleted_at is None for it in application.charged)
        needed = next((it.count for it in pod.gang.roles if it.name == pod.role), pod.gang.size) if pod.gang else 0
        return peers - leaving > needed


def is_at_its_minimum(application: Application, pod: Pod) -> bool:
    """Whether it is plain that no member of a pod's gang is an extra."""
    if application.gang is None:
        return len(application.charged) <= least_members(pod)
    return all(role.running <= role.count for role in application.gang.roles.values())


def least_members(pod: Pod) -> int:
    """The minimum that a pod declares for its gang, in members. 0 if that is not known."""
    return pod.gang.size or sum(role.count for role in pod.gang.roles) if pod.gang else 0
