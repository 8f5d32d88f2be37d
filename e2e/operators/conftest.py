import pytest

from e2e.operators.running import Operator
from e2e.operators.samples import Trial


@pytest.fixture
async def trial(team, gatekeeper):
    await team.somewhere_to_run()
    return Trial(team, gatekeeper)


@pytest.fixture(scope="module")
async def jobset(sandbox):
    async with Operator.open("JOBSET", sandbox, "config/components/crd/bases/*.yaml") as operator:
        await operator.start_with_webhooks(
            "config.jobset.x-k8s.io/v1alpha1",
            "config/components/webhook/manifests.yaml",
            "jobset.sigs.k8s.io/jobset-name",
        )
        yield operator
