"""Reads a pod template: the size, claims and node constraints of a pod that does not exist yet."""

from collections.abc import Collection, Iterable
from typing import Annotated

import msgspec

from gatekeeper.core.model import quantity
from gatekeeper.core.model.records import Constraints
from gatekeeper.core.model.resources import Size
from gatekeeper.kube import wire
from gatekeeper.sources import forms
from gatekeeper.sources.gangs.values import Value
from gatekeeper.sources.pods import constraints
from gatekeeper.sources.pods.annotations import MOST_RESOURCES
from gatekeeper.sources.pods.size import measure

#: Limit (automatic gangs): Containers in one template.
MOST_CONTAINERS = 128
#: Limit (automatic gangs): Resource claims in one template.
MOST_CLAIMS = 128
#: Limit (automatic gangs): Containers, requests and limits, in all of one object's templates.
MOST_ENTRIES = 8192
_Tolerations = Annotated[tuple[wire.Toleration, ...], msgspec.Meta(max_length=128)]


class Reader:
    """Reads the pod templates of one object, and limits their entries in total."""

    def __init__(self) -> None:
        self._entries = 0

    def size(self, template: Value, containers: Iterable[Value], init_containers: Iterable[Value]) -> Size:
        """The size of a template's pod, with the operator's added containers and the API server's default requests."""
        spec = template.at("spec")
        main = [self.container(each) for each in (*spec.at("containers").items(MOST_CONTAINERS), *containers)]
        init = [self.container(each) for each in (*spec.at("initContainers").items(MOST_CONTAINERS), *init_containers)]
        if not main:
            raise spec.at("containers").malformed("it is missing")
        requested = {resource for each in main + init for resource in each.resources.requests}
        if len(requested) > MOST_RESOURCES:
            raise spec.malformed(f"it requests more than {MOST_RESOURCES} resources")
        pod = wire.PodSpec(
            containers=main,
            init_containers=init,
            resources=self._requirements(spec.at("resources"), requested),
            overhead=_quantities(spec.at("overhead")),
        )
        return measure(wire.Pod(spec=pod)).size

    def claim_templates(self, template: Value) -> tuple[str, ...]:
        entries = template.at("spec").at("resourceClaims").items(MOST_CLAIMS)
        names = (entry.at("resourceClaimTemplateName").text() for entry in entries)
        return tuple(name[: forms.LONGEST_NAME] for name in names if name)

    def container(self, container: Value) -> wire.Container:
        resources = self._requirements(container.at("resources"), ())
        return wire.Container(resources=resources, restart_policy=container.at("restartPolicy").text())

    def _requirements(self, resources: Value, requested: Collection[str]) -> wire.Requirements:
        requests, limits = _quantities(resources.at("requests")), _quantities(resources.at("limits"))
        self._entries += 1 + len(requests) + len(limits)
        if self._entries > MOST_ENTRIES:
            raise resources.malformed(f"the object has more than {MOST_ENTRIES:,} containers, requests and limits")
        return with_defaults(requests, limits, requested)


def constraints_of(template: Value) -> Constraints | None:
    """A template's node constraints. Malformed ones rule no flavor out, since the API server will refuse the pods."""
    fields = {key: template.at("spec").at(key).data for key in ("nodeSelector", "affinity")}
    try:
        return constraints.of(msgspec.convert(fields, wire.PodSpec))
    except msgspec.ValidationError:
        return None


def tolerations_of(template: Value) -> tuple[wire.Toleration, ...]:
    try:
        found: _Tolerations = msgspec.convert(template.at("spec").at("tolerations").data or (), _Tolerations)
        return found
    except msgspec.ValidationError:
        return ()


def with_defaults(requests: wire.Quantities, limits: wire.Quantities, requested: Collection[str]) -> wire.Requirements:
    """Default each missing request to its limit, except for the `requested` resources.

    At pod level, `requested` holds the resources that some container requests.
    """
    defaults = {name: text for name, text in limits.items() if name not in requested}
    return wire.Requirements(requests=defaults | requests, limits=limits)


def floor(amounts: Value) -> Size | None:
    """Read a gang's least total from a list of resources such as a PodGroup's.

    Names that no pod requests, such as `count/pods`, are skipped.
    """
    found: dict[str, int] = {}
    for name, amount in amounts.entries(MOST_RESOURCES):
        try:
            resource = forms.resource_name(name)
        except ValueError:
            continue
        found[resource] = max(found.get(resource, 0), quantity.parse(amount.quantity()))
    return Size(found) or None


def _quantities(amounts: Value) -> wire.Quantities:
    found = {}
    for name, amount in amounts.entries(MOST_RESOURCES):
        if name not in forms.OVERCOMMITTED and not forms.is_extended(name):
            raise amount.malformed("a pod can request cpu, memory, ephemeral-storage or a name such as nvidia.com/gpu")
        if amount.data is not None:
            found[name] = amount.quantity()
    return found
