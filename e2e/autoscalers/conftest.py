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
async def autoscaler(request, sandbox, team):
    async with request.param.open(sandbox, team) as running:
        yield running
