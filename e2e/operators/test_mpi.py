import pytest

from e2e.gangs.test_recipes import example
from e2e.operators.running import Operator, needs
from e2e.operators.suspension import DEADLINE, WAYS, Life

pytestmark = needs("MPI")


@pytest.fixture(scope="module")
async def mpi(sandbox):
    async with Operator.open("MPI", sandbox, "manifests/base/kubeflow.org_mpijobs.yaml") as operator:
        await operator.start(operator.program, "--lock-namespace=default")
        yield operator


async def test_the_launcher_and_the_workers_are_one_gang_although_their_owners_differ(mpi, trial):
    (sample,) = mpi.read("examples/v2beta1/pi/pi.yaml")
    await trial.waits_then_runs(sample, "3", "3Gi", first=3, pods=3)


async def test_workers_that_must_be_ready_first_wait_for_room_for_their_launcher(mpi, trial):
    (sample,) = mpi.read("examples/v2beta1/pi/pi.yaml")
    # No sample has this.
    sample["spec"]["launcherCreationPolicy"] = "WaitForWorkersReady"
    await trial.waits_then_runs(sample, "3", "3Gi", first=2, pods=3)


async def test_our_example(mpi, trial):
    await trial.waits_then_runs(example("mpi.yaml"), "5", "5Gi", first=4, pods=5)


async def test_the_workers_give_their_quota_back_when_the_launcher_ends(mpi, team):
    await team.somewhere_to_run()
    job = example("mpi.yaml")
    assert "cleanPodPolicy" not in job["spec"].get("runPolicy", {})
    queue = await team.queue("q", max={"cpu": 5})
    await team.default_queue(queue)
    for role in job["spec"]["mpiReplicaSpecs"].values():
        role["template"].pop("metadata", None)
    job["metadata"]["namespace"] = team.namespace
    await team.apply(job)
    await team.expect(released=5)
    await team.pod("next", cpu=4)
    (launcher,) = (
        pod for pod in await team.cluster.list("Pod", team.namespace) if "launcher" in pod["metadata"]["name"]
    )
    await team.finish(launcher["metadata"]["name"])
    await team.expect(released={"next"})


@pytest.fixture
def life(mpi, team, gatekeeper):
    (sample,) = mpi.read("examples/v2beta1/pi/pi.yaml")
    sample["spec"]["runPolicy"] |= {"backoffLimit": 0, "activeDeadlineSeconds": DEADLINE}
    return Life(team, gatekeeper, sample, cpu=3, pods=3)


@WAYS
async def test_an_mpijob_waits_suspended_and_is_reclaimed_with_no_failure(life, waiting, crashes):
    await life.waits_runs_and_is_reclaimed(waiting, crashes)
    await life.succeeds()


async def test_an_mpijob_that_has_room_again_while_its_pods_are_stopping_counts_no_failure(life):
    await life.has_room_again_before_its_pods_have_stopped()
    await life.succeeds()
