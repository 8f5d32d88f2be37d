"""`gatekeeper run`"""

from enum import StrEnum
from typing import Annotated

import typer

from gatekeeper.cli.options import (
    AsGroups,
    AsUser,
    Context,
    Delegated,
    GangKinds,
    IgnoreGate,
    Kubeconfig,
    YunikornNamespace,
    paths_of,
    rows_of,
)


class Level(StrEnum):
    """The choices of `--log-level`."""

    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


class Gating(StrEnum):
    """What adds the gate to new pods: our webhook, or a MutatingAdmissionPolicy."""

    WEBHOOK = "Webhook"
    POLICY = "Policy"


def run(
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    as_user: AsUser = None,
    as_groups: AsGroups = None,
    namespace: Annotated[
        str | None,
        typer.Option(help="Where its Lease, Secret and Service are. Default: the pod's, else quota-gatekeeper."),
    ] = None,
    gating: Annotated[
        Gating, typer.Option(help="What gates new pods. With Policy, /mutate is not served.")
    ] = Gating.WEBHOOK,
    webhook_address: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Serves /mutate and /metrics, over TLS. /metrics needs a token.")
    ] = ":8443",
    metrics_address: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Serves /healthz and /readyz, without TLS.")
    ] = ":8080",
    metrics_open: Annotated[
        bool, typer.Option("--metrics-open", help="Serve /metrics at --metrics-address too, to anyone.")
    ] = False,
    ignore_gate: IgnoreGate = None,
    gang_kinds: GangKinds = "",
    delegated: Delegated = None,
    yunikorn_namespace: YunikornNamespace = None,
    external_certificate: Annotated[
        bool, typer.Option("--external-certificate", help="Only read the certificate's Secret: cert-manager writes it.")
    ] = False,
    shutdown_delay: Annotated[
        float, typer.Option(min=0, help="Seconds to go on answering the webhook after SIGTERM.")
    ] = 0,
    log_level: Annotated[Level, typer.Option(help="The least level to log. debug adds each release.")] = Level.INFO,
) -> None:
    """Run the controller and its webhook.

    In a pod with no kubeconfig, the controller uses the pod's service account. Logs are JSON lines on standard error.
    """
    webhook = _address(webhook_address, "--webhook-address")
    metrics = _address(metrics_address, "--metrics-address")

    import uvloop

    from gatekeeper.controller import logs, process
    from gatekeeper.controller.settings import Settings

    logs.configure(log_level)
    settings = Settings(tuple(ignore_gate or ()), yunikorn_namespace, rows_of(gang_kinds), paths_of(delegated))
    options = process.Options(
        settings,
        kubeconfig,
        context,
        namespace,
        serves_webhook=gating is Gating.WEBHOOK,
        webhook_address=webhook,
        metrics_address=metrics,
        metrics_open=metrics_open,
        external_certificate=external_certificate,
        shutdown_delay=shutdown_delay,
        as_user=as_user,
        as_groups=tuple(as_groups or ()),
    )
    uvloop.run(process.run(options))


def _address(text: str, flag: str) -> tuple[str | None, int]:
    host, colon, port = text.rpartition(":")
    if not (colon and port.isdecimal() and len(port) < 6 and 0 < int(port) < 2**16):
        raise typer.BadParameter("write it as HOST:PORT, or as :PORT for every interface", param_hint=flag)
    return host.strip("[]") or None, int(port)
