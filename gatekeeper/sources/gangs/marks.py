"""The labels, annotations and fields by which a pod names its object: read from a pod, or written on a made-up one."""

from fnmatch import fnmatchcase

from gatekeeper.kube import wire
from gatekeeper.sources.gangs.rows import Place, Places
from gatekeeper.sources.gangs.values import NAME

#: The owners from which Volcano reads `group-min-member`.
_GIVE_A_MINIMUM = ("ReplicaSet", "StatefulSet", "DaemonSet", "Job")


def has(pod: wire.Metadata, labels: dict[str, str]) -> bool:
    return labels.items() <= pod.labels.items()


def read(pod: wire.Pod, places: Places | None, kind: str) -> str:
    """The name that a pod carries in the first of `places` that has one, else empty."""
    return found[0] if places and (found := find(pod, places, kind)) else ""


def find(pod: wire.Pod, places: Places, kind: str) -> tuple[str, Place] | None:
    """The first of `places` in which a pod carries a name, with that name."""
    metadata, spec = pod.metadata, pod.spec
    for place in each(places):
        if place.label:
            text = metadata.labels.get(place.label)
        elif place.annotation:
            text = metadata.annotations.get(place.annotation)
        elif place.owner:
            text = next((owner.name for owner in metadata.owner_references if owner.kind == kind), None)
        elif place.scheduling_group:
            text = spec.scheduling_group.pod_group_name if spec.scheduling_group else None
        elif place.scheduler:
            text = _automatic_group(metadata) if spec.scheduler_name == place.scheduler else None
        else:
            text = place.value
        if text and place.values:
            text = place.values.get(text)
        if text and NAME.fullmatch(text) and not (place.ignore and fnmatchcase(text, place.ignore)):
            return text, place
    return None


def _automatic_group(pod: wire.Metadata) -> str | None:
    """The PodGroup that Volcano makes for a pod's owner. The pod is annotated with it only after its creation."""
    owner = pod.controller
    return f"podgroup-{owner.uid}" if owner and owner.kind in _GIVE_A_MINIMUM else None


def write(pod: wire.Metadata, places: Places | None, text: str, owner: wire.OwnerReference) -> None:
    """Write `text` on a made-up pod, in the first of `places` that can express it."""
    for place in each(places):
        spellings = {meant: written for written, meant in place.values.items()} if place.values else {text: text}
        if text not in spellings or place.value not in (None, text):
            continue
        if place.label:
            pod.labels[place.label] = spellings[text]
        elif place.annotation:
            pod.annotations[place.annotation] = spellings[text]
        elif place.owner:
            pod.owner_references = [owner]
        return


def each(places: Places | None) -> tuple[Place, ...]:
    return (places,) if isinstance(places, Place) else places or ()
