"""The `oidc` auth-provider: an ID token that is refreshed at its issuer and saved in the kubeconfig."""

import asyncio
import base64
import os
import tempfile
import time
from pathlib import Path
from typing import Any
from urllib.parse import quote_plus

import aiohttp
import msgspec
import yaml

from gatekeeper.kube import kubeconfig, trust
from gatekeeper.kube.proxy import proxy_for

_TIMEOUT = aiohttp.ClientTimeout(total=30)
# An issuer may take a refresh token only once, and the controller has two connections.
_refreshing = asyncio.Lock()


class _Payload(msgspec.Struct):
    exp: float = 0


class _Discovery(msgspec.Struct):
    token_endpoint: str


class _Tokens(msgspec.Struct):
    id_token: str
    refresh_token: str | None = None


async def id_token(config: dict[str, str], origin: kubeconfig.Origin, margin: float) -> tuple[str, float]:
    """An ID token that is good for `margin` seconds, and when it expires. A refresh also updates `config`."""
    async with _refreshing:
        if _expiry(config) < time.time() + margin:
            # kubectl may have refreshed the token since we read the file.
            config.update(_config_in(kubeconfig.read(origin.file), origin))
        if _expiry(config) < time.time() + margin:
            if not os.access(origin.file.resolve().parent, os.W_OK) or not os.access(origin.file, os.W_OK):
                raise ValueError(f"the oidc id-token has expired, and a new one cannot be saved in {origin.file}")
            tokens = await _refresh(config)
            config.update(
                {"id-token": tokens.id_token, "refresh-token": tokens.refresh_token or config["refresh-token"]}
            )
            _save(config, origin)
    return config["id-token"], _expiry(config)


def _expiry(config: dict[str, str]) -> float:
    if not config.get("id-token"):
        return 0
    try:
        _, claims, _ = config["id-token"].split(".")
        return msgspec.json.decode(base64.urlsafe_b64decode(claims + "=="), type=_Payload).exp
    except (ValueError, msgspec.DecodeError) as error:
        raise ValueError("the oidc id-token is not a JWT") from error


async def _refresh(config: dict[str, str]) -> _Tokens:
    if missing := [key for key in ("idp-issuer-url", "client-id", "refresh-token") if not config.get(key)]:
        raise ValueError(f"the oidc id-token has expired, and cannot be refreshed without {' and '.join(missing)}")
    issuer, client, secret = config["idp-issuer-url"].rstrip("/"), config["client-id"], config.get("client-secret", "")
    pem = kubeconfig.pem(config.get("idp-certificate-authority", ""), config.get("idp-certificate-authority-data", ""))
    tls = trust.client_context(pem)
    grant = {"grant_type": "refresh_token", "refresh_token": config["refresh-token"]}
    basic = base64.b64encode(f"{quote_plus(client)}:{quote_plus(secret)}".encode()).decode()

    async def ask(method: str, url: str, **options: Any) -> bytes:
        async with (
            aiohttp.ClientSession(timeout=_TIMEOUT, raise_for_status=True) as session,
            session.request(method, url, ssl=tls, proxy=proxy_for(url), **options) as response,
        ):
            return await response.read()

    try:
        discovery = await ask("GET", f"{issuer}/.well-known/openid-configuration")
        endpoint = msgspec.json.decode(discovery, type=_Discovery).token_endpoint
        try:
            answer = await ask("POST", endpoint, data=grant, headers={"Authorization": f"Basic {basic}"})
        # OAuth 2.0 lets an issuer take the client's name in the form instead.
        except aiohttp.ClientResponseError:
            form = grant | {"client_id": client} | ({"client_secret": secret} if secret else {})
            answer = await ask("POST", endpoint, data=form)
        return msgspec.json.decode(answer, type=_Tokens)
    # This error's text may hold a proxy's password.
    except aiohttp.ClientResponseError as error:
        raise ValueError(f"cannot refresh the oidc id-token at {issuer} (HTTP {error.status}): log in again") from None
    except (aiohttp.ClientError, TimeoutError, msgspec.DecodeError) as error:
        raise ValueError(f"cannot refresh the oidc id-token at {issuer}: {str(error) or 'timed out'}") from error


def _config_in(document: Any, origin: kubeconfig.Origin) -> dict[str, str]:
    try:
        [user] = (entry["user"] for entry in document["users"] if entry.get("name") == origin.name)
        config: dict[str, str] = user["auth-provider"]["config"]
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{origin.file} has no oidc config for the user {origin.name!r}") from error
    return config


def _save(config: dict[str, str], origin: kubeconfig.Origin) -> None:
    """Write the tokens to the kubeconfig. The file is replaced by a rename, so that a failure leaves it whole."""
    file = origin.file.resolve()
    document = kubeconfig.read(file)
    _config_in(document, origin).update({key: config[key] for key in ("id-token", "refresh-token")})
    with tempfile.TemporaryDirectory(dir=file.parent) as directory:
        draft = Path(directory, file.name)
        draft.write_bytes(yaml.safe_dump(document, sort_keys=False, encoding="utf-8"))
        draft.chmod(file.stat().st_mode)
        draft.replace(file)
