"""A queue as the controller last reported it, for someone who may not read the pods."""

import msgspec

from gatekeeper.cli import tree
from gatekeeper.core.model import quantity
from gatekeeper.core.model.records import short_name
from gatekeeper.core.model.resources import Resources
from gatekeeper.core.quota.tree import Queue
from gatekeeper.kube import wire
from gatekeeper.sources.pipeline.quota_queues import QuotaQueues
from gatekeeper.sources.pipeline.source import Source
from gatekeeper.sources.pods.disruption import NOT_PERMITTED
from gatekeeper.sources.queues.figures import FlavorFigures


class _Condition(wire.Condition):
    message: str = ""


class _Figures(wire.Wire):
    max: wire.Quantities = {}
    guaranteed: wire.Quantities = {}
    used: wire.Quantities = {}
    reserved: wire.Quantities = {}


class _Flavor(_Figures):
    name: str = ""


class Status(_Figures):
    """The fields of a QuotaQueue's status that the CLI shows."""

    flavors: list[_Flavor] = []
    admitted_pods: int = 0
    waiting_pods: int = 0
    waiting_jobs: int = 0
    conditions: list[_Condition] = []


def of(source: Source, queue: str) -> Status | None:
    """A queue's stored status. `None` for YuniKorn's queues, and for a parent without an object."""
    stored = source.queues.stored.get(short_name(queue)) if isinstance(source, QuotaQueues) else None
    return msgspec.convert(stored.status, Status) if stored and stored.status else None


def lacks_right_to_evict(source: Source) -> bool:
    found = filter(None, (of(source, queue) for queue in source.evicting))
    return any(condition.reason == NOT_PERMITTED for status in found for condition in status.conditions)


def row_of(source: Source, queue: Queue) -> tree.Row:
    """A queue's row, filled from its status. `source` knows the queues, but no pods and no autoscaler's ceilings."""
    row = tree.row_of(source.engine.ledger, queue)
    if (status := of(source, queue.name)) is None:
        return row._replace(admitted=None, waiting=None)
    used = _amounts(status.used)
    shown = row.figures._replace(
        max=_amounts(status.max),
        guaranteed=_amounts(status.guaranteed),
        used=used,
        reserved={**dict.fromkeys(used, 0), **_amounts(status.reserved)},
    )
    conditions = {(each.type, each.status): each for each in status.conditions}
    invalid, warning = conditions.get(("Ready", "False")), conditions.get(("Warning", "True"))
    problem, at_fault = (invalid.message, invalid.reason == "Invalid") if invalid else (None, False)
    warnings = [warning.message] if warning else []
    flavors = {
        each.name: FlavorFigures(*map(_amounts, (each.max, each.guaranteed, each.used, each.reserved)))
        for each in status.flavors
    }
    return tree.Row(
        queue,
        shown,
        status.admitted_pods,
        status.waiting_pods,
        problem,
        at_fault,
        warnings,
        flavors,
        status.waiting_jobs,
    )


def _amounts(quantities: wire.Quantities) -> Resources:
    return {resource: quantity.stored(text) for resource, text in quantities.items()}
