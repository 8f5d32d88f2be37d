"""Pods that a real kubelet can run as well as a simulated one."""

from gatekeeper import names
from gatekeeper.sandbox.kubelets import EXIT_CODE

IMAGE = "busybox:1.37"

# Does for real what the simulated kubelets report: exits with the annotation's code, or 143 if deleted.
_SCRIPT = "trap 'exit 143' TERM; until [ -s /pod/exit ]; do sleep 0.2; done; exit $(cat /pod/exit)"
_EXIT_FILE = {"path": "exit", "fieldRef": {"fieldPath": f"metadata.annotations['{EXIT_CODE}']"}}


def container(name="main", *, cpu=None, memory=None, gpu=None, requests=None, limits=None, **fields):
    """`fields` are the container's own, such as `restartPolicy="Always"` for a sidecar."""
    requests = {"cpu": cpu, "memory": memory, **(requests or {})}
    # An extended resource must be given as a limit, which is then its request too.
    limits = {"nvidia.com/gpu": gpu, **(limits or {})}
    return {
        "name": name,
        "image": IMAGE,
        "command": ["sh", "-c", _SCRIPT],
        "volumeMounts": [{"name": "pod", "mountPath": "/pod"}],
        "resources": {"requests": _quantities(requests), "limits": _quantities(limits)},
        **fields,
    }


def template(
    *,
    queue=None,
    cpu=None,
    memory=None,
    gpu=None,
    requests=None,
    limits=None,
    annotations=None,
    labels=None,
    node=None,
    spec=None,
    restart="Never",
):
    """A pod's metadata and spec. `node` becomes a node selector; the fields in `spec` replace ours."""
    return {
        "metadata": {
            "annotations": {**({names.QUEUE: queue} if queue else {}), **(annotations or {})},
            "labels": dict(labels or {}),
        },
        "spec": {
            "restartPolicy": restart,
            "automountServiceAccountToken": False,
            "containers": [container(cpu=cpu, memory=memory, gpu=gpu, requests=requests, limits=limits)],
            "volumes": [{"name": "pod", "downwardAPI": {"items": [_EXIT_FILE]}}],
            **({"nodeSelector": {"kubernetes.io/hostname": node}} if node else {}),
            **(spec or {}),
        },
    }


def is_gated(pod):
    return {"name": names.GATE} in pod["spec"].get("schedulingGates", ())


def is_live(pod):
    return pod["status"]["phase"] not in ("Succeeded", "Failed") and "deletionTimestamp" not in pod["metadata"]


def condition(obj, kind):
    """An object's condition of that type, or an empty dict."""
    return next((c for c in obj.get("status", {}).get("conditions", ()) if c["type"] == kind), {})


def _quantities(amounts):
    return {resource: str(amount) for resource, amount in amounts.items() if amount is not None}
