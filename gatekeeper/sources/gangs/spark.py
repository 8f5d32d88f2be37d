"""The pod that Spark makes for a driver or an executor, whose size is in no template."""

from typing import Any

from gatekeeper.sources.gangs.templates import MOST_CONTAINERS, Reader
from gatekeeper.sources.gangs.values import Value, first

_MI = 2**20
_MOST_KEYS = 4096


def template(spec: Value, which: Value) -> Value:
    """Build the pod template of a driver or an executor from a SparkApplication's `spec`.

    Typed fields take precedence over `sparkConf`, as in the operator's command line.
    """
    role = which.name()
    own, conf = spec.at(role), spec.at("sparkConf")
    cpu = first(
        own.at("coreRequest"),
        conf.at(f"spark.kubernetes.{role}.request.cores"),
        own.at("cores"),
        conf.at(f"spark.{role}.cores"),
        Value(1),
    )
    memory = Value(_memory(spec, role), own.at("memory").path)
    requests = {"cpu": cpu.quantity(), "memory": memory.quantity()}
    limit = first(own.at("memoryLimit"), memory)
    limits = {"memory": Value(limit.bytes(), limit.path).quantity()}
    if (cores := first(own.at("coreLimit"), conf.at(f"spark.kubernetes.{role}.limit.cores"))).data is not None:
        limits["cpu"] = cores.quantity()
    if (gpu := own.at("gpu")).data:
        limits[gpu.at("name").text()] = gpu.at("quantity").quantity()

    given = own.at("template").at("spec")
    others = _others(given, role) + own.at("sidecars").items(MOST_CONTAINERS)
    init = [each for holder in (given, own) for each in holder.at("initContainers").items(MOST_CONTAINERS)]
    # Check the containers here, where a problem can still name the field that the user wrote.
    reader = Reader()
    for container in others + init:
        reader.container(container)
    pod: dict[str, Any] = {
        "containers": [{"resources": {"requests": requests, "limits": limits}}, *(each.data for each in others)],
        "initContainers": [each.data for each in init],
        "priorityClassName": first(own.at("priorityClassName"), given.at("priorityClassName")).text(),
    }
    metadata = {f"{key}s": _keys(spec, role, key) for key in ("label", "annotation")}
    return Value({"metadata": metadata, "spec": pod}, own.path)


def _memory(spec: Value, role: str) -> int:
    """The memory that a role's pod requests, in bytes, overhead included. Spark computes in whole MiB."""
    own, conf, language = spec.at(role), spec.at("sparkConf"), spec.at("type").text()

    def mebibytes(*values: Value, unit: int = _MI) -> int:
        return first(*values).bytes(unit) // _MI

    heap = mebibytes(own.at("memory"), conf.at(f"spark.{role}.memory"), Value("1g"))
    factor = first(
        conf.at(f"spark.{role}.memoryOverheadFactor"),
        spec.at("memoryOverheadFactor"),
        conf.at("spark.kubernetes.memoryOverheadFactor"),
        Value("0.4" if language in ("Python", "R") else "0.1"),
    )
    least = mebibytes(conf.at(f"spark.{role}.minMemoryOverhead"), Value(384))
    usual = Value(max(int(float(factor.number()) * heap), least), own.at("memory").path)
    total = heap + mebibytes(own.at("memoryOverhead"), conf.at(f"spark.{role}.memoryOverhead"), usual)
    if role == "executor" and language == "Python":
        total += mebibytes(conf.at("spark.executor.pyspark.memory"), Value(0))
    if role == "executor" and conf.at("spark.memory.offHeap.enabled").text().lower() == "true":
        total += mebibytes(conf.at("spark.memory.offHeap.size"), Value(0), unit=1)
    return total * _MI


def _others(pod: Value, role: str) -> list[Value]:
    """The template's containers other than Spark's own, which is `spark-kubernetes-ROLE` or else the first."""
    containers = pod.at("containers").items(MOST_CONTAINERS)
    named = (each for each in containers if each.at("name").data == f"spark-kubernetes-{role}")
    taken = next(named, containers[0] if containers else None)
    return [each for each in containers if each is not taken]


def _keys(spec: Value, role: str, key: str) -> dict[str, Any]:
    """A role's labels or annotations, from the three places where users write them."""
    own, prefix = spec.at(role), f"spark.kubernetes.{role}.{key}."
    keys = {name: value.data for name, value in own.at("template").at("metadata").at(f"{key}s").entries(_MOST_KEYS)}
    for name, value in spec.at("sparkConf").entries(_MOST_KEYS):
        if name.startswith(prefix):
            keys[name.removeprefix(prefix)] = value.data
    return keys | {name: value.data for name, value in own.at(f"{key}s").entries(_MOST_KEYS)}
