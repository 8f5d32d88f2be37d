"""`gatekeeper queues`"""

from typing import TYPE_CHECKING, Annotated

import typer

from gatekeeper.cli.options import AsGroups, AsUser, Context, Format, Kubeconfig, Output, QueueName, YunikornNamespace
from gatekeeper.kube.errors import ApiError, ClusterError

if TYPE_CHECKING:
    from gatekeeper.cli.cluster import Controller
    from gatekeeper.cli.reader import Reader
    from gatekeeper.cli.tree import Row
    from gatekeeper.sources.pipeline.source import Source
    from gatekeeper.sources.sync.mirror import Mirror

_REFRESH = 1.0
#: Seconds between reads of the queues' status under `--watch`. A busy queue's status is written no more often.
_STATUS_REFRESH = 5.0


def queues(
    queue: QueueName = None,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep it up to date, until Ctrl-C.")] = False,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    as_user: AsUser = None,
    as_groups: AsGroups = None,
    yunikorn_namespace: YunikornNamespace = None,
) -> None:
    """Show the queue tree with its usage and waiting pods.

    In a bar, █ is used and ▒ is reserved: for pods that are to come, or as a descendant's unlent quota. Figures include
    descendants, and notes below give each userMax, unlent and weight.

    The command needs to list pods, Jobs, namespaces and QuotaQueues across the cluster, which a ClusterRoleBinding to
    view allows, and the NodePools or CapacityQuotas that a queue names. To count devices, it lists DeviceClasses,
    ResourceClaims and their templates. With fewer rights it shows each queue's status, or in front of YuniKorn only the
    limits.
    \f
    With `--watch`, `-o json` prints a line for each change. The JSON has `queues`, `missingRights`, and `source`, which
    is `cluster` or `status`. A queue has `name`, `exists`, `mode`, `problem`, `max`, `guaranteed`, `userMax`, `weight`,
    `used`, `reserved`, `flavors`, `admittedPods`, `waitingPods` and `waitingJobs`. The last six are null where usage is
    not known, which the text shows as `?`. A queue with windows also has `window` and `nextChange`, and one that
    keeps unlent quota has `unlent`, a list of `flavor` and `amounts`.
    """
    import asyncio

    from gatekeeper.cli.cluster import find_controller
    from gatekeeper.cli.reader import Reader
    from gatekeeper.kube.client import Client

    async def show() -> None:
        async with Client.connect(kubeconfig, context, as_user, as_groups) as client:
            reader, controller = Reader(client), await find_controller(client, yunikorn_namespace)
            screen, source = _Screen(output, watch, reader.missing_rights), controller.source()
            if mirror := await reader.whole_cluster(source):
                await _from_the_pods(screen, mirror, source, queue)
            else:
                await _from_status(screen, reader, controller, queue)

    asyncio.run(show())


class _Screen:
    def __init__(self, form: Format, watch: bool, missing_rights: list[str]) -> None:
        self._form, self.watch, self._missing_rights = form, watch, missing_rights
        self._shown: object = None

    def show(self, rows: list["Row"], source: str, *warnings: str | None) -> None:
        """Print the tree, unless nothing has changed since it was last printed."""
        from gatekeeper.cli import terminal, tree

        state = {"queues": [*map(tree.as_json, rows)], "source": source, "missingRights": self._missing_rights}
        before, self._shown, output = self._shown, state, terminal.console()
        if state == before:
            return
        if self._form is Format.JSON:
            terminal.print_json(state, None if self.watch else 2)
        else:
            if self.watch and output.is_terminal:
                output.clear()
            elif before:
                print()
            terminal.show(output, tree.render(rows, output))
        for warning in filter(None, warnings):
            terminal.complain("warning", warning)


async def _from_the_pods(screen: _Screen, mirror: "Mirror", source: "Source", name: str | None) -> None:
    import asyncio

    from gatekeeper.cli import status, tree
    from gatekeeper.cli.cluster import queue_named
    from gatekeeper.sources.pods.disruption import NO_RIGHT

    def show() -> None:
        source.flush()
        source.engine.decide(source.clock(), release=False)
        rows = tree.rows_of(source.engine.ledger, queue_named(source.engine.tree, name))
        unread = (f"what some pods hold or reserve is left out: {problem}" for problem in mirror.unread)
        screen.show(rows, "cluster", *unread, source.queues.problem, NO_RIGHT * status.lacks_right_to_evict(source))

    show()
    if screen.watch:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(mirror.run())
                while True:
                    await asyncio.sleep(_REFRESH)
                    if mirror.complete:
                        show()
        except* ClusterError as errors:
            raise errors.exceptions[0] from None


async def _from_status(screen: _Screen, reader: "Reader", controller: "Controller", name: str | None) -> None:
    import asyncio

    from gatekeeper.cli import status, terminal, tree
    from gatekeeper.cli.cluster import queue_named
    from gatekeeper.cli.reader import right_in

    yunikorn = controller.settings.yunikorn_namespace
    partial = "these are only the limits" if yunikorn else "these figures are those that the controller last wrote"
    while True:
        try:
            await reader.queues(source := controller.source())
        except ApiError as error:
            if error.status == 403:
                right, remedy = right_in(str(error)), "ask to be in one of the chart's queueReaders groups"
                raise ClusterError(f"cannot list the queues, since {terminal.may_not([right])}: {remedy}") from error
            raise
        rows = [status.row_of(source, queue) for queue in tree.walk(queue_named(source.engine.tree, name))]
        if controller.known or yunikorn or source.engine.tree.root.children:
            doubt = source.queues.problem
        else:
            doubt = "there are no QuotaQueues: if the queues are YuniKorn's, pass --yunikorn-namespace"
        screen.show(rows, "status", f"{partial}, since {terminal.may_not(reader.missing_rights)}", doubt)
        if not screen.watch:
            return
        await asyncio.sleep(_STATUS_REFRESH)
