"""The HTTP routes of /metrics: the one that demands a token, and the open one."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from http import HTTPStatus

from aiohttp import hdrs, web
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from gatekeeper.controller.scrapers import PATH, Scrapers

Render = Callable[[], Awaitable[bytes]]

#: A refusal is held back this long, so that a client which repeats it takes little of the webhook's event loop.
REFUSAL_DELAY = 0.5
_BEARER = re.compile(r"(?ai:bearer) +([!-~]+)")
_REFUSALS = {
    HTTPStatus.UNAUTHORIZED: "send a bearer token that the API server accepts",
    HTTPStatus.FORBIDDEN: f"this user may not get {PATH}: bind the ClusterRole quota-gatekeeper-metrics-reader to it",
    HTTPStatus.TOO_MANY_REQUESTS: "too many tokens are waiting for a review: try again",
    HTTPStatus.SERVICE_UNAVAILABLE: "the API server did not review the token: the controller's log says why",
}


def open_route(render: Render) -> web.RouteDef:
    """/metrics for anyone."""

    async def handle(request: web.Request) -> web.Response:
        return _page(await render())

    return web.get(PATH, handle)


def protected_route(render: Render, scrapers: Scrapers) -> web.RouteDef:
    """/metrics for the tokens that `scrapers` allows."""

    async def handle(request: web.Request) -> web.Response:
        bearer = _BEARER.fullmatch(request.headers.get(hdrs.AUTHORIZATION, ""))
        verdict = await scrapers.verdict(bearer[1], request.remote or "") if bearer else HTTPStatus.UNAUTHORIZED
        if verdict is HTTPStatus.OK:
            return _page(await render())
        await asyncio.sleep(REFUSAL_DELAY)
        challenge = {hdrs.WWW_AUTHENTICATE: "Bearer"} if verdict is HTTPStatus.UNAUTHORIZED else None
        return web.Response(status=verdict, text=f"{_REFUSALS[verdict]}\n", headers=challenge)

    return web.get(PATH, handle)


def _page(body: bytes) -> web.Response:
    return web.Response(body=body, headers={hdrs.CONTENT_TYPE: CONTENT_TYPE_PLAIN_0_0_4})
