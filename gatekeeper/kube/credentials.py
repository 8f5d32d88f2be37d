"""Who we are to the API server: a user's credential, chosen in client-go's order, and whom it impersonates."""

import base64
import math
import time
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from gatekeeper.kube import oidc, plugin
from gatekeeper.kube.kubeconfig import Target, User, pem

#: How often a token or a certificate in a file is read again, in seconds.
REREAD = 60.0
#: Renewal comes this long before expiry, so that a request does not expire on its way.
_MARGIN = 10.0


class Credential(NamedTuple):
    authorization: str = ""
    certificate: bytes = b""
    key: bytes = b""
    #: When to renew. Both times are by the wall clock, since a monotonic one stops while a laptop sleeps.
    renew_at: float = math.inf
    expires: float = math.inf


async def obtain(target: Target) -> Credential:
    """Get the credential to present to the API server now. Raises ValueError or OSError."""
    user = target.user
    if urlsplit(target.cluster.server).scheme != "https":
        return Credential()
    authorization = _written_authorization(user)
    certificate = pem(user.client_certificate, user.client_certificate_data)
    key = pem(user.client_key, user.client_key_data)
    if user.exec and not (authorization or certificate):
        status = await plugin.run(user.exec, target.cluster)
        expires = status.expiration_timestamp.timestamp() if status.expiration_timestamp else math.inf
        certificate, key = (status.client_certificate_data or "").encode(), (status.client_key_data or "").encode()
        return Credential(_bearer(status.token or ""), certificate, key, expires - _MARGIN, expires)
    if user.auth_provider and target.user_origin and not authorization:
        token, expires = await oidc.id_token(user.auth_provider.config, target.user_origin, _MARGIN)
        return Credential(_bearer(token), certificate, key, expires - _MARGIN, expires)
    return Credential(authorization, certificate, key, time.time() + REREAD)


def impersonation(user: User) -> list[tuple[str, str]]:
    headers = [("Impersonate-User", user.as_user)] if user.as_user else []
    headers += [("Impersonate-Uid", user.as_uid)] if user.as_uid else []
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    return headers


def _written_authorization(user: User) -> str:
    if user.username:
        return "Basic " + base64.b64encode(f"{user.username}:{user.password}".encode()).decode()
    if user.token_file:
        try:
            if token := Path(user.token_file).read_text(encoding="utf-8-sig").strip():
                return _bearer(token)
            raise OSError(f"the tokenFile {user.token_file} is empty")
        except OSError:
            if not user.token:
                raise
    return _bearer(user.token)


def _bearer(token: str) -> str:
    return token and f"Bearer {token.strip()}"
