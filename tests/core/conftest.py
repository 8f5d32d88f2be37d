import gc

import pytest

from tests.core.world import World


@pytest.fixture
def w():
    """It also checks that the core leaves no cycle behind, since the leader's collector may never see it."""
    gc.collect(0)
    gc.disable()
    world = World()
    yield world
    gc.set_debug(gc.DEBUG_SAVEALL)
    gc.collect(0)
    gc.set_debug(0)
    gc.enable()
    kinds = {type(each) for each in gc.garbage}
    gc.garbage.clear()
    assert not {kind for kind in kinds if kind.__module__.startswith("gatekeeper.")}
