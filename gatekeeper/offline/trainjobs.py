"""The JobSet that Kubeflow Trainer makes of a TrainJob and its runtime."""

from typing import Any

from gatekeeper.offline.documents import Document
from gatekeeper.sources.gangs.roles import MOST_ROLES
from gatekeeper.sources.gangs.templates import MOST_CONTAINERS
from gatekeeper.sources.gangs.values import Malformed, Value, first

GROUP = "trainer.kubeflow.org"
#: The default comes first.
RUNTIMES = ("ClusterTrainingRuntime", "TrainingRuntime")
_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
#: The name of the container that trains, and of an MPI runtime's workers.
_NODE = "node"
#: The lists that a patch merges by their entries' names. It replaces any other list.
_BY_NAME = ("replicatedJobs", "containers", "initContainers", "volumes", "schedulingGates")


def is_runtime(document: Document) -> bool:
    return document.group == GROUP and document.kind in RUNTIMES


def job_set(job: Document, runtime: Document) -> Any:
    """The spec of a TrainJob's JobSet. Raises Invalid or Malformed."""
    own, spec = Value(job.at("spec"), "spec"), runtime.field("spec.template.spec", dict[str, Any])
    for patch in own.at("runtimePatches").items(MOST_ROLES):
        spec = merged(spec, patch.at("trainingRuntimeSpec").at("template").at("spec").data)
    # Before version 2.2.
    for override in own.at("podTemplateOverrides").items(MOST_ROLES):
        template = {"spec": {"template": {key: override.at(key).data for key in ("metadata", "spec")}}}
        targets = override.at("targetJobs").items(MOST_ROLES)
        spec = merged(
            spec, {"replicatedJobs": [{"name": it.at("name").text(), "template": template} for it in targets]}
        )
    policy = Value(runtime.at("spec.mlPolicy"), "its runtime's spec.mlPolicy")
    jobs = Value(spec, "its runtime's spec.template.spec").at("replicatedJobs")
    if not jobs.data:
        raise Malformed(f"{jobs.path}: it is missing")
    return spec | {"replicatedJobs": [_sized(each, own.at("trainer"), policy) for each in jobs.items(MOST_ROLES)]}


def _sized(job: Value, trainer: Value, policy: Value) -> Any:
    """A replicated job with the count and the resources that the TrainJob gives it."""
    step, inner = job.at("template").at("metadata").at("labels").at(_STEP).text(), job.at("template").at("spec")
    trains, is_node, nodes = step == "trainer", job.at("name").data == _NODE, trainer.at("numNodes")
    is_mpi, launcher_trains = policy.at("mpi").data is not None, bool(policy.at("mpi").at("runLauncherAsNode").data)
    count = first(policy.at("numNodes") if trains and policy.data is not None else inner.at("parallelism"), Value(1))
    if nodes.data is not None and (is_node if is_mpi else trains):
        count = Value(max(nodes.count() - 1, 1)) if launcher_trains else nodes
    patch: dict[str, Any] = {"parallelism": count.count(), "completions": count.count()}
    containers = inner.at("template").at("spec").at("containers").items(MOST_CONTAINERS)
    is_sized = (trains and policy.data is not None) or (launcher_trains and is_node)
    if is_sized and any(each.at("name").data == _NODE for each in containers):
        node = {"name": _NODE, "resources": trainer.at("resourcesPerNode").data}
        patch["template"] = {"spec": {"containers": [node]}}
    return merged(job.data, {"replicas": 1 if step else None, "template": {"spec": patch}})


def merged(base: Any, patch: Any, field: str = "") -> Any:
    """A value after a strategic merge patch, as far as that bears on quota. Neither argument is changed."""
    if isinstance(base, dict) and isinstance(patch, dict):
        return base | {key: merged(base.get(key), value, key) for key, value in patch.items()}
    if field in _BY_NAME and _is_named(base) and _is_named(patch):
        entries = {each["name"]: each for each in base}
        return list(merged(entries, {each["name"]: each for each in patch}).values())
    return base if patch is None else patch


def _is_named(entries: Any) -> bool:
    return isinstance(entries, list) and all(isinstance(it, dict) and isinstance(it.get("name"), str) for it in entries)
