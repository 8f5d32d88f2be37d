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

    The demo starts etcd, kube-apiserver, kube-scheduler and kube-controller-manager on loopback, with simulated
    kubelets, and plays a queue, a gang, two GPU flavors, and a gang that can get only half of its nodes. It needs
    neither Docker nor root, and never reads your kubeconfig. The first run fetches those programs from conda-forge
    into `~/.cache/quota-gatekeeper`.

    The demo needs the package's sandbox extra, which the controller's image lacks.
    """
    import asyncio

    if not find_spec("gatekeeper.sandbox"):
        raise ClusterError("this build leaves out the demo and its sandbox: in a checkout, run make demo")

    from gatekeeper.sandbox.story import play

    asyncio.run(play(keep, kubernetes))
