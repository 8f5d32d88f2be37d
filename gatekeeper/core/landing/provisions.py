"""`provisioning`: an admitted gang waits while one ProvisioningRequest asks for all of its nodes in a flavor."""

from collections.abc import Iterable

from gatekeeper.core.landing import places, zones
from gatekeeper.core.model.records import Name, Outcome, Provision, Provisioned, Shape
from gatekeeper.core.model.resources import add
from gatekeeper.core.model.selectors import Term
from gatekeeper.core.roster.back_offs import digest
from gatekeeper.core.roster.roster import Roster
from gatekeeper.core.workloads.application import Application
from gatekeeper.core.workloads.gangs.gang import Gang
from gatekeeper.core.workloads.gangs.landing import digest_of, hardness

#: Limit (automatic gangs): Shapes of pod in a ProvisioningRequest. A gang with more is released without one.
MOST_SHAPES = 32
#: The wait for nodes once the autoscaler has said that it has none, if another flavor or zone has room.
AFTER_A_REFUSAL = 60.0


class Provisions:
    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        #: Whether the cluster takes ProvisioningRequests from us.
        self.permitted = False
        #: By name: the requests that exist, and the applications that wait for one or consume it.
        self.states: dict[Name, Provisioned] = {}
        self.of: dict[Name, Application] = {}

    def ask(self, application: Application, gang: Gang, now: float) -> None:
        """Have a gang that is about to be admitted wait for a request, if one of its flavors calls for that."""
        landing, pod = gang.landing, gang.waiting[0].pod
        wanted = [it for it in landing.shapes if it.flavor and it.flavor.provisioning]
        if not (wanted and self.permitted) or application.charged or landing.booking:
            return
        flavor = max(wanted, key=lambda shape: hardness(shape.size)).flavor
        assert flavor is not None
        if len(shapes := tuple(it for it in wanted if it.flavor is flavor)) > MOST_SHAPES:
            return
        backoff = self._roster.back_offs.of(application, pod.revision, now)
        nodes: Term = (
            zones.for_the_first(self._roster, application, gang, pod, flavor.name, now) if gang.topology else ()
        )
        sizes = sorted((it.pods, sorted(it.size.items())) for it in shapes)
        name = digest(repr((application.name or pod.uid, flavor.name, sizes, int(backoff.began) if backoff else 0)))
        landing.provision, landing.asked_at = Provision(f"gang-{name}", flavor, shapes, pod, nodes), now
        self.of[pod.namespace, landing.provision.name] = application

    def follow(self, application: Application, gang: Gang, now: float) -> float | None:
        """Act on the state of the request that a gang waits for. Returns when to look again, if it still waits."""
        landing, provision = gang.landing, gang.landing.provision
        assert provision is not None
        state = self.states.get((provision.pod.namespace, provision.name)) or Provisioned(
            Outcome.PENDING, landing.asked_at
        )
        landing.answer, flavor = state.message, provision.flavor.name
        if state.outcome is Outcome.PROVISIONED:
            landing.provision, landing.booking, landing.booked_flavor = None, provision.name, flavor
            return None
        # Members that were released by hand get their nodes as any pod does, so the request would buy those twice.
        if not self.permitted or (application.charged and not gang.waiting):
            landing.provision = None
            return None
        ends = state.created + gang.timeout
        if state.outcome is Outcome.SHORT and now < (soon := state.created + AFTER_A_REFUSAL):
            return min(soon, ends)
        if state.outcome is Outcome.PENDING and now < ends:
            return ends
        if state.outcome is Outcome.SHORT and now < ends and not self._has_another(application, gang, provision, now):
            return min(now + AFTER_A_REFUSAL / 4, ends)
        hardest = max(provision.shapes, key=lambda shape: hardness(shape.size))
        fate = "failed" if state.outcome is Outcome.FAILED else "was not met in time"
        cause = f"The gang's ProvisioningRequest in flavor {flavor} {fate}{state.message and f': {state.message}'}"
        shape = digest_of(hardest.sample.demand if hardest.sample else hardest.size, hardest.constraints)
        places.fail(self._roster, application, provision.pod, flavor, shape, f"{cause.rstrip('.')}.", now)
        self._roster.give_back(application, now)
        return None

    def _has_another(self, application: Application, gang: Gang, provision: Provision, now: float) -> bool:
        flavor, size = provision.flavor.name, _total(provision.shapes)
        members = (role.waiting[0] for role in gang.roles.values() if role.waiting)
        member = max(members, key=lambda it: hardness(it.demand), default=None)
        return member is not None and any(places.other_flavors(self._roster, application, member, flavor, size, now))

    def forget(self, application: Application) -> None:
        """Drop the requests of an application that has no gang any more. A standby never calls `wanted`."""
        for name in [name for name, each in self.of.items() if each is application]:
            del self.of[name]

    def wanted(self) -> dict[Name, Provision | None]:
        """By name, the requests that must exist: those that gangs wait for, and with `None` those that they consume."""
        found: dict[Name, Provision | None] = {}
        for name, application in list(self.of.items()):
            landing = application.gang.landing if application.gang else None
            if landing and landing.provision and landing.provision.name == name[1]:
                found[name] = landing.provision
            elif landing and landing.booking == name[1]:
                found[name] = None
            else:
                del self.of[name]
        return found


def _total(shapes: Iterable[Shape]) -> dict[str, int]:
    total: dict[str, int] = {}
    for shape in shapes:
        add(total, shape.size, shape.pods)
    return total
