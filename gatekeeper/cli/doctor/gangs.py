"""Whether released gangs have their nodes."""

import time

from gatekeeper.cli import placement
from gatekeeper.cli.doctor.facts import Facts
from gatekeeper.cli.doctor.report import Findings, ok, warning
from gatekeeper.cli.reader import Reader
from gatekeeper.controller.survey import UNPLACED_AFTER
from gatekeeper.core.model.records import short_name
from gatekeeper.sources.gangs import identity

_MOST = 10


async def unplaced(facts: Facts) -> Findings:
    gangs = sorted((await facts.everything).engine.view.unplaced(), key=lambda gang: gang.since)
    for it, gang in await placement.describe(Reader(facts.client), gangs[:_MOST]):
        if gang.refused or time.time() >= it.since + UNPLACED_AFTER:
            name = identity.application_name(it.lacking[0])
            yield warning(f"The gang {name} in queue {short_name(it.queue)} lacks nodes.", gang.message)
    if more := len(gangs[_MOST:]):
        yield warning(f"{more} more gangs lack nodes.", "gatekeeper pods -A lists them.")
    yield ok("No released gang has lacked nodes for long.")
