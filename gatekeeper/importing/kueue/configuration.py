"""Kueue's Configuration: as a file, or in the ConfigMap that Kueue reads it from."""

from collections.abc import Iterator

from gatekeeper import bounded_yaml
from gatekeeper.importing.kueue.names import ResourceNames
from gatekeeper.importing.plan import Plan
from gatekeeper.importing.section import Section
from gatekeeper.offline import syntax
from gatekeeper.offline.documents import Document

_GROUP = "config.kueue.x-k8s.io"
#: Settings of Kueue's own process and objects, which decide nothing about admission.
_OF_THE_PROCESS = (
    *("namespace", "webhook", "leaderElection", "metrics", "health", "pprofBindAddress", "controller", "tls"),
    *("internalCertManagement", "clientConnection", "visibilityServer", "queueVisibility", "objectRetentionPolicies"),
)
_LOST = {
    "manageJobsWithoutQueueName": "a pod that names no queue runs freely, unless its namespace has a default queue",
    "managedJobsNamespaceSelector": "a pod that has a queue is gated in any namespace but kube-system and ours",
    "integrations": "every pod that has a queue is gated, whatever its owner's kind",
    "waitForPodsReady": "the nearest are gangs, gangTimeout and eviction.whenUnstartedFor",
    "multiKueue": "a queue serves one cluster",
    "fairSharing": "weights decide who goes next, and nothing is evicted for a queue that is beyond its guarantee",
    "admissionFairSharing": "the nearest is usageHalfLife, which orders a queue's users by their past use",
    "featureGates": "the import takes each feature that your objects use to be on",
}


def within(document: Document) -> list[Document]:
    """The Configurations that a document is, or holds as a ConfigMap. Raises Invalid."""
    candidates = _embedded(document) if document.kind == "ConfigMap" else [document]
    return [each for each in candidates if (each.group, each.kind) == (_GROUP, "Configuration")]


def _embedded(config_map: Document) -> Iterator[Document]:
    data = config_map.at("data")
    for key, text in data.items() if isinstance(data, dict) else ():
        if isinstance(text, str) and _GROUP in text:
            try:
                parsed = syntax.parse(text)
            except bounded_yaml.Refused as error:
                raise config_map.invalid(f"{key}: {error}") from None
            bodies = (each.value for each in parsed if isinstance(each.value, dict))
            yield from (Document(config_map.file, config_map.line, body) for body in bodies)


def read(plan: Plan, documents: list[Document]) -> ResourceNames:
    """Read the resource names of the one Configuration, if any, and add its losses to the plan. Raises Invalid."""
    if not documents:
        return ResourceNames(None)
    first, *others = documents
    if others:
        raise others[0].invalid(f"Kueue's Configuration is already given at {first.file}:{first.line}")
    body = Section(first, first.body)
    body.ignore("apiVersion", "kind", "metadata", *_OF_THE_PROCESS)
    for key, why in _LOST.items():
        body.lose_if_set(key, why)
    names = ResourceNames(body.section("resources"))
    plan.losses += (f"Kueue's Configuration: {loss}" for loss in body.losses())
    return names
