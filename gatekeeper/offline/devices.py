"""DeviceClasses, ResourceClaims and their templates from files, and the claims that Kubernetes would make."""

from typing import Any

from gatekeeper.kube import wire
from gatekeeper.offline.documents import Document, uid_of
from gatekeeper.sources.devices import claims
from gatekeeper.sources.devices.claims import ResourceClaim, ResourceClaimTemplate
from gatekeeper.sources.devices.dra import API_VERSION, Followed, State, name_of
from gatekeeper.sources.pipeline.devices import Devices
from gatekeeper.sources.pods.pods import is_gated

KINDS = ("DeviceClass", "ResourceClaim", "ResourceClaimTemplate")
#: The API versions that are accepted. Their fields are identical.
_VERSIONS = (API_VERSION, f"{API_VERSION}beta2")


def is_namespaced(document: Document) -> bool:
    return document.kind in KINDS[1:]


class Files:
    """Feeds the files' DeviceClasses, claims and templates to the source, in place of its watches."""

    def __init__(self, devices: Devices) -> None:
        self._claims = devices.claims.store
        self._templates: dict[str, claims.Spec] = {}
        #: The claims that each PodGroup's pods share.
        self._of_groups: dict[str, tuple[wire.PodClaim, ...]] = {}
        self._kinds: dict[str, Followed[Any, Any]] = {}
        for followed in (devices.classes.followed, devices.claims, devices.templates):
            self._kinds[followed.kind] = followed
            followed.enter(State.LISTED)

    def put(self, document: Document, metadata: wire.Metadata) -> None:
        if document.body.get("apiVersion") not in _VERSIONS:
            raise document.invalid(f"write apiVersion: {API_VERSION}")
        followed = self._kinds[document.kind]
        obj = document.convert({key: document.body.get(key) for key in ("spec", "status")}, followed.shape)
        obj.metadata = metadata
        if isinstance(obj, ResourceClaim):
            _check(document, obj.spec, "spec")
        elif isinstance(obj, ResourceClaimTemplate):
            _check(document, obj.spec.spec, "spec.spec")
            self._templates[name_of(metadata.namespace, metadata.name)] = obj.spec.spec
        followed.store.changed(obj)

    def put_group(self, document: Document, metadata: wire.Metadata) -> None:
        shared = document.field("spec", wire.PodSpec).resource_claims
        self._of_groups[name_of(metadata.namespace, metadata.name)] = shared

    def make_claims(self, pod: wire.Pod) -> list[str]:
        """Make the pod's claims that the files lack from their templates, as Kubernetes does. Returns warnings."""
        namespace, warnings = pod.metadata.namespace, []
        made = {each.name: each.resource_claim_name for each in pod.status.resource_claim_statuses}
        group = pod.spec.scheduling_group.pod_group_name if pod.spec.scheduling_group else ""
        for entry in pod.spec.resource_claims:
            owner = wire.OwnerReference(kind="Pod", name=pod.metadata.name, uid=pod.metadata.uid, controller=True)
            if entry in self._of_groups.get(name_of(namespace, group), ()):
                owner.kind, owner.name, owner.uid = "PodGroup", group, uid_of("PodGroup", namespace, group)
            name = entry.resource_claim_name or made.get(entry.name, f"{owner.uid}/{entry.name}")
            if not name or name_of(namespace, name) in self._claims.values:
                made[entry.name] = name
                continue
            template = entry.resource_claim_template_name
            if spec := self._templates.get(name_of(namespace, template)):
                made[entry.name] = name
                uid = name_of(namespace, name)
                metadata = wire.Metadata(name=name, namespace=namespace, uid=uid, owner_references=[owner])
                self._claims.changed(ResourceClaim(metadata=metadata, spec=spec))
            elif not is_gated(pod):
                missing = f"ResourceClaimTemplate {template}" if template else f"ResourceClaim {name}"
                warnings.append(f"{missing} is not in the files, so its devices are not counted")
        pod.status.resource_claim_statuses = tuple(
            wire.PodClaim(name=entry, resource_claim_name=claim) for entry, claim in made.items()
        )
        return warnings


def _check(document: Document, spec: claims.Spec, path: str) -> None:
    """Raise Invalid for a claim's spec that the API server refuses, and that we would silently miscount."""
    if document.at(f"{path}.devices") is None:
        raise document.invalid(f"{path}.devices is missing")
    for index, request in enumerate(spec.devices.requests):
        where = f"{path}.devices.requests[{index}]"
        if bool(request.exactly) == bool(request.first_available):
            raise document.invalid(f"{where}: set one of exactly and firstAvailable")
        for choice in (request.exactly,) if request.exactly else request.first_available:
            if not choice.device_class_name:
                raise document.invalid(f"{where}: deviceClassName is missing")
            if choice.allocation_mode not in claims.MODES:
                raise document.invalid(f"{where}: allocationMode must be ExactCount or All")
            if choice.count < 0:
                raise document.invalid(f"{where}: count must be above 0")
