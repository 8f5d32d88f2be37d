"""The entry point."""

import gc
import sys
from typing import Annotated

import typer

from gatekeeper import __version__
from gatekeeper.cli import (
    bypass,
    demo,
    doctor,
    imports,
    pods,
    prioritize,
    queues,
    release,
    run,
    simulate,
    uninstall,
    usage,
    why,
)
from gatekeeper.kube.errors import ClusterError

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    queues.queues,
    pods.pods,
    why.why,
    usage.usage,
    doctor.doctor,
    simulate.simulate,
    release.release,
    bypass.bypass,
    uninstall.uninstall,
    run.run,
    demo.demo,
):
    app.command()(command)
# Or a negative number would be taken for a flag.
app.command(context_settings={"ignore_unknown_options": True})(prioritize.prioritize)
app.command("import")(imports.import_queues)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Queue quotas for Kubernetes that never make an autoscaler buy a node.

    This program also runs as kubectl gatekeeper. The commands read the cluster themselves, so they work while the
    controller is down. They take the controller's --ignore-gate, --gang-kinds, --delegated and --yunikorn-namespace
    from its Lease, if you may read the Lease, and honour NO_COLOR.

    Exit codes: 0, 1 after an error, and 2 for wrong usage.
    \f
    ## Connecting

    Every command acts where kubectl would, and as the same user. It reads `--kubeconfig`, else the files in
    `KUBECONFIG`, else `~/.kube/config`. In a pod where these choose no context, it uses the pod's service account.

    - Of several files, missing ones are skipped. The first to have a `current-context`, or an entry of some name, wins.
      Paths start from the entry's own file.
    - With `as`, `as-uid`, `as-groups` or `as-user-extra`, requests impersonate that user. `--as` and
      `--as-group` replace `as` and `as-groups`.
    - `tokenFile` and `client-certificate` are read again each minute, and after a 401.
    - `exec` runs if the user has no token, username or certificate. It may prompt on the terminal. It runs again when
      its credential expires and after a 401, and then has two minutes.
    - With `auth-provider: oidc`, an expired `id-token` is refreshed and saved in the file, which loses its comments.
    - The proxy is `proxy-url`, else `HTTPS_PROXY`. `NO_PROXY` takes domains, addresses and CIDRs. Loopback is proxied
      only by `proxy-url`.
    - An `http://` server gets no credentials.
    - `certificate-authority` may be a root or an intermediate authority. Without one, the system's roots are trusted.
      An OIDC issuer's `idp-certificate-authority` follows both rules too.
    - Unknown keys are ignored.

    These are refused by name: a SOCKS proxy, any other `auth-provider`, a server without a scheme, and settings that
    contradict each other. For SOCKS, run `kubectl proxy` and use a context whose server is its address. kubectl's
    `kuberc` is not read, so its policy on plugins does not apply.

    ## As a tenant

    A tenant needs `view` in one namespace, and to be in one of the chart's `queueReaders` groups. `queues`, `pods` and
    `why` then show what they can, and name the rights that they lacked.
    """


def main() -> None:
    # At Python's defaults, collecting garbage is a third of a command's time: during its imports, and at its exit.
    gc.set_threshold(100_000)
    try:
        app()
    except ClusterError as error:
        sys.exit(f"error: {error}")
    finally:
        gc.freeze()
