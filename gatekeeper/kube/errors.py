"""How a request can fail, and how long to wait before the next one."""

import random


class ClusterError(Exception):
    """A failure to use the cluster. Its text is one line, fit to show to a user."""

    #: The HTTP status, if the server answered with one, and the seconds that it asked us to wait before a retry.
    status = 0
    retry_after = 0.0


class Unreachable(ClusterError):
    """No answer came. A write may or may not have been applied."""


class Undecodable(ClusterError):
    """The API server's answer is not the JSON that was expected."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"cannot read what the API server sent: {cause}")
        self.cause = cause


class TooLarge(ClusterError):
    """The answer was longer than the caller's limit, and was abandoned."""


class ApiError(ClusterError):
    """The API server answered with an error status."""

    def __init__(self, status: int, message: str, retry_after: float = 0.0, budget: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after
        #: What the PodDisruptionBudget says, if one is the cause.
        self.budget = budget

    @property
    def transient(self) -> bool:
        """Whether the same request may succeed later with nobody stepping in."""
        return self.status in (408, 429) or self.status >= 500

    @property
    def is_final(self) -> bool:
        """Whether the write itself was refused, and not for bad credentials, a lost race or a transient fault."""
        return not self.transient and self.status not in (401, 409)

    @property
    def from_webhook(self) -> bool:
        """Whether an admission webhook refused the write, or failed.

        Admission comes before storage, so after a broken webhook's 500 the write is as surely unapplied as after a 403.
        """
        return "admission webhook" in str(self) or "failed calling webhook" in str(self)


class Backoff:
    """Exponential delays with jitter, never shorter than the server's `Retry-After`."""

    def __init__(self, first: float = 0.2, longest: float = 10.0) -> None:
        self._first = self._next = first
        self._longest = longest

    def reset(self) -> None:
        self._next = self._first

    def delay(self, error: ClusterError | None = None) -> float:
        delay = random.uniform(self._next / 2, self._next)
        self._next = min(self._next * 2, self._longest)
        return max(delay, error.retry_after) if error else delay
