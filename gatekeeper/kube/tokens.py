"""Asking the API server whose a bearer token is, and whether that user may read a non-resource URL."""

import msgspec

from gatekeeper.kube.client import Client
from gatekeeper.kube.decoding import decode

#: Seconds for one review. Both together end well within Prometheus's default scrape timeout of 10 s.
TIMEOUT = 3.0


class User(msgspec.Struct):
    username: str = ""
    uid: str = ""
    groups: list[str] = []
    extra: dict[str, list[str]] = {}


class _Status(msgspec.Struct):
    authenticated: bool = False
    user: User | None = None
    allowed: bool = False


class _Review(msgspec.Struct):
    status: _Status


async def user_of(client: Client, token: str) -> User | None:
    """The token's user, by a TokenReview. `None` if the API server does not accept the token."""
    status = await _review(client, "/apis/authentication.k8s.io/v1/tokenreviews", {"token": token})
    return status.user if status.authenticated else None


async def may_get(client: Client, user: User, path: str) -> bool:
    """Whether the user may `get` the non-resource URL `path`, by a SubjectAccessReview."""
    spec = {"user": user.username, "uid": user.uid, "groups": user.groups, "extra": user.extra}
    attributes = {"nonResourceAttributes": {"verb": "get", "path": path}}
    return (await _review(client, "/apis/authorization.k8s.io/v1/subjectaccessreviews", spec | attributes)).allowed


async def _review(client: Client, collection: str, spec: object) -> _Status:
    return decode(await client.request("POST", collection, {"spec": spec}, timeout=TIMEOUT), _Review).status
