"""Kubeflow Trainer, whose TrainJob runs as a JobSet."""

import pytest
import yaml

from e2e.operators.running import Operator, needs
from e2e.operators.suspension import DEADLINE, WAYS, Life

pytestmark = [needs("TRAINER"), needs("JOBSET")]

_CONFIG = {
    "apiVersion": "config.trainer.kubeflow.org/v1alpha1",
    "kind": "Configuration",
    "certManagement": {"enable": False},
    "metrics": {"bindAddress": "0"},
}


@pytest.fixture(scope="module")
async def trainer(sandbox, jobset):
    async with Operator.open("TRAINER", sandbox, "manifests/base/crds/trainer*.yaml") as operator:
        operator.write_certificate(operator.home / "k8s-webhook-server" / "serving-certs")
        (config := operator.home / "config.yaml").write_text(yaml.safe_dump(_CONFIG))
        await operator.start(operator.program, f"--config={config}", TMPDIR=str(operator.home))
        yield operator


@pytest.fixture
def life(trainer, team, gatekeeper):
    (runtime,) = trainer.read("manifests/base/runtimes/torch_distributed.yaml")
    runtime |= {"kind": "TrainingRuntime", "metadata": {"name": "torch"}}
    runtime["spec"]["template"]["spec"]["replicatedJobs"][0]["template"]["spec"]["backoffLimit"] = 0
    spec = {
        "runtimeRef": {"kind": "TrainingRuntime", "name": "torch"},
        "trainer": {"numNodes": 2, "resourcesPerNode": {"requests": {"cpu": "1"}}},
        "activeDeadlineSeconds": DEADLINE,
    }
    sample = {"apiVersion": runtime["apiVersion"], "kind": "TrainJob", "metadata": {"name": "train"}, "spec": spec}
    return Life(team, gatekeeper, sample, runtime, cpu=2, pods=2)


@WAYS
async def test_a_trainjob_waits_suspended_and_is_reclaimed_with_no_failure(life, waiting, crashes):
    await life.waits_runs_and_is_reclaimed(waiting, crashes)
    await life.succeeds()


async def test_a_trainjob_that_has_room_again_while_its_pods_are_stopping_counts_no_failure(life):
    await life.has_room_again_before_its_pods_have_stopped()
    await life.succeeds()
