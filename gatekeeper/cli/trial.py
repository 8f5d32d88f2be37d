"""A dry run of a pod, which shows what the API server does to a namespace's new pods."""

import re
from urllib.parse import quote

from gatekeeper import names
from gatekeeper.kube import wire
from gatekeeper.kube.client import Client
from gatekeeper.kube.decoding import decode
from gatekeeper.sources.pods import pods

_BY_US = re.compile(rf"""(webhook|policy) ["'][-a-z.]*{names.PRODUCT}""", re.IGNORECASE)


async def gets_the_gate(client: Client, namespace: str) -> bool:
    """Whether a new pod of a queue would be gated. Raises ApiError if the pod would be refused."""
    path = f"/api/v1/namespaces/{quote(namespace, safe='')}/pods"
    return pods.is_gated(decode(await client.request("POST", path, _pod(), params={"dryRun": "All"}), wire.Pod))


def is_ours(refusal: str) -> bool:
    """Whether the API server's message blames our webhook or one of our policies."""
    return _BY_US.search(refusal) is not None


def is_outage(refusal: str) -> bool:
    """Whether the API server's message says that our webhook did not answer."""
    return is_ours(refusal) and "failed calling webhook" in refusal


def _pod() -> dict[str, object]:
    """The trial pod, which should get the gate both with QuotaQueues and in front of YuniKorn.

    The pod meets the restricted Pod Security Standard, and has the requests and limits that a ResourceQuota demands.
    """
    amounts = {"cpu": "100m", "memory": "128Mi"}
    container = {
        "name": "main",
        "image": "never-pulled:1",
        "resources": {"requests": amounts, "limits": amounts},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    return {
        "metadata": {"generateName": "doctor-", "annotations": {names.QUEUE: "doctor"}},
        "spec": {
            "schedulerName": pods.YUNIKORN,
            "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [container],
        },
    }
