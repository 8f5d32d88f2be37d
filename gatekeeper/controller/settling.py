"""The writes that may still be applied. A leader waits for them before it hands its lease over."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

from gatekeeper.kube.errors import ApiError, ClusterError


def is_certain(error: ClusterError) -> bool:
    """Whether the error proves that the write was not applied."""
    return isinstance(error, ApiError) and (error.from_webhook if error.status >= 500 else error.status != 408)


class Settling:
    def __init__(self) -> None:
        self._in_flight, self._until = 0, 0.0

    @contextmanager
    def write(self, timeout: float) -> Iterator[None]:
        """Surround one write. If it gets no clear answer, it may be applied until its timeout."""
        settles = time.monotonic() + timeout
        self._in_flight += 1
        try:
            yield
        except ClusterError as error:
            if not is_certain(error):
                self._until = max(self._until, settles)
            raise
        finally:
            self._in_flight -= 1

    async def settled(self) -> None:
        while self._in_flight or time.monotonic() < self._until:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
