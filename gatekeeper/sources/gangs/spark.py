"""The pod that Spark makes for a driver or an executor, whose size and constraints are in no one template."""

from typing import Any

from gatekeeper.sources.gangs.templates import MOST_CONTAINERS, Reader
from gatekeeper.sources.gangs.values import Value, first

_MI = 2**20
#: Limit (automatic gangs): Entries in a SparkApplication's `sparkConf`, or in another of its maps or its tolerations.
_MOST_KEYS = 4096


def template(spec: Value, which: Value) -> Value:
    """Build the pod template of a driver or an executor from a SparkApplication's `spec`.

    Spark starts from the role's `template`, and applies `sparkConf` and then the typed fields, as the operator's
    command line orders them. The operator's webhook comes last.
    """
    role = which.name()
    own = spec.at(role)
    given = own.at("template").at("spec")
    main, others = _containers(given, role)
    others += own.at("sidecars").items(MOST_CONTAINERS)
    init = [each for holder in (given, own) for each in holder.at("initContainers").items(MOST_CONTAINERS)]
    # Check the containers here, where a problem can still name the field that the user wrote.
    reader = Reader()
    for container in (main, *others, *init):
        reader.container(container)
    pod = _map(given) | {
        "containers": [{"resources": _resources(spec, role, main.at("resources"))}, *(each.data for each in others)],
        "initContainers": [each.data for each in init],
        "priorityClassName": first(own.at("priorityClassName"), given.at("priorityClassName")).text(),
        "nodeSelector": _selector(spec, role),
        # The webhook replaces the whole affinity, and adds to the tolerations.
        "affinity": first(own.at("affinity"), given.at("affinity")).data,
        "tolerations": [it.data for holder in (given, own) for it in holder.at("tolerations").items(_MOST_KEYS)],
    }
    metadata = {f"{key}s": _keys(spec, role, key) for key in ("label", "annotation")}
    return Value({"metadata": metadata, "spec": pod}, own.path)


def _resources(spec: Value, role: str, given: Value) -> dict[str, Any]:
    """The requests and limits of Spark's own container. Those of the template stay unless Spark sets the same."""
    own, conf = spec.at(role), spec.at("sparkConf")
    cpu = first(
        own.at("coreRequest"),
        conf.at(f"spark.kubernetes.{role}.request.cores"),
        own.at("cores"),
        conf.at(f"spark.{role}.cores"),
        Value(1),
    )
    memory = Value(_memory(spec, role), own.at("memory").path)
    requests = _map(given.at("requests")) | {"cpu": cpu.quantity(), "memory": memory.quantity()}
    limit = first(own.at("memoryLimit"), memory)
    limits = _map(given.at("limits")) | {"memory": Value(limit.bytes(), limit.path).quantity()}
    if (cores := first(own.at("coreLimit"), conf.at(f"spark.kubernetes.{role}.limit.cores"))).data is not None:
        limits["cpu"] = cores.quantity()
    for key, amount in _under(conf, f"spark.{role}.resource.").items():
        name, _, field = key.partition(".")
        if field == "amount" and amount.count():
            limits[f"{conf.at(f'spark.{role}.resource.{name}.vendor').name()}/{name}"] = amount.quantity()
    gpu = own.at("gpu")
    if gpu.at("name").text() and first(gpu.at("quantity"), Value(0)).number() > 0:
        limits[gpu.at("name").text()] = gpu.at("quantity").quantity()
    return {"requests": requests, "limits": limits}


def _selector(spec: Value, role: str) -> dict[str, Any]:
    """A role's node selector. Of the five places where users write it, the later ones win."""
    own, conf = spec.at(role), spec.at("sparkConf")
    return (
        _map(own.at("template").at("spec").at("nodeSelector"))
        | _data(_under(conf, "spark.kubernetes.node.selector."))
        | _map(spec.at("nodeSelector"))
        | _data(_under(conf, f"spark.kubernetes.{role}.node.selector."))
        | _map(own.at("nodeSelector"))
    )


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


def _containers(pod: Value, role: str) -> tuple[Value, list[Value]]:
    """Spark's own container in a template, which is `spark-kubernetes-ROLE` or else the first; and the others."""
    containers = pod.at("containers").items(MOST_CONTAINERS)
    named = (each for each in containers if each.at("name").data == f"spark-kubernetes-{role}")
    main = next(named, containers[0] if containers else Value(None))
    return main, [each for each in containers if each is not main]


def _keys(spec: Value, role: str, key: str) -> dict[str, Any]:
    """A role's labels or annotations, from the three places where users write them."""
    own, in_conf = spec.at(role), _under(spec.at("sparkConf"), f"spark.kubernetes.{role}.{key}.")
    return _map(own.at("template").at("metadata").at(f"{key}s")) | _data(in_conf) | _map(own.at(f"{key}s"))


def _under(conf: Value, prefix: str) -> dict[str, Value]:
    """The settings whose names have a prefix, by the rest of their names."""
    return {name.removeprefix(prefix): value for name, value in conf.entries(_MOST_KEYS) if name.startswith(prefix)}


def _map(value: Value) -> dict[str, Any]:
    return _data(dict(value.entries(_MOST_KEYS)))


def _data(values: dict[str, Value]) -> dict[str, Any]:
    return {key: value.data for key, value in values.items()}
