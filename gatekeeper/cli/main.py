"""The entry point."""

import sys
from typing import Annotated

import typer

from gatekeeper import __version__
from gatekeeper.cli import demo, doctor, imports, pods, queues, release, run, simulate, uninstall, why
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
    doctor.doctor,
    simulate.simulate,
    imports.import_yunikorn,
    release.release,
    uninstall.uninstall,
    run.run,
    demo.demo,
):
    app.command()(command)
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
    """Queue quotas for Kubernetes that never make an autoscaler buy a node."""


def main() -> None:
    try:
        app()
    except ClusterError as error:
        sys.exit(f"error: {error}")
