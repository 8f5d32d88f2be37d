"""Safety rules of the product, each with a way to break it. The simulation must catch every one."""

from unittest.mock import patch

from gatekeeper.controller import releaser
from gatekeeper.core.eviction.choose import Chooser
from gatekeeper.core.rules import fit
from gatekeeper.kube.client import Client
from gatekeeper.kube.lease import Lease
from gatekeeper.sources.sync.mirror import Mirror


def no_max():
    """No queue is ever short. Any seed shows that, whereas the others need a fault at the right moment."""
    return patch.object(fit, "shortages_at", lambda *arguments, **options: [])


def no_fence():
    """A write is sent whether or not it ends within the lease."""
    return patch.object(Lease, "permits_write", lambda self, timeout: True)


def no_uid():
    """A release may land on a new pod of the same name."""
    request = Client.request

    def without_uid(self, method, path, body=None, **options):
        if method == "PATCH" and "/pods/" in path:
            del body["metadata"]["uid"]
        return request(self, method, path, body, **options)

    return patch.object(Client, "request", without_uid)


def hasty_refund():
    """A release that was answered with a 504 gives its quota back."""
    return patch.object(releaser, "_is_refusal", lambda error: error.status not in (409, 429))


def hasty_leader():
    """A standby takes over without proof that it has caught up."""
    return patch.object(Mirror, "prove", lambda self: None)


def no_guarantee():
    """A victim's queue may fall below its guarantee."""
    guards = Chooser._guards
    return patch.object(Chooser, "_guards", lambda self, leaf: None if guards(self, leaf) is None else [])


SABOTAGES = {
    each.__name__.replace("_", "-"): each
    for each in (no_max, no_fence, no_uid, hasty_refund, hasty_leader, no_guarantee)
}
