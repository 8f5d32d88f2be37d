"""A gang's roles, and a pod's volumes, choose flavors on the real API server and scheduler."""

import pytest

from e2e.quota.test_flavors import GPU, POOL, given, within
from gatekeeper import names
from gatekeeper.sources.volumes import ZONE

pytestmark = pytest.mark.sandbox


async def test_a_head_stays_off_the_flavor_that_its_workers_fill(team):
    plain, accelerated = [await team.flavor(name, {POOL: name}) for name in ("plain", "accelerated")]
    await team.node("plain", cpu=20, labels={POOL: "plain"})
    await team.node("accelerated", cpu=16, labels={POOL: "accelerated"}, allocatable={GPU: 2})
    flavors = [{"name": plain, "max": {"cpu": 20, GPU: 0}}, {"name": accelerated, "max": {"cpu": 16, GPU: 2}}]
    gang = {"queue": await team.queue("ml", flavors=flavors)}
    gang["annotations"] = {names.APPLICATION: "ray", names.GANG_SIZE: "3"}
    await team.pod("head", cpu=4, **gang)
    for name in ("w1", "w2"):
        await team.pod(name, cpu=8, gpu=1, **gang)
    await team.expect(running=3)
    assert await given(team) == {"head": "plain", "w1": "accelerated", "w2": "accelerated"}


async def test_a_replica_gets_the_zone_that_its_volume_is_bound_in(team):
    flavors = [{"name": await team.flavor(zone, {ZONE: zone})} for zone in "ab"]
    for zone in "ab":
        await team.node(zone, labels={ZONE: zone})
    size, common = {"storage": "1Gi"}, {"accessModes": ["ReadWriteOnce"], "storageClassName": team.namespace}
    reach = {"required": {"nodeSelectorTerms": [{"matchExpressions": [within(ZONE, "b")]}]}}
    disk = {"capacity": size, "csi": {"driver": "example.com", "volumeHandle": "disk"}, "nodeAffinity": reach}
    metadata = {"name": f"{team.prefix}disk"}
    await team.apply({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": common | disk})
    claim = {"metadata": {"name": "data"}, "spec": common | {"resources": {"requests": size}}}
    queue = await team.queue("db", flavors=flavors)
    await team.statefulset("db", queue=queue, cpu=1, statefulset={"volumeClaimTemplates": [claim]})
    await team.expect(running=["db-0"])
    assert await given(team) == {"db-0": "b"}
