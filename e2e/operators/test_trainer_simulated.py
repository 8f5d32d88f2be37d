"""`simulate` against the pods that Kubeflow Trainer makes."""

import json

import pytest
import yaml

from e2e.operators.running import needs
from e2e.operators.test_trainer import trainer  # noqa: F401
from gatekeeper import names

# ruff: noqa: F811

pytestmark = [needs("TRAINER"), needs("JOBSET")]


@pytest.mark.parametrize(("name", "first"), [("torch", 3), ("deepspeed", 2)])
async def test_simulate_foretells_the_gang_of_a_train_job(trainer, trial, team, cli, tmp_path, name, first):
    (runtime,) = trainer.read(f"manifests/base/runtimes/{name}_distributed.yaml")
    await trainer.apply(runtime)
    queued = {"spec": {"template": {"metadata": {"annotations": {names.QUEUE: trial.queue}}}}}
    jobs = [
        {"name": each["name"], "template": queued} for each in runtime["spec"]["template"]["spec"]["replicatedJobs"]
    ]
    spec = {
        "runtimeRef": {"name": runtime["metadata"]["name"]},
        "trainer": {"numNodes": 3, "resourcesPerNode": {"requests": {"cpu": "2"}}},
        "runtimePatches": [
            {"manager": "example.com/queue", "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": jobs}}}}
        ],
    }
    job = {"apiVersion": runtime["apiVersion"], "kind": "TrainJob", "metadata": {"name": "train"}, "spec": spec}
    (file := tmp_path / "job.yaml").write_text(yaml.safe_dump_all([runtime, job]))
    (gang,) = json.loads((await cli("simulate", "-o", "json", str(file))).stdout)["gangs"]
    assert gang["minimum"] == {"cpu": "6", "pods": "3"}

    await trial.limit("5999m")
    await team.apply(job)
    await trial.waits(first)
    await trial.limit(6)
    await trial.runs(3, "6")
