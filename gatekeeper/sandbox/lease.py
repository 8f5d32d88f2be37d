"""Sparing a new replica the wait for a leader that is known not to exist."""

from gatekeeper import names
from gatekeeper.sandbox.cluster import Cluster
from gatekeeper.sandbox.install import ensure_namespace


async def vacate_lease(cluster: Cluster) -> None:
    """Replace the controller's Lease with one that has no holder. No replica may be running.

    A replica takes such a Lease at once, where it would wait out a held or a missing one.
    """
    await ensure_namespace(cluster)
    # The last leader's settings are in its annotations.
    await cluster.delete("Lease", names.LEASE, names.PRODUCT)
    metadata = {"name": names.LEASE, "namespace": names.PRODUCT}
    await cluster.apply(
        {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": {"holderIdentity": ""}}
    )
