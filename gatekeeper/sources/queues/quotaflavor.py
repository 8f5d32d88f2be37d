"""Reads and checks one QuotaFlavor. The CRD makes the same checks at apply time, but `simulate` has no CRD."""

from typing import Annotated, Any

import msgspec

from gatekeeper import names
from gatekeeper.core.model import selectors
from gatekeeper.core.model.quantity import quote
from gatekeeper.core.model.records import Flavor, Provisioning
from gatekeeper.core.model.selectors import Requirement, Term
from gatekeeper.kube import wire
from gatekeeper.sources import forms
from gatekeeper.sources.forms import in_field

WHERE = (names.GROUP, "quotaflavors")
PATH = f"/apis/{names.GROUP}/v1alpha1/quotaflavors"

_FEW = msgspec.Meta(max_length=16)
_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")


class _Strict(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    pass


class _Expression(_Strict):
    key: str
    operator: str
    values: Annotated[tuple[str, ...], msgspec.Meta(max_length=256)] | None = None


class _Selector(_Strict):
    match_labels: Annotated[dict[str, str], _FEW] | None = None
    match_expressions: Annotated[list[_Expression], _FEW] | None = None


class _Toleration(wire.Toleration, frozen=True, forbid_unknown_fields=True):
    pass


class _Provisioning(_Strict):
    class_name: Annotated[str, msgspec.Meta(min_length=1, max_length=253)]
    parameters: Annotated[dict[str, Annotated[str, msgspec.Meta(max_length=255)]], msgspec.Meta(max_length=100)] = {}


class _Spec(msgspec.Struct):
    provisioning: _Provisioning | None = None
    nodes: _Selector | None = None
    resources: Annotated[list[str], _FEW] | None = None
    tolerations: Annotated[tuple[_Toleration, ...], _FEW] | None = None


FIELDS = _Spec.__struct_encode_fields__


def declare(name: str, fields: Any) -> Flavor | str:
    """Parse a QuotaFlavor's spec. Returns the flavor, or a message that names the invalid field."""
    try:
        with in_field("metadata.name"):
            forms.flavor_name(name)
        spec = msgspec.convert(fields or {}, _Spec)
        with in_field("spec.resources"):
            resources = tuple(dict.fromkeys(map(forms.resource_name, spec.resources or ())))
        tolerations = tuple(wire.Toleration(*msgspec.structs.astuple(each)) for each in spec.tolerations or ())
        for index, toleration in enumerate(tolerations):
            with in_field(f"spec.tolerations[{index}]"):
                _check(toleration)
        asks = spec.provisioning
        provisioning = Provisioning(asks.class_name, tuple(sorted(asks.parameters.items()))) if asks else None
        return Flavor(name, _term(spec.nodes or _Selector()), resources, tolerations, provisioning)
    except msgspec.ValidationError as error:
        return forms.located(error, "spec")
    except ValueError as error:
        return str(error)


def _term(selector: _Selector) -> Term:
    with in_field("spec.nodes.matchLabels"):
        labels = sorted((selector.match_labels or {}).items())
        term = [Requirement(forms.label_key(key), "In", (forms.label_value(value),)) for key, value in labels]
    for index, expression in enumerate(selector.match_expressions or ()):
        with in_field(f"spec.nodes.matchExpressions[{index}]"):
            term.append(_requirement(expression))
    if not term:
        raise ValueError("spec.nodes: it would select every node; set matchLabels or matchExpressions")
    if not selectors.is_satisfiable(tuple(term)):
        raise ValueError("spec.nodes: no node can meet all of it; for one of several values, use the operator In")
    return tuple(term)


def _requirement(expression: _Expression) -> Requirement:
    operator, values = expression.operator, expression.values or ()
    if operator not in ("In", "NotIn", "Exists", "DoesNotExist"):
        raise ValueError(f"{quote(operator)} is not In, NotIn, Exists or DoesNotExist")
    if bool(values) != (operator in ("In", "NotIn")):
        raise ValueError("In and NotIn need values, and Exists and DoesNotExist take none")
    return Requirement(forms.label_key(expression.key), operator, tuple(map(forms.label_value, values)))


def _check(toleration: wire.Toleration) -> None:
    """Raise ValueError for a toleration that the API server would refuse in a release."""
    if toleration.operator not in ("", "Equal", "Exists"):
        raise ValueError(f"{quote(toleration.operator)} is not Equal or Exists")
    if toleration.effect not in ("", *_EFFECTS):
        raise ValueError(f"{quote(toleration.effect)} is not NoSchedule, PreferNoSchedule or NoExecute")
    if toleration.operator == "Exists" and toleration.value:
        raise ValueError("the operator Exists takes no value")
    if toleration.operator != "Exists" and not toleration.key:
        raise ValueError("it needs a key, or the operator Exists")
    if toleration.toleration_seconds is not None and toleration.effect != "NoExecute":
        raise ValueError("tolerationSeconds needs the effect NoExecute")
    if toleration.key:
        forms.label_key(toleration.key)
    forms.label_value(toleration.value)
