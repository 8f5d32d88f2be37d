"""Running a kubeconfig's `exec` plugin."""

import asyncio
import os
from datetime import datetime
from subprocess import DEVNULL, PIPE
from typing import Any

import msgspec

from gatekeeper.kube.kubeconfig import Cluster, Exec

_CLUSTER_EXTENSION = "client.authentication.k8s.io/exec"


class Status(msgspec.Struct, rename="camel"):
    """The credential that a plugin prints: an ExecCredential's `status`."""

    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None

    def __post_init__(self) -> None:
        if bool(self.client_certificate_data) != bool(self.client_key_data) or not (self.token or self.client_key_data):
            raise ValueError("Expected a token, or a certificate and its key")


class _ExecCredential(msgspec.Struct, rename="camel"):
    api_version: str
    status: Status


async def run(plugin: Exec, cluster: Cluster) -> Status:
    """Run the plugin and return its credential.

    The plugin inherits our stderr, and our stdin if that is a terminal, so that it can ask the user to log in.
    """
    name = f"the exec plugin {plugin.command}"
    interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    if plugin.interactive_mode == "Always" and not interactive:
        raise ValueError(f"{name} has interactiveMode Always, and standard input is not a terminal")
    spec = {"interactive": interactive} | ({"cluster": _describe(cluster)} if plugin.provide_cluster_info else {})
    request = msgspec.json.encode({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec})
    env = {**os.environ, **{each.name: each.value for each in plugin.env}, "KUBERNETES_EXEC_INFO": request.decode()}
    try:
        process = await asyncio.create_subprocess_exec(
            plugin.command, *plugin.args, env=env, stdin=None if interactive else DEVNULL, stdout=PIPE
        )
    except OSError as error:
        raise ValueError(f"cannot run {name} ({error.strerror}) {plugin.install_hint}".strip()) from error
    try:
        output, _ = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode:
        raise ValueError(f"{name} exited with {process.returncode}")
    try:
        answer = msgspec.json.decode(output, type=_ExecCredential)
    except msgspec.DecodeError as error:
        raise ValueError(f"{name} printed no ExecCredential: {error}") from error
    if answer.api_version != plugin.api_version:
        raise ValueError(f"{name} answered in {answer.api_version}, but its apiVersion is {plugin.api_version}")
    return answer.status


def _describe(cluster: Cluster) -> dict[str, Any]:
    settings = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": cluster.authority(),
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
    }
    config = next((each.extension for each in cluster.extensions if each.name == _CLUSTER_EXTENSION), None)
    return {key: value for key, value in settings.items() if value} | {"config": config}
