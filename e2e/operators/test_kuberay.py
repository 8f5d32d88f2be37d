import pytest

from e2e.gangs.test_recipes import example
from e2e.harness.jobs import marker, until_held
from e2e.operators.running import Operator, needs
from e2e.operators.suspension import DEADLINE, WAYS, Life
from gatekeeper import names

pytestmark = needs("KUBERAY")
SAMPLES = "ray-operator/config/samples"


@pytest.fixture(scope="module")
async def kuberay(sandbox):
    async with Operator.open("KUBERAY", sandbox, "ray-operator/config/crd/bases/*.yaml") as operator:
        await operator.start(operator.program, "--enable-leader-election=false")
        yield operator


async def test_a_cluster(kuberay, trial):
    (sample,) = kuberay.read(f"{SAMPLES}/ray-cluster.sample.yaml")
    await trial.waits_then_runs(sample, "2", "6Gi", first=2, pods=2)


async def test_an_autoscaling_cluster_counts_its_sidecar_and_further_workers_come_singly(kuberay, trial, team):
    sample, _ = kuberay.read(f"{SAMPLES}/ray-cluster.autoscaler.yaml")
    await trial.waits_then_runs(sample, "1500m", "2560Mi", first=1, pods=1)
    await trial.limit("3500m")
    # As Ray's autoscaler would.
    sample["spec"]["workerGroupSpecs"][0]["replicas"] = 3
    await team.apply(sample)
    await team.expect(running=3, gated=1)


async def test_a_jobs_submitter_is_no_member_of_its_cluster(kuberay, trial, team):
    sample, _ = kuberay.read(f"{SAMPLES}/ray-job.sample.yaml")
    await trial.limit("200m", gangs="Auto")
    # The default submitter has no keys, so only a namespace's default puts it in a queue.
    await team.default_queue(trial.queue)
    await team.apply(sample)
    await trial.waits(2)
    await trial.limit("1199m", gangs="Auto")
    await trial.waits(2)
    await trial.limit("1200m", gangs="Auto")
    # The worker has only its init container's memory.
    await trial.runs(2, "1200m", "2304Mi", gated=1)
    await trial.limit("1700m", gangs="Auto")
    await team.expect(running=3)
    # No dashboard answers here, and the operator would try to stop the job through it.
    await team.cluster.patch("RayJob", "rayjob-sample", {"metadata": {"finalizers": None}}, team.namespace)


async def test_the_redis_clean_up_has_the_heads_keys_and_waits_for_no_gang(kuberay, trial, team):
    sample, *_ = kuberay.read(f"{SAMPLES}/ray-cluster.external-redis.yaml")
    await trial.waits_then_runs(sample, "2", "3Gi", first=2, pods=2)
    await trial.limit("200m")
    await team.cluster.delete("RayCluster", sample["metadata"]["name"], team.namespace)
    (name,) = (await team.expect(running=1, selector="ray.io/node-type=redis-cleanup", timeout=60))["running"]
    assert (await team.get("Pod", name))["metadata"]["annotations"][names.QUEUE] == trial.queue
    await team.finish(name)

    async def gone():
        return not await team.cluster.find("RayCluster", sample["metadata"]["name"], team.namespace)

    await team.cluster.until(gone, "the cluster to go")


async def test_our_example(kuberay, trial):
    await trial.waits_then_runs(example("ray.yaml"), "5500m", "12800Mi", first=3, pods=3)


@pytest.fixture
async def ray_job(kuberay, team):
    sample, _ = kuberay.read(f"{SAMPLES}/ray-job.sample.yaml")
    sample["spec"]["shutdownAfterJobFinishes"] = True
    yield sample
    # No dashboard answers here, and the operator would try to stop the job through it.
    await team.cluster.patch("RayJob", "rayjob-sample", {"metadata": {"finalizers": None}}, team.namespace)


@pytest.fixture
def life(ray_job, team, gatekeeper):
    """The head, a worker and the submitter. Only a dashboard could tell the operator that the job has ended."""
    ray_job["spec"]["activeDeadlineSeconds"] = DEADLINE
    return Life(team, gatekeeper, ray_job, cpu="1700m", pods=3)


@WAYS
async def test_a_rayjob_waits_suspended_and_is_reclaimed_with_no_failure(life, waiting, crashes):
    await life.waits_runs_and_is_reclaimed(waiting, crashes)


async def test_a_rayjob_that_has_room_again_while_its_pods_are_stopping_counts_no_failure(life):
    await life.has_room_again_before_its_pods_have_stopped()


async def test_a_rayjob_that_must_start_in_time_is_suspended_too(ray_job, team):
    await team.default_queue(await team.queue("q", max={"cpu": 0}))
    ray_job["spec"]["preRunningDeadlineSeconds"] = DEADLINE
    await team.apply(ray_job)
    await until_held(team, "rayjob-sample", "RayJob")


async def test_an_interactive_rayjob_waits_at_the_gate(ray_job, team):
    await team.default_queue(await team.queue("q", max={"cpu": 0}, waitingJobs="Suspend"))
    ray_job["spec"]["submissionMode"] = "InteractiveMode"
    del ray_job["spec"]["entrypoint"]
    await team.apply(ray_job)
    await team.expect(gated=2, settle=2)
    assert marker(await team.get("RayJob", "rayjob-sample")) is None
