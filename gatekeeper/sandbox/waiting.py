"""Waiting for a condition, and running tasks in the background meanwhile."""

import asyncio
import inspect
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar, overload

from gatekeeper.kube.errors import ApiError, ClusterError, Unreachable

T = TypeVar("T")


@overload
async def until(predicate: Callable[[], Awaitable[T | None]], what: str, timeout: float = ...) -> T: ...
@overload
async def until(predicate: Callable[[], T | None], what: str, timeout: float = ...) -> T: ...
async def until(predicate: Callable[[], Any], what: str, timeout: float = 30) -> Any:
    """Poll until `predicate` returns something true, and return that.

    A failed request or assertion means "not yet", and the last one is quoted if time runs out.
    """
    deadline, pause = time.monotonic() + timeout, 0.01
    while True:
        try:
            result = predicate()
            if seen := (await result if inspect.isawaitable(result) else result):
                return seen
            last = repr(seen)
        except (ApiError, Unreachable, AssertionError) as error:
            last = str(error)
        if time.monotonic() > deadline:
            raise ClusterError(f"waited {timeout:g} s for {what}; last saw: {last}")
        await asyncio.sleep(pause)
        pause = min(pause * 1.5, 0.2)


@asynccontextmanager
async def in_background(*work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Run `work` for as long as the block does. A failure of either ends both, and is raised as itself."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(coroutine) for coroutine in work]
            yield
            for task in tasks:
                task.cancel()
    except BaseExceptionGroup as failures:
        first, *others = failures.exceptions
        raise first from (failures if others else first.__cause__)
