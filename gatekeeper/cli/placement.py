"""What `why`, `pods` and `doctor` say of a gang whose released members lack nodes."""

import time
from collections.abc import Iterable

import msgspec

from gatekeeper.cli.cluster import Controller
from gatekeeper.cli.reader import Reader
from gatekeeper.cli.terminal import age
from gatekeeper.core.engine import Engine
from gatekeeper.core.landing import words
from gatekeeper.core.landing.landings import Unplaced
from gatekeeper.kube import wire
from gatekeeper.sources.pods.pods import timestamp
from gatekeeper.sources.sync.supply import Sayings


class Gang(msgspec.Struct, rename="camel"):
    """A released gang that lacks nodes."""

    #: How many members have nodes, and how many must.
    placed: int
    needed: int
    #: Since when a member has had no node.
    since: str
    #: The last words of the scheduler and of the autoscaler, if they have any.
    scheduler: str | None
    autoscaler: str | None
    #: Whether the autoscaler has said that it cannot supply a member.
    refused: bool
    #: Whether the gang's Job is suspended if no more nodes come.
    lets_go: bool
    message: str


async def describe(reader: Reader, gangs: Iterable[Unplaced]) -> list[tuple[Unplaced, Gang]]:
    found, sayings = [], dict[str, Sayings]()
    for it in gangs:
        if (namespace := it.lacking[0].namespace) not in sayings:
            sayings[namespace] = Sayings(reader.client, namespace, {})
            with reader.if_allowed():
                await sayings[namespace].load()
        supply = await sayings[namespace].supply(it, time.time())
        message = words.of(it, supply, f"for {age(max(int(time.time() - it.since), 0))}")
        said = supply.scheduler or None, supply.autoscaler or None, supply.refused
        found.append((it, Gang(it.placed, it.needed, timestamp(it.since), *said, it.timeout is not None, message)))
    return found


async def by_application(reader: Reader, engine: Engine) -> dict[tuple[str, str], Gang]:
    """By queue and application."""
    return {(it.queue, it.lacking[0].application): gang for it, gang in await describe(reader, engine.view.unplaced())}


async def of_pods(reader: Reader, pods: list[wire.Pod], controller: Controller) -> Gang | None:
    """The first unplaced gang that one of these pods, all of one namespace, is in."""
    await (quiet := Reader(reader.client)).one_namespace(source := controller.source(), pods[0].metadata.namespace)
    source.engine.decide(time.time(), release=False)
    homes = {(it.queue, it.application) for pod in pods if (it := source.engine.view.pod(pod.metadata.uid))}
    theirs = [it for it in source.engine.view.unplaced() if (it.queue, it.lacking[0].application) in homes]
    return next((gang for _, gang in await describe(quiet, theirs[:1])), None)
