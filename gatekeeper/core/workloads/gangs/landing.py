"""A gang's way from its admission until all of its minimum has nodes. `core/landing` keeps this state up to date."""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from gatekeeper.core.model.records import Constraints, Provision, Shape, Supply
from gatekeeper.core.model.resources import Resources, Size


@dataclass(slots=True, eq=False)
class Landing:
    #: The pods that were admitted. Known only to the engine that admitted the gang, and only if they are needed.
    shapes: tuple[Shape, ...] = ()
    #: The ProvisioningRequest that the gang waits for, since when, and the autoscaler's words on it.
    provision: Provision | None = None
    asked_at: float = 0.0
    answer: str = ""
    #: The name of the provisioned request that members consume, and the flavor whose members do.
    booking: str = ""
    booked_flavor: str = ""
    #: The value of the topology label that all members are held to. `None` until the first member has a node, and
    #: empty if that node has no such label.
    zone: str | None = None
    #: The room on nodes that was counted on when the first member was sent to a zone.
    promised: Mapping[str, Resources] = field(default_factory=dict)
    #: While there is no zone: the numbers of waiting and of released members. A change has the members asked again.
    first: tuple[int, int] | None = None
    #: Whether members waited for the request or the zone at the last review.
    awaited: bool = False

    #: Whether the whole minimum has had nodes at once. Such a gang never lets go.
    has_landed: bool = False
    #: The roles whose minimum has had nodes while the gang lacked none.
    whole_roles: Collection[str] = ()
    #: Whether members had nodes before this engine knew the gang. `None` until a member is seen released.
    is_adopted: bool | None = None
    #: The most members that have been released, and have had nodes, at once. Progress is a new record, or a success.
    most_released: int = 0
    most_bound: int = 0
    progress_at: float = 0.0
    #: When an autoscaler was last seen to start a node for the gang.
    starting_at: float = 0.0
    supply: Supply = field(default_factory=Supply)


@lru_cache(1024)
def digest_of(size: Size, constraints: Constraints | None) -> str:
    """Names pods that one kind of node would serve. A pod with GPUs is known by those, whatever its sidecars add."""
    devices = {key: amount for key, amount in size.items() if "/" in key}
    text = repr((sorted((devices or size).items()), constraints.selector if constraints else ()))
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=8).hexdigest()


def hardness(size: Resources) -> tuple[int, int, int]:
    """Orders pods by how hard a node is to find for them."""
    return sum(amount for key, amount in size.items() if "/" in key), size.get("cpu", 0), size.get("memory", 0)
