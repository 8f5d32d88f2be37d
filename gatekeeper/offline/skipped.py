"""What is said of the documents that are not simulated, so that no object that makes pods is left out in silence."""

import difflib
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from gatekeeper import names
from gatekeeper.offline.documents import Document
from gatekeeper.sources.gangs import Kinds
from gatekeeper.sources.jobs.kinds import job_kinds

#: Kubernetes' own groups under k8s.io. Other projects use that domain too.
_MAKE_NO_PODS = (
    *("admissionregistration", "apiextensions", "apiregistration", "certificates", "coordination", "discovery"),
    *("flowcontrol.apiserver", "gateway.networking", "networking", "node", "resource", "scheduling", "storage"),
)
#: Fields that give away an object which runs pods.
_OF_PODS = frozenset(("containers", "container", "image", "podTemplate", "replicas", "workloadRef"))


def warnings(documents: list[Document], known: Collection[str]) -> list[str]:
    """A warning for each document that seems to make pods, and one for all others of kinds that are not built in."""
    found, unknown = [], dict[str, None]()
    for document in documents:
        kind, spec = document.kind, document.at("spec")
        is_foreign = document.is_custom and document.group.removesuffix(".k8s.io") not in _MAKE_NO_PODS
        if (near := difflib.get_close_matches(kind.title(), known, 1, 0.85)) and near != [kind]:
            found.append(str(document.invalid(f"skipped, as an unknown kind; is it a {near[0]}?")))
        elif kind == "DaemonSet" and not is_foreign:
            found.append(str(document.invalid("skipped: its pods are never gated, and their number depends on nodes")))
        elif names.QUEUE in str(spec) or (is_foreign and _mentions_pods(spec)):
            found.append(str(document.invalid("skipped: only its own controller knows which pods it makes")))
        elif is_foreign and spec:
            unknown[kind[:63]] = None
    if unknown:
        found.append(f"skipped, with any pods that they make: the objects of kind {', '.join(unknown)}")
    return found


def suspended(workloads: Iterable[Document], kinds: Kinds) -> Iterator[str]:
    """A warning for each workload that is written as suspended, as those written for Kueue often are."""
    suspendable = job_kinds(kinds)
    for document in workloads:
        kind = suspendable.get((document.group, document.kind))
        flag = ".".join(kind.flag) if kind and kind.flag else "spec.suspend"
        if document.at(flag) is True and not (document.is_saved or document.origin):
            yield str(document.invalid(f"skipped: it makes no pods while {flag} is true, and only you can resume it"))


def _mentions_pods(value: Any) -> bool:
    if isinstance(value, dict):
        return not _OF_PODS.isdisjoint(value) or any(map(_mentions_pods, value.values()))
    return isinstance(value, list) and any(map(_mentions_pods, value))
