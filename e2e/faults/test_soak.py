"""A short `make soak`, with no Job controller. It has a control plane to itself, since it restarts the API server."""

import pytest

from e2e.faults.faults import MIX
from e2e.faults.soak import on_its_own_cluster


@pytest.mark.sandbox
async def test_the_promises_hold_through_one_fault_of_each_kind(version):
    figures = await on_its_own_cluster(version, jobs=False, seed=1, pods=600, faults=len(MIX) - 1)
    assert figures["faults"].keys() == MIX.keys() - {"silence_the_pod_watch"}
    # Otherwise the limits never bound, and the run showed nothing.
    assert any(figures["releases that filled a limit"].values())
    assert figures["evictions"]
