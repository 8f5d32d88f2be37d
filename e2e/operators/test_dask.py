"""The program is the `kopf` beside dask-kubernetes. The samples have no requests, so each test adds some."""

import pytest

from e2e.gangs.test_recipes import example
from e2e.operators.running import Operator, needs
from e2e.operators.samples import request
from gatekeeper import names

pytestmark = needs("DASK")
SAMPLES = "dask_kubernetes/operator/controller/tests/resources"


@pytest.fixture(scope="module")
async def dask(sandbox):
    async with Operator.open("DASK", sandbox, "dask_kubernetes/operator/deployment/helm/*/crds/*.yaml") as operator:
        module = "dask_kubernetes.operator.controller"
        await operator.start(operator.program, "run", "--module", module, "--all-namespaces", "--standalone")
        yield operator


async def test_the_keys_on_a_cluster_make_one_gang_of_its_deployments(dask, trial):
    (sample,) = dask.read(f"{SAMPLES}/simplecluster.yaml")
    request(sample, 2, 1)
    await trial.waits_then_runs(sample, "5", "5Gi", first=3, pods=3, on=[sample])


async def test_a_jobs_runner_is_beyond_its_clusters_minimum(dask, trial, team):
    (sample,) = dask.read(f"{SAMPLES}/simplejob.yaml")
    request(sample, 3, 2, 1)
    await trial.limit(4)
    await trial.submit(sample, on=[sample])
    await trial.waits(4)
    await trial.limit(5)
    await trial.runs(3, "5", gated={"simple-job-runner"})
    await trial.limit(8)
    await team.expect(running=4)


async def test_our_example(dask, trial):
    cluster = example("dask.yaml")
    await trial.waits_then_runs(cluster, "5", "10Gi", first=3, pods=3, on=[cluster])


async def test_a_gang_size_takes_in_the_runner(dask, trial, team):
    (sample,) = dask.read(f"{SAMPLES}/simplejob.yaml")
    request(sample, 3, 2, 1)
    sample["metadata"]["annotations"] |= {names.QUEUE: trial.queue, names.GANG_SIZE: "4"}
    await trial.limit(7)
    await team.apply(sample)
    await trial.waits(4)
    await trial.limit(8)
    await team.expect(running=4)
