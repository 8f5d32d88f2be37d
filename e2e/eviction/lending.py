"""A queue that lends its guarantee, and what its borrowers are told."""

from e2e.harness.pods import is_live
from gatekeeper import names
from gatekeeper.sandbox.waiting import until

RULES = {"whenBorrowing": True, "whenOutranked": True, "minRuntime": "0s"}


async def lend(team, cpus, guaranteed, right=True, **spec):
    """Returns a queue with a guarantee, and a sibling that may borrow it."""
    if right:
        await team.may_evict()
    await team.queue("org", max={"cpu": cpus}, eviction=RULES, **spec)
    # It stays open to the namespace if the borrower becomes the default queue.
    owner = await team.queue("org.owner", guaranteed={"cpu": guaranteed}, namespaces=[team.namespace])
    return owner, await team.queue("org.borrower")


async def run(team, queue, *pods):
    """One after another, so that the last is the newest."""
    for name in pods:
        await team.pod(name, queue=queue, cpu=1, labels={"app": name})
        await team.expect(running={name}, selector=f"app={name}", settle=0)


async def terminating(team):
    return {name for name, pod in (await team.pods()).items() if not is_live(pod)}


async def told(team, kind, name, reason):
    fields = f"involvedObject.kind={kind},involvedObject.name={name},reason={reason}"
    (event,) = await until(lambda: team.cluster.list("Event", team.namespace, fields=fields), f"{reason} on {name}")
    return event["message"]


async def until_message(team, pod, part):
    async def found():
        assert part in (messages := " ".join(event["message"] for event in await team.events(pod))), messages
        return True

    await until(found, f"an event on {pod}")


def gang(size):
    return {"annotations": {names.APPLICATION: "train", names.GANG_SIZE: str(size)}}
