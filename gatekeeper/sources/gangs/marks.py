"""The labels, annotations and owner by which a pod names its object: read from a pod, or written on a made-up one."""

from fnmatch import fnmatchcase

from gatekeeper.kube import wire
from gatekeeper.sources.gangs.rows import Place, Places
from gatekeeper.sources.gangs.values import NAME


def has(pod: wire.Metadata, labels: dict[str, str]) -> bool:
    return labels.items() <= pod.labels.items()


def read(pod: wire.Metadata, places: Places | None, kind: str) -> str:
    """The name that a pod carries in the first of `places` that has one, else empty."""
    for place in each(places):
        if place.label:
            text = pod.labels.get(place.label)
        elif place.annotation:
            text = pod.annotations.get(place.annotation)
        elif place.owner:
            text = next((owner.name for owner in pod.owner_references if owner.kind == kind), None)
        else:
            text = place.value
        if text and place.values:
            text = place.values.get(text)
        if text and NAME.fullmatch(text) and not (place.ignore and fnmatchcase(text, place.ignore)):
            return text
    return ""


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
