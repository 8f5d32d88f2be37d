"""Volcano's Queues.

## From Volcano

- `capability` is `max`, and `parent` gives the path. `weight` is `weight`, which only orders queues.
- The larger of `deserved` and `guarantee` is `guaranteed`, and `guarantee` is `unlent` too.
- `reclaimable` is `eviction.whenBorrowing`, and `dequeueStrategy` is `backfillFor`.
"""

from typing import Any

from gatekeeper import names
from gatekeeper.core.model import resources
from gatekeeper.core.model.records import ROOT
from gatekeeper.importing.original import Original, is_requested
from gatekeeper.importing.plan import A_YEAR, Plan, present
from gatekeeper.importing.section import Section


def read(plan: Plan, queues: list[Original]) -> None:
    drafts = {queue.name: plan.add(str(queue), queue.document, queue.name) for queue in queues if queue.name != ROOT}
    for queue in queues:
        spec, parent = _spec(queue), queue.spec.get("parent", str) or ROOT
        if queue.document.text_at("status.state") in ("Closed", "Closing"):
            plan.losses.append(f"{queue}: status.state: it is closed; when you enforce, give it mode: Hold")
        if queue.name == ROOT:
            _read_root(plan, queue, spec, parent)
            continue
        if parent != ROOT and parent not in drafts:
            drafts[parent] = plan.add(f"Queue {parent}", queue.document, parent)
            queue.spec.lose("parent", f"{parent} is not in the input, so it gets no limits")
        drafts[queue.name].parent, drafts[queue.name].spec = drafts.get(parent), spec
    if drafts:
        plan.losses.append(f"a job's or PodGroup's spec.queue: give its pods the annotation {names.QUEUE}")
    if any("weight" in draft.spec for draft in drafts.values()):
        plan.losses.append("shares of the cluster by weight: here a weight only orders queues under a full ancestor")
    if any(draft.spec.get("eviction", {}).get("whenBorrowing") for draft in drafts.values()):
        plan.warnings.append(
            "reclaimable became eviction.whenBorrowing; remove that if Volcano's scheduler lacks the action reclaim"
        )


def _read_root(plan: Plan, queue: Original, spec: dict[str, Any], parent: str) -> None:
    """Import only the max of Volcano's root queue. Volcano makes the root itself, and nothing else in it matters."""
    if parent != ROOT:
        raise queue.spec.invalid("parent", f"{ROOT} can have no parent")
    if "guaranteed" in spec:
        queue.spec.lose("deserved", f"{ROOT} has no sibling to be guaranteed anything against")
    if "max" in spec:
        plan.set_root(str(queue), queue.document, {"max": spec["max"]})


def _spec(queue: Original) -> dict[str, Any]:
    spec = queue.spec
    # Volcano takes a capability of 0 in cpu or memory for no limit.
    most = {name: n for name, n in _amounts(spec.section("capability")).items() if n or name not in ("cpu", "memory")}
    guaranteed, guarantee = _amounts(spec.section("deserved")), spec.section("guarantee")
    resources.raise_to(guaranteed, reserved := _amounts(guarantee.section("resource")))
    spec.lose_if_set("priority", "queues are ordered by their guarantees, then by their shares")
    spec.lose_if_set("affinity", "to keep a queue on some nodes, give it a flavor")
    spec.lose_if_set("extendClusters", "a queue is in one cluster")
    spec.lose_if_set("type", "it has no equivalent")
    weight = spec.get("weight", int) or 1
    return present(
        max=resources.render(most),
        guaranteed=resources.render({name: amount for name, amount in guaranteed.items() if amount}),
        unlent=resources.render({name: amount for name, amount in reserved.items() if amount}),
        weight=weight != 1 and weight,
        backfillFor="0s" if spec.choice("dequeueStrategy", "traverse", "fifo") == "fifo" else A_YEAR,
        eviction={"whenBorrowing": spec.get("reclaimable", bool) is not False},
    )


def _amounts(listed: Section) -> dict[str, int]:
    found = {}
    for key in listed:
        prefix, _, device_class = key.partition("/")
        resource = f"{device_class}.deviceclass.resource.k8s.io/devices" if prefix == "deviceclass" else key
        if prefix.endswith(".deviceclass"):
            listed.lose(key, "devices are counted, but not their capacity")
        elif is_requested(resource):
            found[resource] = listed.amount(key) or 0
        else:
            listed.lose(key, "no pod can request it")
    return found
