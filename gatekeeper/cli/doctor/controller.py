"""Whether the controller runs, and leads."""

import asyncio
import time
from contextlib import suppress

from gatekeeper import names
from gatekeeper.cli.doctor import shapes
from gatekeeper.cli.doctor.facts import Facts
from gatekeeper.cli.doctor.report import REINSTALL, Findings, fault, ok, some, warning
from gatekeeper.kube import lease
from gatekeeper.kube.errors import ApiError
from gatekeeper.kube.listing import Listing

_SELECTOR = f"app.kubernetes.io/name={names.PRODUCT}"
#: The remedy for each reason that a replica's pod or the Deployment gives.
_REMEDIES = {
    "ErrImagePull": "Set image.repository to a registry that has the image, and imagePullSecrets if it needs them.",
    "ImagePullBackOff": "Set image.repository to a registry that has the image, and imagePullSecrets if it needs them.",
    "OOMKilled": "Raise resources.limits.memory.",
    "Unschedulable": "Add a node, or set tolerations. With hostNetwork, each replica needs a node of its own.",
    "FailedCreate": "Let the namespace admit the replicas.",
}


async def replicas(facts: Facts) -> Findings:
    home, deployment = await facts.home, await facts.deployment
    if deployment is None:
        if await _leader(facts):
            yield ok("There is no Deployment: the controller runs outside the cluster.")
        else:
            remedy = f"{REINSTALL} If you meant to remove it, gatekeeper uninstall releases the pods that still wait."
            yield fault(f"There is no Deployment {home}/{names.PRODUCT}.", remedy)
        return
    ready, wanted = deployment.status.ready_replicas, deployment.spec.replicas
    message = f"{ready} of {wanted} replicas in namespace {home} are ready."
    if not wanted:
        yield fault(
            "The Deployment is scaled to 0.", f"kubectl -n {home} scale deployment {names.PRODUCT} --replicas 2"
        )
    elif ready >= wanted:
        yield ok(message)
    else:
        causes = await _causes(facts, deployment)
        if causes:
            message += f" {some(f'{reason}: {text}' if text else reason for reason, text in causes.items())}"
        remedy = next((_REMEDIES[reason] for reason in _REMEDIES if reason in causes), _read_logs(home))
        yield (warning if ready else fault)(message, remedy)


async def _causes(facts: Facts, deployment: shapes.Deployment) -> dict[str, str]:
    """Why replicas are missing or not running: each reason, and any message."""
    causes = {each.reason: each.message for each in deployment.status.conditions if each.type == "ReplicaFailure"}
    path = f"/api/v1/namespaces/{await facts.home}/pods"
    with suppress(ApiError):
        async for pod in Listing(facts.client, path, shapes.Replica, {"labelSelector": _SELECTOR}):
            causes |= {each.reason: each.message for each in pod.status.conditions if each.reason == "Unschedulable"}
            for container in pod.status.container_statuses:
                if "running" not in container.state:
                    causes |= {
                        state.reason: "" for state in (*container.state.values(), *container.last_state.values())
                    }
    return causes


async def leader(facts: Facts) -> Findings:
    await _wait_for_first_lease(facts)
    if holder := await _leader(facts):
        yield ok(f"{holder} holds the Lease.")
    else:
        remedy = f"{_read_logs(await facts.home)} Meanwhile, gatekeeper release POD frees an urgent pod."
        yield fault("No replica holds the Lease, so no pod is released.", remedy)


async def _wait_for_first_lease(facts: Facts) -> None:
    """Give ready replicas time to create a missing Lease. After an install they first wait for one lease's length."""
    ends = time.monotonic() + lease.DURATION + 2 * lease.RENEW_EVERY
    while await facts.lease() is None and time.monotonic() < ends:
        deployment = await facts.deployment
        if not (deployment and deployment.status.ready_replicas):
            return
        await asyncio.sleep(lease.POLL_EVERY)


async def _leader(facts: Facts) -> str | None:
    record = await facts.lease()
    if record is None or not record.spec.holder_identity or not record.spec.renew_time:
        return None
    if abs(time.time() - record.spec.renew_time.timestamp()) < record.spec.lease_duration_seconds:
        return record.spec.holder_identity
    # Our clock may be the one that is wrong.
    await asyncio.sleep(2 * lease.RENEW_EVERY)
    later = await facts.lease()
    return later.spec.holder_identity if later and later.spec.renew_time != record.spec.renew_time else None


def _read_logs(home: str) -> str:
    return f"Look for the cause in kubectl -n {home} logs -l {_SELECTOR} --prefix."
