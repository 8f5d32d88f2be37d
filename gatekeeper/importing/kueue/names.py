"""What each resource name in Kueue's quotas stands for, by the `resources` of Kueue's Configuration.

Kueue drops a pod's excluded requests, transforms the rest, and adds its DRA devices under their mapped names. So a
quota bounds a weighted sum of requests. Ours bound one resource each, so each term of the sum gets the whole quota.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from typing import Any

from gatekeeper.core.model import quantity
from gatekeeper.core.model.quantity import ONE, quote
from gatekeeper.core.model.resources import PODS
from gatekeeper.importing.original import is_requested
from gatekeeper.importing.section import Section
from gatekeeper.sources import forms

_SMALL_SUFFIXES = {"m": 10**3, "u": 10**6, "n": 10**9}


class ResourceNames:
    """Translates amounts under Kueue's resource names into amounts of what pods request."""

    def __init__(self, settings: Section | None) -> None:
        """`settings` is the Configuration's `resources`, if the input has a Configuration. Raises Invalid."""
        self.is_configured = settings is not None
        #: Whether a ClusterQueue admits any amount of a resource that it does not cover.
        self.ignores_uncovered = False
        self._excluded: tuple[str, ...] = ()
        self._replaced: set[str] = set()
        #: For each name that the Configuration makes, how much of it one unit of each of our resources uses.
        self._made: defaultdict[str, dict[str, Fraction]] = defaultdict(dict)
        if settings is not None:
            strategy = settings.choice("quotaCheckStrategy", "BlockUndeclared", "IgnoreUndeclared")
            self.ignores_uncovered = strategy == "IgnoreUndeclared"
            self._excluded = tuple(settings.get("excludeResourcePrefixes", list[str]) or ())
            self._read_transformations(settings.sections("transformations"))
            for mapping in settings.sections("deviceClassMappings"):
                self._read_mapping(mapping)

    def weights(self, name: str) -> dict[str, Fraction]:
        """The resources that use a quota of Kueue's, each with how much of the quota one unit uses."""
        weights = dict(self._made.get(name, {}))
        if name == PODS or (is_requested(name) and not self._is_ignored(name)):
            weights[name] = weights.get(name, Fraction()) + 1
        return weights

    def ours(self, names: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(resource for name in names for resource in self.weights(name)))

    def amounts(self, quotas: Mapping[str, int]) -> dict[str, int]:
        """The most of each of our resources that stays within all of Kueue's `quotas`."""
        amounts: dict[str, int] = {}
        for name, quota in quotas.items():
            for resource, weight in self.weights(name).items():
                step = 1 if resource == "cpu" or weight == 1 else ONE
                most = quota // (weight * step) * step
                # People write "unlimited" as a huge quota, and the sum of two such quotas is too large for a quantity.
                amounts[resource] = min(most, amounts.get(resource, quantity.LARGEST))
        return amounts

    def why_unused(self, name: str) -> str:
        """Why a quota that has no weights is left out."""
        if name in self._made:
            return f"what the Configuration counts as {quote(name)} does not carry over"
        return (
            f"Kueue ignores requests for {quote(name)}" if is_requested(name) else f"no pod can request {quote(name)}"
        )

    def losses(self, covered: Iterable[str]) -> Iterator[str]:
        for name in sorted(covered):
            if len(weights := self.weights(name)) > 1:
                yield (
                    f"one quota of {name} for {', '.join(sorted(weights))} together: here each has the whole quota, "
                    "so divide it among those that your pods request"
                )

    def _is_ignored(self, name: str) -> bool:
        return name in self._replaced or name.startswith(self._excluded)

    def _read_transformations(self, transformations: list[Section]) -> None:
        inputs, offset = set(), set()
        for each in transformations:
            if (source := each.name("input")) in inputs:
                raise each.invalid("input", f"{quote(source)} already has a transformation")
            inputs.add(source)
            if each.choice("strategy", "Retain", "Replace") == "Replace":
                self._replaced.add(source)
            outputs, carries = each.section("outputs"), self._carries_over(each, source)
            for name in outputs:
                made, weight = self._made[name], _weight(outputs, name)
                if weight < 0:
                    offset.add(name)
                    outputs.lose(name, "no request can offset another, so no input counts against this output's quota")
                elif weight and carries:
                    made[source] = weight
        for name in offset:
            self._made[name].clear()

    def _carries_over(self, transformation: Section, source: str) -> bool:
        multiplier = transformation.get("multiplyBy", str)
        if source.startswith(self._excluded):
            return False
        if source == PODS or not is_requested(source):
            transformation.lose("input", f"no pod can request {quote(source)}")
            return False
        if not multiplier or multiplier.startswith(self._excluded):
            return True
        # An extended resource comes in whole units, so to leave it out never charges a pod more than Kueue does.
        is_whole = forms.is_extended(multiplier)
        instead = f"a pod counts as if it had one {multiplier}" if is_whole else f"{source} uses none of the outputs"
        transformation.lose("multiplyBy", f"no quota counts a product of two requests, so {instead}")
        return is_whole

    def _read_mapping(self, mapping: Section) -> None:
        made, classes = self._made[mapping.name("name")], mapping.get("deviceClassNames", list[str])
        if not classes:
            raise mapping.invalid("deviceClassNames", "it is missing")
        resources = [forms.devices_name(each) for each in classes]
        if mapping.get("sources", list[Any]):
            why = "a quota counts whole devices, not their counters or capacity, so set a max yourself for"
            mapping.lose("sources", f"{why} {', '.join(resources)}")
            return
        for name, resource in zip(classes, resources, strict=True):
            if is_requested(resource):
                made[resource] = Fraction(1)
            else:
                mapping.lose("deviceClassNames", f"{quote(name)} is no DeviceClass's name")


def _weight(outputs: Section, name: str) -> Fraction:
    """An output's quantity, which may be negative. It is exact, since a price per byte is far below a thousandth."""
    signed = str(outputs.get(name, object))
    text = signed.removeprefix("-")
    try:
        weight = Fraction(quantity.parse(text), ONE)
    except ValueError as error:
        raise outputs.invalid(name, error) from None
    if text[-1] in _SMALL_SUFFIXES:
        weight = Fraction(text[:-1]) / _SMALL_SUFFIXES[text[-1]]
    elif not text[-1].isalpha():
        weight = Fraction(text)
    return weight if text == signed else -weight
