"""Who may read /metrics: the bearer of a token whose user may `get` that non-resource URL.

Anyone who reaches the port can send tokens, so reviews of unknown tokens wait in one short line with a bounded rate.
One address has only a few places in that line, and a token that was allowed before skips the line. So a flood of bad
tokens neither loads the API server nor shuts Prometheus out.
"""

import asyncio
import hashlib
import logging
import time
from http import HTTPStatus

from cachetools import TTLCache

from gatekeeper.controller.pacing import Rate
from gatekeeper.kube import tokens
from gatekeeper.kube.client import Client
from gatekeeper.kube.errors import ApiError, ClusterError

log = logging.getLogger(__name__)

PATH = "/metrics"
#: Seconds for which a verdict on a token is reused.
ALLOWED_FOR = 60.0
REFUSED_FOR = 10.0
#: An allowed token goes on working this long while the API server gives no verdict: metrics matter most in an outage.
OUTAGE_GRACE = 3600.0
REVIEWS_PER_SECOND, BURST = 5, 10
#: The most unknown tokens in line, in all and from one address. The line is served within 5 s, and leaves most of the
#: client's 100 connections to the webhook and the releases.
LONGEST_LINE, PLACES_PER_ADDRESS = 24, 4
_MOST_TOKENS = 1024


class Scrapers:
    """Reviews the tokens that are sent to /metrics, and caches the verdicts."""

    def __init__(self, client: Client) -> None:
        self._client = client
        # Tokens are kept by their digests. Refusals have a cache of their own, so that they evict no allowed token.
        self._fresh = TTLCache[bytes, HTTPStatus](_MOST_TOKENS, ALLOWED_FOR, time.monotonic)
        self._allowed_before = TTLCache[bytes, bool](_MOST_TOKENS, OUTAGE_GRACE, time.monotonic)
        self._refused = TTLCache[bytes, HTTPStatus](_MOST_TOKENS, REFUSED_FOR, time.monotonic)
        #: The reviews under way, each with an event that is set when the review ends.
        self._reviews: dict[bytes, asyncio.Event] = {}
        #: The address of each unknown token that is being reviewed, or waits for its review.
        self._line: list[str] = []
        self._rate = Rate(REVIEWS_PER_SECOND, BURST)

    async def verdict(self, token: str, address: str) -> HTTPStatus:
        """The status for a request from `address` with `token`: 200, 401, 403, 429, or 503 if no review succeeds."""
        digest = hashlib.sha256(token.encode()).digest()
        while review := self._reviews.get(digest):
            await review.wait()
        if cached := self._fresh.get(digest) or self._refused.get(digest):
            return cached
        self._reviews[digest] = asyncio.Event()
        try:
            if digest in self._allowed_before:
                return await self._review(token, digest)
            return await self._review_in_line(token, digest, address)
        finally:
            self._reviews.pop(digest).set()

    async def _review_in_line(self, token: str, digest: bytes, address: str) -> HTTPStatus:
        if len(self._line) >= LONGEST_LINE or self._line.count(address) >= PLACES_PER_ADDRESS:
            return HTTPStatus.TOO_MANY_REQUESTS
        self._line.append(address)
        try:
            await self._rate.take()
            return await self._review(token, digest)
        finally:
            self._line.remove(address)

    async def _review(self, token: str, digest: bytes) -> HTTPStatus:
        """Ask the API server about the token, and cache the verdict."""
        try:
            verdict = await self._ask(token)
        except ClusterError as error:
            log.warning("cannot review a scraper's token", extra={"error": str(error)})
            is_outage = not isinstance(error, ApiError) or error.transient
            verdict = HTTPStatus.OK if is_outage and digest in self._allowed_before else HTTPStatus.SERVICE_UNAVAILABLE
        else:
            if verdict is HTTPStatus.OK:
                self._allowed_before[digest] = True
            else:
                self._allowed_before.pop(digest, None)
        (self._fresh if verdict is HTTPStatus.OK else self._refused)[digest] = verdict
        return verdict

    async def _ask(self, token: str) -> HTTPStatus:
        if (user := await tokens.user_of(self._client, token)) is None:
            return HTTPStatus.UNAUTHORIZED
        return HTTPStatus.OK if await tokens.may_get(self._client, user, PATH) else HTTPStatus.FORBIDDEN
