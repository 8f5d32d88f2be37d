"""What an unplaced gang is told, in its events and by the commands alike."""

from gatekeeper.core.landing.landings import Unplaced
from gatekeeper.core.model.records import Supply


def of(gang: Unplaced, supply: Supply, waited: str) -> str:
    """`waited` says for how long the gang has lacked nodes, such as `for 5m`."""
    if gang.timeout is not None:
        fate = (
            f"If no member gains a node for {gang.timeout:g} s, its Job is suspended and tries again. That takes "
            "only a minute if the autoscaler has refused a member, and another flavor or zone has room."
        )
    elif gang.has_landed:
        fate = "It has run, so it keeps its nodes while it waits."
    else:
        fate = "It cannot be suspended, so it keeps its nodes while it waits. eviction.whenUnstartedFor would end that."
    count = (
        f"{gang.placed} of the gang's {gang.needed} pods have nodes. Pod {gang.lacking[0].name} has had none {waited}."
    )
    return " ".join(filter(None, (count, supply.scheduler, supply.autoscaler, fate)))
