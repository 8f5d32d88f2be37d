"""What `why` says of a workload whose pods the API server refuses to create."""

import msgspec

from gatekeeper.cli import makers, trial, workloads
from gatekeeper.cli.reader import Reader
from gatekeeper.kube import events, wire


class FailedCreate(msgspec.Struct, rename="camel"):
    """The ReplicaSet, StatefulSet or Job that cannot create a workload's pods."""

    kind: str
    name: str
    missing_pods: int
    #: The message of its latest FailedCreate event.
    event: str
    remedy: str

    def in_words(self) -> str:
        return f'{self.kind} {self.name} cannot create its pods. Its FailedCreate event says: "{self.event}"'


async def of(reader: Reader, workload: events.Subject, pods: list[wire.Pod]) -> FailedCreate | None:
    """The latest refusal that still keeps a workload from a pod. `pods` are the workload's live pods."""
    refusals: dict[str, events.Event] = {}
    with reader.if_allowed():
        refusals = await events.failed_creates(reader.client, workload.namespace)
    if not refusals:
        return None
    # A kind that the user may not list is unlikely to be this workload's, so that right is not reported.
    quiet = Reader(reader.client)
    refused = [it for it in await makers.short_of_pods(quiet, workload.namespace) if it.metadata.uid in refusals]
    own = {workload.uid} | await workloads.descendants(quiet, workload, [it.metadata for it in refused])
    for maker in sorted(refused, key=lambda it: -refusals[it.metadata.uid].seconds):
        event = refusals[maker.metadata.uid]
        if maker.metadata.uid in own and (maker.reports_failure or event.seconds > _last_made(maker, pods)):
            return FailedCreate(maker.kind, maker.metadata.name, maker.missing, event.message, _remedy(maker, event))
    return None


def _last_made(maker: makers.Maker, pods: list[wire.Pod]) -> float:
    """When the maker last created one of these pods. An event outlasts its cause by an hour.

    Both times are whole seconds. A tie goes to the pod, since a refusal that lasts is repeated within seconds.
    """
    made = (it.metadata for it in pods if it.metadata.controller and it.metadata.controller.uid == maker.metadata.uid)
    return max((it.creation_timestamp.timestamp() for it in made if it.creation_timestamp), default=0)


def _remedy(maker: makers.Maker, event: events.Event) -> str:
    if not trial.is_outage(event.message):
        return f"Correct that, and the {maker.kind} tries again by itself."
    return (
        "The webhook that gates new pods did not answer, and gatekeeper doctor says why. If the pods cannot wait for "
        f"the repair, an administrator can let them in: gatekeeper bypass -n {maker.metadata.namespace} --yes"
    )
