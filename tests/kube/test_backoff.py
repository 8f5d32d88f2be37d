from gatekeeper.kube.errors import ApiError, Backoff


def test_delays_grow_to_their_limit_and_start_afresh_after_a_success():
    backoff = Backoff(first=1, longest=8)
    for ceiling in (1, 2, 4, 8, 8):
        assert ceiling / 2 <= backoff.delay() <= ceiling
    backoff.reset()
    assert backoff.delay() <= 1


def test_retry_after_overrides_the_limit():
    assert Backoff(longest=5).delay(ApiError(429, "busy", retry_after=30)) == 30
