"""The form of a row. `table.yaml` explains each field."""

import re
from typing import Annotated, Any, Literal, cast

import msgspec

from gatekeeper.core.model import quantity
from gatekeeper.sources import forms
from gatekeeper.sources.gangs.expressions import Expression
from gatekeeper.sources.gangs.values import NAME

#: Limit (automatic gangs): Rows in `gangKinds`.
MOST_ROWS = 64
#: The role of a pod whose row names none for it.
ANY_ROLE = "pod"

_FEW = msgspec.Meta(max_length=16)
_SOME = msgspec.Meta(min_length=1, max_length=16)
_Name = Annotated[str, msgspec.Meta(pattern=rf"^{NAME.pattern}\Z")]
_Labels = Annotated[dict[str, str], _SOME]


class Amount(Expression):
    """A quantity such as `500m`, or an expression."""

    def __init__(self, text: str) -> None:
        super().__init__(repr(text) if re.fullmatch(r"[0-9.]+[A-Za-z]+", text) and quantity.parse(text) else text)


class _Strict(msgspec.Struct, rename="camel", kw_only=True, forbid_unknown_fields=True):
    pass


class Place(_Strict):
    """Where on a pod a name is written."""

    label: str = ""
    annotation: str = ""
    owner: bool = False
    value: _Name | None = None
    scheduling_group: bool = False
    scheduler: str = ""
    if_several: bool = False
    values: Annotated[dict[str, _Name], _SOME] | None = None
    ignore: Annotated[str, msgspec.Meta(max_length=forms.LONGEST_NAME)] = ""

    def __post_init__(self) -> None:
        if (
            sum(map(bool, (self.label, self.annotation, self.owner, self.value, self.scheduling_group, self.scheduler)))
            != 1
        ):
            raise ValueError("give one of label, annotation, owner, value, schedulingGroup and scheduler")
        if key := self.label or self.annotation:
            forms.label_key(key)


Places = Place | Annotated[tuple[Place, ...], _SOME]


class Pods(_Strict):
    name: Places
    labels: _Labels | None = None
    uid: Places | None = None
    part: Places | None = None
    role: Places | None = None
    slice: Places | None = None
    slice_index: Places | None = None
    outsiders: Annotated[tuple[_Labels, ...], _FEW] = ()

    def __post_init__(self) -> None:
        for labels in (self.labels or {}, *self.outsiders):
            for key, value in labels.items():
                forms.label_key(key)
                forms.label_value(value)


class Container(_Strict):
    when: Expression | None = None
    init: bool = False
    resources: Expression | None = None
    requests: Annotated[dict[str, Amount], _FEW] | None = None
    limits: Annotated[dict[str, Amount], _FEW] | None = None

    def __post_init__(self) -> None:
        for name in (self.requests or {}) | (self.limits or {}):
            if name not in forms.OVERCOMMITTED and not forms.is_extended(name):
                raise ValueError(f"no pod can request {quantity.quote(name)}")


class RoleRule(_Strict):
    count: Expression
    name: _Name | None = None
    each: Expression | None = None
    name_from: Expression | None = None
    when: Expression | None = None
    minimum: Expression | None = None
    slice: Expression | None = None
    template: Expression | None = None
    labels: Expression | None = None
    containers: Annotated[tuple[Container, ...], _FEW] = ()
    depends_on: Expression | None = None
    later: Expression | None = None

    def __post_init__(self) -> None:
        if self.name and self.name_from:
            raise ValueError("give name or nameFrom, not both")
        if self.each and not self.name_from:
            raise ValueError("a role with each needs nameFrom, such as item.name or key")
        if _needs_each(self.each or self):
            raise ValueError("item and key exist only in the other fields of a role that has each")


class Suspend(_Strict):
    field: Annotated[str, msgspec.Meta(pattern=r"^spec(\.[A-Za-z][A-Za-z0-9]{0,62}){1,2}\Z")]
    deadline: Expression | None = None
    unless: Expression | None = None
    spares: _Labels | None = None


class RunsAs(_Strict):
    kind: str
    spec: Expression | None = None


class Serving(_Strict):
    owner: str = ""
    revision: str = ""
    has: str = ""

    def __post_init__(self) -> None:
        if bool(self.revision) == bool(self.has):
            raise ValueError("give one of revision and has")
        if self.has and not self.owner:
            raise ValueError("has needs owner, whose name then gives the revision")
        forms.label_key(self.revision or self.has)


class _Head(_Strict):
    group: Annotated[str, msgspec.Meta(pattern=r"^[a-z0-9][-a-z0-9.]{0,252}\Z")]
    kind: Annotated[str, msgspec.Meta(pattern=r"^[A-Z][A-Za-z0-9]{0,62}\Z")]
    plural: Annotated[str, msgspec.Meta(pattern=r"^[a-z][-a-z0-9]{0,62}\Z")]
    belongs: str = ""
    suspend: Suspend | None = None
    serving: Serving | None = None


class Service(_Head, kw_only=True):
    """A kind that replaces its pods revision by revision, and gives no minimum."""

    serving: Serving

    def __post_init__(self) -> None:
        if self.suspend:
            raise ValueError("suspend: only a kind with roles can be suspended")


class Wrapper(_Head, kw_only=True):
    """A kind that runs its pods through an object of another kind."""

    runs_as: RunsAs


class Row(_Head, kw_only=True):
    pods: Pods
    roles: Annotated[tuple[RoleRule, ...], _SOME]
    gang: bool = True
    copies: frozenset[Literal["labels", "annotations"]] = frozenset()
    at_most: Expression | None = None
    floor: Expression | None = None
    parts: Expression | None = None
    suspended: Expression | None = None

    def __post_init__(self) -> None:
        for field in msgspec.structs.fields(self):
            if field.name != "roles" and _needs_each(getattr(self, field.name)):
                raise ValueError(f"{field.encode_name}: item and key exist only in a role that has each")


def read(rows: Any) -> list[Row | Service]:
    """Raises ValueError, in one line that names the row and the field."""
    if not isinstance(rows, list | tuple) or len(rows) > MOST_ROWS:
        raise ValueError(f"the kinds must be a list of at most {MOST_ROWS} rows")
    found: dict[tuple[str, str], Row | Service] = {}
    for number, written in enumerate(rows, 1):
        kind = written.get("kind") if isinstance(written, dict) else None
        title = f"row {number} ({kind})" if isinstance(kind, str) and NAME.fullmatch(kind) else f"row {number}"
        only_serves = isinstance(written, dict) and written.keys() & {"serving", "pods", "roles"} == {"serving"}
        try:
            row = cast(Row | Service, msgspec.convert(written, Service if only_serves else Row, dec_hook=_expression))
        except UnicodeError:
            raise ValueError(f"{title}: some of its text is not Unicode") from None
        except msgspec.ValidationError as error:
            cause = forms.located(error, "").removeprefix(": ")
            raise ValueError(f"{title}: {cause if cause.isprintable() else ascii(cause)}"[:500]) from None
        if found.setdefault((row.group, row.kind), row) is not row:
            raise ValueError(f"{title}: kind: an earlier row has this group and kind")
    return list(found.values())


def wrapper(row: dict[str, Any]) -> Wrapper:
    return msgspec.convert(row, Wrapper, dec_hook=_expression)


def _expression(shape: type[Expression], written: Any) -> Expression:
    if not isinstance(written, str | int | float):
        raise ValueError("expected a number, or an expression such as first(spec.replicas, 1)")
    return shape(str(written))


def _needs_each(part: Any) -> bool:
    if isinstance(part, Expression):
        return part.needs_each
    if isinstance(part, _Strict):
        return _needs_each(msgspec.structs.astuple(part))
    if isinstance(part, dict):
        return _needs_each(tuple(part.values()))
    return isinstance(part, tuple) and any(map(_needs_each, part))
