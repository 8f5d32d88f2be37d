"""Reads and checks one QuotaQueue object.

The CRD refuses most mistakes at apply time, but `simulate` has no API server, and a schema cannot say everything.
"""

import re
from dataclasses import dataclass, field, replace
from enum import StrEnum
from fractions import Fraction
from typing import Annotated, Any

import msgspec

from gatekeeper import names
from gatekeeper.core.model.calendar import Period
from gatekeeper.core.model.quantity import quote
from gatekeeper.core.model.records import ROOT, EvictionRules, Mode, QueueSpec, WaitingJobs
from gatekeeper.sources import forms
from gatekeeper.sources.forms import in_field
from gatekeeper.sources.queues import amounts, windows
from gatekeeper.sources.queues.amounts import FewQuantities, Quantities, only
from gatekeeper.sources.queues.windows import MOST_WINDOWS, Entry, Window

API_VERSION = f"{names.GROUP}/v1alpha1"
PATH = f"/apis/{API_VERSION}/quotaqueues"

MOST_WEIGHT = 1_000_000
SHORTEST_HALF_LIFE, LONGEST_HALF_LIFE = 1, 8760 * 3600

_NAMESPACE_PATTERN = re.compile(r"[-a-z0-9*]{1,63}")


class Gangs(StrEnum):
    """Which pods are in a gang although no annotation says so."""

    DECLARED = "Declared"
    AUTO = "Auto"
    ALL = "All"


class CapacityFrom(msgspec.Struct, rename="camel", frozen=True, forbid_unknown_fields=True):
    node_pools: tuple[str, ...] = ()
    capacity_quota: str = ""


class _Eviction(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    when_borrowing: bool | None = None
    when_outranked: bool | None = None
    when_unstarted_for: str | None = None
    when_running_for: str | None = None
    min_runtime: str | None = None


class _Entry(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    """One entry of `spec.flavors`."""

    name: str
    max: FewQuantities | None = None
    guaranteed: FewQuantities | None = None
    unlent: FewQuantities | None = None
    budget: FewQuantities | None = None
    capacity_from: CapacityFrom | None = None


class _Spec(msgspec.Struct, rename="camel"):
    max: Quantities | None = None
    guaranteed: Quantities | None = None
    unlent: Quantities | None = None
    capacity_from: CapacityFrom | None = None
    flavors: Annotated[list[_Entry], msgspec.Meta(max_length=forms.MOST_FLAVORS)] | None = None
    flavor_choice: str | None = None
    max_applications: Annotated[int, msgspec.Meta(ge=0)] | None = None
    namespaces: Annotated[tuple[str, ...], msgspec.Meta(max_length=1000)] | None = None
    mode: str | None = None
    backfill_for: str | None = None
    gang_timeout: str | None = None
    gang_topology: str | None = None
    gangs: str | None = None
    waiting_jobs: str | None = None
    prefer_nodes_fitting_limits: bool | None = None
    user_max: Quantities | None = None
    weight: Annotated[int, msgspec.Meta(ge=1, le=MOST_WEIGHT)] | None = None
    usage_half_life: str | None = None
    eviction: _Eviction | None = None
    surge: Quantities | None = None
    budget: Quantities | None = None
    budget_period: str | None = None
    time_zone: str | None = None
    windows: Annotated[list[Entry], msgspec.Meta(max_length=MOST_WINDOWS)] | None = None


FIELDS = _Spec.__struct_encode_fields__


@dataclass(frozen=True, slots=True)
class Declared:
    """A queue as its object declares it, before percentages, ceilings and flavors are resolved."""

    #: The settings so far. Their `max` and `guaranteed` hold only the plain amounts.
    settings: QueueSpec
    #: The percentages in `max` and `guaranteed`, whose bases are not known yet.
    max: dict[str, Fraction] = field(default_factory=dict)
    guaranteed: dict[str, Fraction] = field(default_factory=dict)
    capacity_from: CapacityFrom | None = None
    #: `None` inherits the nearest ancestor's setting.
    gangs: Gangs | None = None
    #: The flavors that the queue lists, best first, each with its own `capacityFrom`.
    flavors: dict[str, CapacityFrom | None] = field(default_factory=dict)
    #: `user_max` and `surge` hold both plain amounts and percentages.
    user_max: dict[str, int | Fraction] = field(default_factory=dict)
    surge: dict[str, int | Fraction] = field(default_factory=dict)
    windows: tuple[Window, ...] = ()
    #: The object's spec and UID. A queue that stands in for a deleted one has neither.
    written: dict[str, Any] = field(default_factory=dict)
    uid: str = ""


def path_of(object_name: str) -> str:
    return ROOT if object_name == ROOT else f"{ROOT}.{object_name}"


def declare(object_name: str, spec: Any) -> Declared:
    """Parse a QuotaQueue's spec. Never raises: what is wrong goes in `settings.problem`, and names the field."""
    name = path_of(object_name)
    try:
        with in_field("metadata.name"):
            if forms.queue_path(object_name) != name:
                raise ValueError(f"write {quote(object_name)} in lower case and without 'root.'")
        return _declare(name, spec or {})
    except ValueError as error:
        return Declared(_invalid(name, spec if isinstance(spec, dict) else {}, str(error)))


def _invalid(name: str, fields: dict[str, Any], problem: str) -> QueueSpec:
    """The settings of an invalid queue.

    The queue keeps its mode, since `Observe` holds nothing back for a mistake, and as many namespaces as can be read.
    """
    settings = QueueSpec(name, problem=problem)
    if (patterns := fields.get("namespaces")) is not None:
        readable = map(str, patterns[:1000] if isinstance(patterns, list) else [patterns])
        settings = replace(settings, namespaces=tuple(filter(_NAMESPACE_PATTERN.fullmatch, readable)))
    if (mode := fields.get("mode")) is not None:
        settings = replace(settings, mode=Mode(mode) if mode in list(Mode) else Mode.ENFORCE)
    return settings


def _declare(name: str, fields: Any) -> Declared:
    try:
        spec = msgspec.convert(fields, _Spec)
    except msgspec.ValidationError as error:
        raise ValueError(forms.located(error, "spec")) from None
    _check_capacity("spec", spec.capacity_from)
    with in_field("spec.flavorChoice"):
        if spec.flavor_choice is not None and spec.flavor_choice not in ("First", "Any"):
            raise ValueError(f"{quote(spec.flavor_choice)} is not First or Any")
    with in_field("spec.namespaces"):
        for pattern in spec.namespaces or ():
            if not _NAMESPACE_PATTERN.fullmatch(pattern):
                raise ValueError(f"{quote(pattern)} is not a namespace or a pattern such as ml-*")
    with in_field("spec.mode"):
        if spec.mode is not None and spec.mode not in list(Mode):
            raise ValueError(f"{quote(spec.mode)} is not Enforce, Observe or Hold")
    with in_field("spec.gangs"):
        if spec.gangs is not None and spec.gangs not in list(Gangs):
            raise ValueError(f"{quote(spec.gangs)} is not Auto, All or Declared")
    with in_field("spec.waitingJobs"):
        if spec.waiting_jobs is not None and spec.waiting_jobs not in list(WaitingJobs):
            raise ValueError(f"{quote(spec.waiting_jobs)} is not Auto, Suspend or Gate")
    with in_field("spec.gangTopology"):
        topology = spec.gang_topology and forms.label_key(spec.gang_topology)
    settings = QueueSpec(
        name,
        gang_topology=topology,
        waiting_jobs=WaitingJobs(spec.waiting_jobs) if spec.waiting_jobs else None,
        max_applications=spec.max_applications,
        namespaces=spec.namespaces,
        mode=Mode(spec.mode) if spec.mode else None,
        prefer_fitting_nodes=spec.prefer_nodes_fitting_limits,
        any_flavor=None if spec.flavor_choice is None else spec.flavor_choice == "Any",
        weight=spec.weight or 1,
        usage_half_life=_half_life(spec.usage_half_life),
        eviction=_eviction(spec.eviction or _Eviction()),
    )
    with in_field("spec.backfillFor"):
        if spec.backfill_for is not None:
            settings = replace(settings, backfill_for=forms.duration(spec.backfill_for))
    with in_field("spec.gangTimeout"):
        if spec.gang_timeout is not None:
            settings = replace(settings, gang_timeout=forms.duration(spec.gang_timeout))
            if not settings.gang_timeout:
                raise ValueError("it must be above 0, such as 15m")
    most, guaranteed = amounts.read("max", spec.max), amounts.read("guaranteed", spec.guaranteed)
    flavors, budget = _flavors(spec.flavors), amounts.plain("budget", spec.budget)
    unlent = amounts.plain("unlent", spec.unlent)
    for entry in spec.flavors or ():
        unlent |= amounts.plain(f"flavors[{entry.name}].unlent", entry.unlent, entry.name)
        most |= amounts.read(f"flavors[{entry.name}].max", entry.max, entry.name)
        guaranteed |= amounts.read(f"flavors[{entry.name}].guaranteed", entry.guaranteed, entry.name)
        budget |= amounts.plain(f"flavors[{entry.name}].budget", entry.budget, entry.name)
    with in_field("spec.budgetPeriod"):
        if spec.budget_period is not None and spec.budget_period not in list(Period):
            raise ValueError(f"{quote(spec.budget_period)} is not Month, Week or Day")
    with in_field("spec.timeZone"):
        zone = None if spec.time_zone is None else windows.zone(spec.time_zone)
    settings = replace(
        settings,
        max=only(int, most),
        guaranteed=only(int, guaranteed),
        unlent=unlent,
        budget=budget,
        budget_period=Period(spec.budget_period) if spec.budget_period else None,
        time_zone=zone,
    )
    return Declared(
        settings,
        max=only(Fraction, most),
        guaranteed=only(Fraction, guaranteed),
        capacity_from=spec.capacity_from,
        gangs=Gangs(spec.gangs) if spec.gangs else None,
        flavors=flavors,
        user_max=amounts.read("userMax", spec.user_max),
        surge=amounts.read("surge", spec.surge),
        windows=tuple(windows.read(index, it, tuple(flavors)) for index, it in enumerate(spec.windows or ())),
        written=fields,
    )


def _half_life(text: str | None) -> float | None:
    with in_field("spec.usageHalfLife"):
        seconds = None if text is None else forms.duration(text)
        if seconds and not SHORTEST_HALF_LIFE <= seconds <= LONGEST_HALF_LIFE:
            raise ValueError("it must be from 1s to 8760h, or 0s for none")
    return seconds


def _eviction(written: _Eviction) -> EvictionRules:
    with in_field("spec.eviction.whenUnstartedFor"):
        unstarted = None if written.when_unstarted_for is None else forms.duration(written.when_unstarted_for or "0s")
    with in_field("spec.eviction.minRuntime"):
        runtime = None if written.min_runtime is None else forms.duration(written.min_runtime)
    with in_field("spec.eviction.whenRunningFor"):
        limit = None if written.when_running_for is None else forms.duration(written.when_running_for or "0s")
    return EvictionRules(written.when_borrowing, written.when_outranked, unstarted, runtime, limit)


def _flavors(entries: list[_Entry] | None) -> dict[str, CapacityFrom | None]:
    if entries == []:
        raise ValueError("spec.flavors: list at least one, such as [{name: l4}], or leave the field out")
    flavors = {}
    for entry in entries or ():
        with in_field("spec.flavors"):
            if forms.flavor_name(entry.name) in flavors:
                raise ValueError(f"it lists {entry.name} twice")
        _check_capacity(f"spec.flavors[{entry.name}]", entry.capacity_from)
        flavors[entry.name] = entry.capacity_from
    return flavors


def _check_capacity(path: str, source: CapacityFrom | None) -> None:
    if source and bool(source.node_pools) == bool(source.capacity_quota):
        raise ValueError(f"{path}.capacityFrom: set exactly one of nodePools and capacityQuota")
