"""Safety rules of the product, each with a way to break it. The simulation must catch every one."""

from collections.abc import Callable
from typing import NamedTuple
from unittest.mock import patch

from gatekeeper.controller import evictor, releaser
from gatekeeper.core.eviction.policies import borrowed
from gatekeeper.core.eviction.victims import Unit, Victims
from gatekeeper.core.landing import letting_go
from gatekeeper.core.rules import fit, of_time
from gatekeeper.core.workloads.gangs.gang import Gang
from gatekeeper.kube import suspension
from gatekeeper.kube.client import Client
from gatekeeper.kube.lease import Lease
from gatekeeper.sources.jobs.suspending import Suspending
from gatekeeper.sources.sync.mirror import Mirror


class Sabotage(NamedTuple):
    breaks: Callable
    #: The rule that must catch it, or `None` if any may, and the features of the seeds that try it.
    rule: str | None
    features: tuple[str, ...]


SABOTAGES = {}


def _sabotage(rule=None, *features):
    def register(breaks):
        SABOTAGES[breaks.__name__.replace("_", "-")] = Sabotage(
            breaks, rule, ("small", "brief", *features) if rule else ()
        )

    return register


@_sabotage("promise 1", "slow-pods")
def no_minimum():
    """A gang is released once its first member exists."""
    return patch.object(Gang, "missing", property(lambda self: 0, lambda self, count: None), create=True)


@_sabotage("promise 1", "sold-out")
def no_letting_go():
    """A gang keeps its nodes, however long it lacks the rest."""
    return patch.object(letting_go, "applies", lambda member, application: False)


@_sabotage("promise 2")
def no_max():
    """No queue is ever short."""
    return patch.object(fit, "shortages_at", lambda *arguments, **options: [])


@_sabotage("promise 3", "waitingJobs")
def no_resumption():
    """The write that resumes a Job is taken for done, and never sent."""

    async def resume(*arguments):
        return True

    return patch.object(suspension, "resume", resume)


@_sabotage("promise 4", "deadlines")
def no_suspension():
    """A Job's deadline runs while its pods wait."""
    return patch.object(Suspending, "waits_in_vain", lambda self, job, now: None)


@_sabotage("promise 4", "eviction", "crowded")
def lone_victims():
    """A Job's pod is evicted by itself, although the Job counts that."""

    def alone(self, member, application, leaving):
        return Unit(application, {member: application}) if leaving.is_extra(member, application) else None

    return patch.object(Victims, "alone", alone)


@_sabotage("promise 5")
def finalizer():
    """A release adds a finalizer."""
    request = Client.request

    def with_a_finalizer(self, method, path, body=None, **options):
        if method == "PATCH" and "/pods/" in path:
            body["metadata"]["finalizers"] = ["quota-gatekeeper.io/quota"]
        return request(self, method, path, body, **options)

    return patch.object(Client, "request", with_a_finalizer)


@_sabotage("eviction", "eviction", "crowded")
def no_guarantee():
    """A unit that is owed may be evicted."""
    return patch.multiple(borrowed, may_borrow=lambda *arguments: True, may_take=lambda *arguments: True)


@_sabotage("whole gangs", "eviction", "crowded")
def no_intent():
    """A gang's eviction begins with nothing written that would have the next leader finish it."""

    async def write_intent(self, unit):
        pass

    return patch.object(evictor.Evictor, "_write_intent", write_intent)


@_sabotage("budget", "budgets")
def no_budget():
    """Every request counts as a replacement, which passes a spent budget."""
    return patch.object(of_time, "_replaces", lambda request: True)


# These need a fault at the right moment.


@_sabotage()
def no_fence():
    """A write is sent whether or not it ends within the lease."""
    return patch.object(Lease, "permits_write", lambda self, timeout: True)


@_sabotage()
def no_uid():
    """A release may land on a new pod of the same name."""
    request = Client.request

    def without_uid(self, method, path, body=None, **options):
        if method == "PATCH" and "/pods/" in path:
            del body["metadata"]["uid"]
        return request(self, method, path, body, **options)

    return patch.object(Client, "request", without_uid)


@_sabotage()
def hasty_refund():
    """A release that was answered with a 504 gives its quota back."""
    return patch.object(releaser, "_is_refusal", lambda error: error.status not in (409, 429))


@_sabotage()
def hasty_leader():
    """A standby takes over without proof that it has caught up."""
    return patch.object(Mirror, "prove", lambda self: None)
