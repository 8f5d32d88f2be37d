"""Asking the API server what we may do, so that a missing right is found at start and not at the first release."""

from typing import NamedTuple

import msgspec

from gatekeeper.kube.client import Client
from gatekeeper.kube.decoding import decode


class Right(NamedTuple):
    """An RBAC permission: a verb on a resource."""

    verb: str
    group: str
    #: The plural, with its subresource if any: `quotaqueues/status`.
    resource: str
    namespace: str = ""
    name: str = ""

    def __str__(self) -> str:
        return f"{self.verb} {self.resource}"


class _Status(msgspec.Struct):
    allowed: bool


class _Review(msgspec.Struct):
    status: _Status


async def allowed(client: Client, right: Right, account: tuple[str, str] | None = None) -> bool:
    """Whether we have the right. With `account`, a namespace and a name, whether that service account has it."""
    resource, _, subresource = right.resource.partition("/")
    attributes = right._asdict() | {"resource": resource, "subresource": subresource}
    plural, subject = "selfsubjectaccessreviews", {}
    if account:
        groups = ["system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{account[0]}"]
        plural, subject = (
            "subjectaccessreviews",
            {"user": ":".join(("system:serviceaccount", *account)), "groups": groups},
        )
    review = {"spec": {"resourceAttributes": attributes, **subject}}
    body = await client.request("POST", f"/apis/authorization.k8s.io/v1/{plural}", review)
    return decode(body, _Review).status.allowed


class _User(msgspec.Struct):
    username: str


class _Identity(msgspec.Struct, rename="camel"):
    user_info: _User


class _SelfReview(msgspec.Struct):
    status: _Identity


async def username(client: Client) -> str:
    """Our user name, as the API server sees it."""
    body = await client.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    return decode(body, _SelfReview).status.user_info.username
