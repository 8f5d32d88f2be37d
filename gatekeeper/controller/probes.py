"""/healthz and /readyz."""

import time
from collections.abc import Awaitable, Callable

from aiohttp import web

#: Seconds without a beat until a loop is stuck. Each loop beats every few seconds, whatever the API server does.
STUCK_AFTER = 45.0


class Health:
    """Tracks each loop's heartbeat, to catch a task that hangs while the event loop still runs.

    A blocked event loop fails its probe anyway, by not answering.
    """

    def __init__(self) -> None:
        self._beats: dict[str, float] = {}

    def beat(self, loop: str) -> None:
        self._beats[loop] = time.monotonic()

    def retire(self, loop: str) -> None:
        self._beats.pop(loop, None)

    def problem(self) -> str | None:
        stuck = (loop for loop, last in self._beats.items() if time.monotonic() - last > STUCK_AFTER)
        return next((f"the {loop} loop is stuck" for loop in stuck), None)


def application(health: Health, not_ready: Callable[[], str | None]) -> web.Application:
    def probe(problem: Callable[[], str | None]) -> Callable[[web.Request], Awaitable[web.Response]]:
        async def handle(request: web.Request) -> web.Response:
            text = problem()
            return web.Response(status=503 if text else 200, text=f"{text or 'ok'}\n")

        return handle

    routes = web.Application()
    routes.router.add_get("/healthz", probe(health.problem))
    routes.router.add_get("/readyz", probe(not_ready))
    return routes
