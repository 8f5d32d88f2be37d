import re

import pytest


@pytest.mark.sandbox
async def test_the_demo_shows_what_an_autoscaler_would_buy_without_the_gate_and_with_it(cli, version):
    shown = (await cli("demo", "--kubernetes", version, kubeconfig="/nonexistent", timeout=600)).stdout
    assert re.findall(r"would buy nodes for: (\d+)", shown) == ["2", "0", "0", "0"]
    assert "this pod's gang of 3" in shown
