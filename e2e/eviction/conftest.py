import pytest

from e2e.faults.proxy import Proxy


@pytest.fixture
async def proxy(sandbox):
    async with Proxy.open(sandbox) as proxy:
        yield proxy
