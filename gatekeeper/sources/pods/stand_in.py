"""A pod template that stands for pods of one shape, so that an autoscaler can work out which nodes they need."""

from typing import Any

from gatekeeper.core.model import quantity
from gatekeeper.core.model.records import Constraints, Shape
from gatekeeper.core.model.resources import PODS
from gatekeeper.core.model.selectors import Term
from gatekeeper.kube import wire
from gatekeeper.sources import forms
from gatekeeper.sources.pods import constraints


def template(shape: Shape, nodes: Term, sample: wire.CustomObject | None) -> dict[str, Any]:
    """`nodes` narrows the shape's flavor. `sample` is a live pod, for what the core does not know of its placement."""
    own, flavor = shape.constraints or Constraints(), shape.flavor
    requests = {name: quantity.render(name, amount) for name, amount in shape.size.items() if name != PODS}
    limits = {name: text for name, text in requests.items() if name not in forms.OVERCOMMITTED}
    terms = [term + (flavor.nodes if flavor else ()) + nodes for term in own.terms or ((),)]
    required = {"nodeSelectorTerms": [{"matchExpressions": [it._asdict() for it in term]} for term in terms]}
    live: dict[str, Any] = sample.spec if sample else {}
    affinity = {
        **live.get("affinity", {}),
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required},
    }
    all_ports = (port for each in live.get("containers", ()) for port in each.get("ports", ()))
    ports = [port | {"name": ""} for port in all_ports if "hostPort" in port]
    container = {"name": "main", "image": "none", "resources": {"requests": requests, "limits": limits}, "ports": ports}
    spec: dict[str, Any] = {
        **{key: live[key] for key in ("topologySpreadConstraints", "resourceClaims") if key in live},
        "containers": [container],
        "nodeSelector": constraints.node_selector(own),
        "affinity": affinity,
        "tolerations": [*shape.tolerations, *(flavor.tolerations if flavor else ())],
    }
    return {"metadata": {"labels": sample.metadata.labels if sample else {}}, "spec": spec}
