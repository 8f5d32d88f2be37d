"""Running a test on a clock that jumps to the next timer, so that its timing is exact and takes no time."""

import asyncio
import functools
import selectors
import time
from unittest.mock import patch


class SkippingSelector(selectors.DefaultSelector):
    now = 1000.0

    def select(self, timeout=None):
        # A loop that never waits must still see time pass.
        self.now += max(timeout, 0.001)
        return []


async def _without_a_thread(function, *arguments):
    """The clock would jump ahead of a real thread."""
    await asyncio.sleep(0)
    return function(*arguments)


def in_virtual_time(test):
    @functools.wraps(test)
    def run(**arguments):
        clock = SkippingSelector()
        loop = asyncio.SelectorEventLoop(clock)
        try:
            with (
                patch.object(time, "monotonic", lambda: clock.now),
                patch.object(asyncio, "to_thread", _without_a_thread),
            ):
                loop.run_until_complete(test(**arguments))
        finally:
            loop.close()

    return run
