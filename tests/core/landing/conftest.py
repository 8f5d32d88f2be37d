import pytest

from tests.core.landing.cloud import Cloud


@pytest.fixture
def c():
    return Cloud()
