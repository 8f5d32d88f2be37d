import os

import pytest

from e2e.autoscalers.running import ClusterAutoscaler, Karpenter


def _given(autoscaler, *variables):
    """It skips before any sandbox is started."""
    missing = not all(map(os.environ.get, variables))
    mark = pytest.mark.skipif(missing, reason=f"needs a real autoscaler: set {' and '.join(variables)}")
    return pytest.param(autoscaler, marks=mark, id=autoscaler.__name__)


@pytest.fixture(
    params=[_given(Karpenter, "KARPENTER_BIN", "KARPENTER_SRC"), _given(ClusterAutoscaler, "CLUSTER_AUTOSCALER_BIN")]
)
def kind(request):
    """Each autoscaler's class, for a test that has pools of its own."""
    return request.param


@pytest.fixture
async def autoscaler(kind, sandbox, team):
    async with kind.open(sandbox, team) as running:
        yield running
