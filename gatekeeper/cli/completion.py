"""Shell completion of queue names."""

import asyncio
from contextlib import suppress
from pathlib import Path

from gatekeeper.cli import tree
from gatekeeper.cli.cluster import find_controller
from gatekeeper.cli.reader import Reader
from gatekeeper.core.model.records import ROOT, short_name
from gatekeeper.kube.client import Client
from gatekeeper.kube.errors import ClusterError

_PATIENCE = 5.0


async def queue_names(
    start: str,
    kubeconfig: str | None = None,
    context: str | None = None,
    as_user: str | None = None,
    as_groups: list[str] | None = None,
    yunikorn_namespace: str | None = None,
) -> list[str]:
    """The queue names that begin with `start`.

    Empty if the cluster does not answer, since an error would land in the middle of the user's line.
    """
    with suppress(ClusterError, TimeoutError):
        async with (
            asyncio.timeout(_PATIENCE),
            Client.connect(Path(kubeconfig) if kubeconfig else None, context, as_user, as_groups) as client,
        ):
            source = (await find_controller(client, yunikorn_namespace)).source()
            await Reader(client).queues(source)
            paths = [queue.name for queue in tree.walk(source.engine.tree.root)]
            names = paths if start.startswith(f"{ROOT}.") else map(short_name, paths)
            return [name for name in names if name.startswith(start)]
    return []
