"""Parses the names and values that users write. Each parser raises a ValueError that shows the right form."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction

import msgspec

from gatekeeper.core.model.quantity import LONGEST_TEXT, quote
from gatekeeper.core.model.records import ROOT

#: Limit (queues): Levels in a queue's name.
DEEPEST_QUEUE = 16
#: Limit (queues): Characters in a queue's name, or an application's.
LONGEST_NAME = 253
#: Limit (queues): Flavors in a queue's list, or in a pod's annotation.
MOST_FLAVORS = 32

_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = rf"{_LABEL}(?:\.{_LABEL})*"
_WORD = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_QUEUE = re.compile(_SUBDOMAIN)
_LABEL_KEY = re.compile(rf"(?:{_SUBDOMAIN}/)?{_WORD}")
_LABEL_VALUE = re.compile(rf"(?:{_WORD})?")
_EXTENDED = re.compile(rf"{_SUBDOMAIN}/{_WORD}|hugepages-[0-9]+(?:[KMGT]i|[kMGT])?")
_NUMBER = r"[0-9]+\.?[0-9]*|\.[0-9]+"
_PERCENTAGE = re.compile(rf"({_NUMBER})%")
_DURATION_PART = re.compile(rf"({_NUMBER})(ns|us|ms|s|m|h|d)")
_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86400}
#: The suffix of ResourceQuota's name for a DeviceClass's devices, and the prefix of the name that a container requests.
_DEVICES = ".deviceclass.resource.k8s.io/devices"
_IMPLICIT = "deviceclass.resource.kubernetes.io/"
OVERCOMMITTED = ("cpu", "memory", "ephemeral-storage")


def queue_path(text: str) -> str:
    """A queue's full path: `ml.training`, `root.ml.training` and `ML.Training` all give `root.ml.training`."""
    name = text.strip().lower()
    if name == ROOT:
        return ROOT
    name = name.removeprefix(f"{ROOT}.")
    if len(name) > LONGEST_NAME or name.count(".") >= DEEPEST_QUEUE or not _QUEUE.fullmatch(name):
        raise ValueError(
            f"{quote(text)} is not a queue name such as ml.training: letters, digits and '-', "
            f"in at most {DEEPEST_QUEUE} levels joined by '.'"
        )
    return f"{ROOT}.{name}"


def flavor_name(text: str) -> str:
    if len(text) > 63 or not _QUEUE.fullmatch(text):
        raise ValueError(f"{quote(text)} is not a flavor's name such as h100: at most 63 of a-z, 0-9, '-' and '.'")
    return text


def resource_name(text: str) -> str:
    """The name that the ledger knows a resource by."""
    prefix, name = "", text
    if text.startswith(("requests.", "limits.")):
        prefix, name = text.split(".", 1)
    name = "cpu" if name == "vcore" else name
    if name in OVERCOMMITTED:
        return f"limits.{name}" if prefix == "limits" else name
    if f".{name}".partition("/")[0].endswith(".resource.k8s.io") and not name.endswith(_DEVICES):
        raise ValueError(f"no pod can request {quote(text)}: write a DeviceClass's devices as CLASS{_DEVICES}")
    # Kubernetes makes the limit on any other resource equal its request.
    if text == "pods" or (is_extended(name) and not name.startswith("count/")):
        return explicit_name(name)
    raise ValueError(
        f"no pod can request {quote(text)}: use cpu, memory, ephemeral-storage, pods, limits.cpu, limits.memory, "
        "hugepages-SIZE or a full name such as nvidia.com/gpu"
    )


def is_extended(resource: str) -> bool:
    return len(resource) <= LONGEST_NAME + 64 and _EXTENDED.fullmatch(resource) is not None


def devices_name(device_class: str) -> str:
    return device_class + _DEVICES


def names_devices(resource: str) -> bool:
    """Whether a resource name stands for DRA devices by its form alone. An extended resource may stand for them too."""
    return resource.endswith(_DEVICES) or resource.startswith(_IMPLICIT)


def explicit_name(resource: str) -> str:
    return devices_name(resource.removeprefix(_IMPLICIT)) if resource.startswith(_IMPLICIT) else resource


def label_key(text: str) -> str:
    if len(text) > LONGEST_NAME + 64 or not _LABEL_KEY.fullmatch(text):
        raise ValueError(f"{quote(text)} is not a label key such as app or example.com/rack")
    return text


def label_value(text: str) -> str:
    if not _LABEL_VALUE.fullmatch(text):
        raise ValueError(f"{quote(text)} is not a label value: at most 63 letters, digits, '-', '_' and '.'")
    return text


@contextmanager
def in_field(path: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def located(error: msgspec.ValidationError, path: str) -> str:
    """Word a validation error as `field: cause`. `path` is the field whose value was validated."""
    cause, _, where = str(error).partition(" - at `$")
    return f"{(path + where.rstrip('`')).lstrip('.')}: {cause}"


def percentage(text: str) -> Fraction:
    match = _PERCENTAGE.fullmatch(text) if len(text) <= LONGEST_TEXT else None
    if match is None or Fraction(match[1]) > 100:
        raise ValueError(f"{quote(text)} is not a percentage from 0% to 100%")
    return Fraction(match[1]) / 100


def duration(text: str) -> float:
    parts = _DURATION_PART.findall(text) if len(text) <= LONGEST_TEXT else []
    if not parts or "".join(map("".join, parts)) != text:
        raise ValueError(f"{quote(text)} is not a duration such as 90s, 5m, 1h30m or 3d")
    return sum(float(number) * _SECONDS[unit] for number, unit in parts)
