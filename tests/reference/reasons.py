"""Wait reasons, from their enumeration. Any other event has `#: Event NAME: ...` above the line that names it."""

from gatekeeper.controller import events
from gatekeeper.core.model.records import Reason
from gatekeeper.sources.sync import supply
from tests.reference.markdown import code, table
from tests.reference.source import comments, marked, sections


def blocks():
    yield "# Reasons and events"
    yield Reason.__doc__
    yield table(("Reason", "The pod waits because", "Way out"), _reasons())
    yield sections(events)
    yield "## Other events"
    yield table(("Reason", "Meaning"), sorted(_events()))
    yield sections(supply)


def _reasons():
    described = comments(Reason)
    for reason in Reason:
        cause, way_out = described[reason.name].split(" Way out: ")
        yield code(reason), cause, way_out[0].upper() + way_out[1:]


def _events():
    for match, module, line in marked(r"Event (\w+): (.*)"):
        assert f'"{match[1]}"' in line, f"{module} describes the event {match[1]} above a line that does not name it"
        yield code(match[1]), match[2]
