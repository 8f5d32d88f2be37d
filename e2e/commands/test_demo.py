import re

import pytest

from gatekeeper.sandbox.programs import cache_directory


@pytest.mark.sandbox
async def test_the_demo_shows_what_an_autoscaler_would_buy_without_the_gate_and_with_it(cli, version):
    # The command's home is empty, so it would fetch every program again.
    env = {"XDG_CACHE_HOME": str(cache_directory().parent)}
    shown = (await cli("demo", "--kubernetes", version, kubeconfig="/nonexistent", env=env, timeout=600)).stdout
    assert re.findall(r"would buy nodes for: (\d+)", shown) == ["2", "0", "0", "0", "0"]
    assert re.findall(r"do no work: (\d+)", shown) == ["2", "0"]
    assert re.findall(r"train-\S+ +Running +on (\w+)", shown) == ["b200"] * 2 + ["h200"] * 4
    assert "this pod's gang of 3" in shown
    assert re.findall(r"gpu\d +(.*\S)", re.sub(" +", " ", shown)) == [
        "Running on l4-node",
        "Running on h100-node",
        "SchedulingGated",
    ]
