"""Kubeflow's training operator. Its samples have no requests, so each test adds some."""

import shutil

import pytest

from e2e.gangs.test_recipes import example
from e2e.operators import samples
from e2e.operators.running import Operator, needs
from e2e.operators.samples import request
from e2e.operators.suspension import DEADLINE, WAYS, Life

pytestmark = needs("TRAINING")

# It waits for a certificate at a fixed path under /tmp, so its home is mounted there, for it alone.
# The program may be under the real /tmp, so it is opened first.
_OWN_TMP = 'exec 3<"$0"; mount --bind "$HOME" /tmp && exec /proc/self/fd/3 "$@"'


@pytest.fixture(scope="module")
async def training(sandbox):
    definitions = (f"manifests/base/crds/kubeflow.org_{plural}.yaml" for plural in ("pytorchjobs", "tfjobs"))
    async with Operator.open("TRAINING", sandbox, *definitions) as operator:
        operator.write_certificate(operator.home / "k8s-webhook-server" / "serving-certs")
        shutil.copy(sandbox.certificate, operator.home / "ca.crt")
        kubeconfig = sandbox.kubeconfig.read_text().replace(str(sandbox.certificate), "ca.crt")
        (operator.home / "kubeconfig").write_text(kubeconfig)
        secret = {"name": "training-operator-webhook-cert", "namespace": "default"}
        await operator.apply({"apiVersion": "v1", "kind": "Secret", "metadata": secret})
        await operator.start(
            *("unshare", "--mount", "sh", "-c", _OWN_TMP),
            *(operator.program, "--enable-scheme=pytorchjob", "--enable-scheme=tfjob"),
            KUBECONFIG="/tmp/kubeconfig",
            MY_POD_NAMESPACE="default",
        )
        yield operator


async def test_a_pytorchjob(training, trial):
    (sample,) = training.read("examples/pytorch/simple.yaml")
    request(sample, 1, 2)
    await trial.waits_then_runs(sample, "3", "3Gi", first=2, pods=2)


async def test_a_pytorch_worker_with_no_requests_has_those_of_its_init_container(training, trial):
    (sample,) = training.read("examples/pytorch/simple.yaml")
    request(sample["spec"]["pytorchReplicaSpecs"]["Master"], 1)
    await trial.waits_then_runs(sample, "1050m", "1034Mi", first=2, pods=2)


async def test_an_elastic_pytorchjob_starts_with_its_least_workers(training, trial):
    (sample,) = training.read("examples/pytorch/elastic/echo/echo.yaml")
    request(sample, 2)
    await trial.limit(1)
    await trial.submit(sample)
    await trial.waits(2)
    await trial.limit(2)
    await trial.runs(1, "2", gated=1)


async def test_a_tfjob(training, trial):
    (sample,) = training.read("examples/tensorflow/dist-mnist/tf_job_mnist.yaml")
    request(sample, 1, 2, 3)
    await trial.waits_then_runs(sample, "9", "9Gi", first=4, pods=4)


async def test_our_example(training, trial):
    await trial.waits_then_runs(example("pytorchjob.yaml"), "6", "6Gi", first=3, pods=3)


@pytest.fixture(params=["PyTorchJob", "TFJob"])
def life(request, training, team, gatekeeper):
    file, cpus, cpu, pods = {
        "PyTorchJob": ("pytorch/simple.yaml", (1, 2), 3, 2),
        "TFJob": ("tensorflow/dist-mnist/tf_job_mnist.yaml", (1, 2, 3), 9, 4),
    }[request.param]
    (sample,) = training.read(f"examples/{file}")
    samples.request(sample, *cpus)
    sample["spec"]["runPolicy"] = {"backoffLimit": 0, "activeDeadlineSeconds": DEADLINE}
    return Life(team, gatekeeper, sample, cpu=cpu, pods=pods)


@WAYS
async def test_a_job_waits_suspended_and_is_reclaimed_with_no_failure(life, waiting, crashes):
    await life.waits_runs_and_is_reclaimed(waiting, crashes)
    await life.succeeds()


async def test_a_job_that_has_room_again_while_its_pods_are_stopping_counts_no_failure(life):
    await life.has_room_again_before_its_pods_have_stopped()
    await life.succeeds()


@pytest.mark.parametrize("life", ["PyTorchJob"], indirect=True)
async def test_a_job_is_not_resumed_while_a_pod_that_has_ended_is_still_there(life, team, cli):
    await life.has_room_again_while_an_ended_pod_lingers(cli)
    await life.succeeds()
