"""`gatekeeper demo`"""

from importlib.util import find_spec
from typing import Annotated

import typer

from gatekeeper.kube.errors import ClusterError


def demo(
    keep: Annotated[bool, typer.Option("--keep", help="Leave the cluster up afterwards, until Ctrl-C.")] = False,
    kubernetes: Annotated[str | None, typer.Option(metavar="VERSION", help="From 1.30 to 1.34, the default.")] = None,
) -> None:
    """Show the gate at work on a throwaway control plane.

    It runs on loopback, needs neither Docker nor root, and never reads your kubeconfig. The first
    run downloads etcd and Kubernetes into your cache.
    """
    import asyncio

    if not find_spec("gatekeeper.cli.story"):
        raise ClusterError("this build leaves out the demo and its sandbox: in a checkout, run make demo")

    from gatekeeper.cli.story import play

    asyncio.run(play(keep, kubernetes))
