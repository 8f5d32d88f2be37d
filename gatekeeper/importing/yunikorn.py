"""YuniKorn's configuration, for a move to another scheduler.

## From YuniKorn

Each queue keeps its `max`, `guaranteed` and `maxApplications`. The limit for `*` users is `userMax` where no user or
group has its own, and preemption is `eviction.whenBorrowing`.
"""

import time
from collections.abc import Iterator
from typing import Any

from gatekeeper import names
from gatekeeper.core.model import resources
from gatekeeper.core.model.records import ROOT
from gatekeeper.importing.plan import Draft, Plan, present, word_for
from gatekeeper.offline import yunikorn
from gatekeeper.offline.documents import Document
from gatekeeper.sources.yunikorn import amounts
from gatekeeper.sources.yunikorn.configuration import Configuration
from gatekeeper.sources.yunikorn.limits import OTHERS
from gatekeeper.sources.yunikorn.queue import NO_TERMS, Queue
from gatekeeper.sources.yunikorn.source import YuniKorn


def read(plan: Plan, documents: list[Document]) -> None:
    """Add the queues of YuniKorn's configuration to the plan, and what does not carry over."""
    configuration = yunikorn.configure(YuniKorn(time.time, "", percentages=True), documents)
    document, queues = documents[-1], list(configuration.root.subtree())
    preempts = configuration.preempts and any(queue.terms.guaranteed for queue in queues)
    plan.warnings += configuration.warnings
    plan.losses += _general_losses(configuration)

    drafts: dict[Queue, Draft] = {}
    paths: dict[str, str] = {}
    for queue in queues:
        evicts = preempts and queue.is_leaf and queue.victims
        spec = _limits(queue) | present(userMax=_user_max(queue), eviction=evicts and {"whenBorrowing": True})
        plan.losses += (f"queue {queue.path}: {loss}" for loss in _losses(queue, "userMax" in spec))
        name = ".".join(map(word_for, queue.path.split(".")[1:])) if queue.path != ROOT else ROOT
        # The user can edit the file, and pods name these paths, so a clash is an error and we choose no new path.
        if (other := paths.setdefault(name, queue.path)) != queue.path:
            raise document.invalid(f"queues {other} and {queue.path} would both be the QuotaQueue {name}; rename one")
        if queue.path != ROOT:
            drafts[queue] = draft = plan.add(f"queue {queue.path}", document, queue.path.rpartition(".")[2])
            draft.parent, draft.spec = drafts.get(queue.lineage[1]), spec
        elif spec:
            plan.set_root(f"queue {ROOT}", document, spec)


def _limits(queue: Queue) -> dict[str, Any]:
    return present(
        max=resources.render(amounts.for_core(queue.terms.max)),
        guaranteed=resources.render(amounts.for_core(queue.terms.guaranteed)),
        maxApplications=queue.terms.applications,
    )


def _user_max(queue: Queue) -> dict[str, str]:
    """The queue's `userMax`: YuniKorn's limit for `*` users, if no user or group has a limit of its own.

    `userMax` has no exceptions, so it would cut down a user or group that YuniKorn allows more.
    """
    for_all = queue.users.own.keys() == {OTHERS} and not queue.groups.own
    return resources.render(queue.users.own[OTHERS]) if for_all else {}


def _general_losses(configuration: Configuration) -> Iterator[str]:
    yield (
        f"placement rules: give pods the annotation {names.QUEUE}, or their namespace the label {names.DEFAULT_QUEUE}"
    )
    if any(link.create for rule in configuration.rules for link in rule.chain):
        yield "dynamic queues and namespace quota annotations: create a QuotaQueue for each such queue"


def _losses(queue: Queue, has_user_max: bool) -> Iterator[str]:
    parent = queue.lineage[1] if queue.path != ROOT else None
    if any(acl.users or acl.groups for acl in queue.acls):
        yield "submitacl and adminacl: any namespace may use the queue until spec.namespaces lists some"
    if has_user_max and resources.APPLICATIONS in queue.users.own[OTHERS]:
        yield "maxapplications for each user"
    if not has_user_max and (queue.users.own or queue.groups.own):
        yield "limits for users and groups: give each a queue of its own"
    if queue.template != (parent.template if parent else NO_TERMS):
        yield "childtemplate"
    if parent and not (queue.is_leaf or queue.children):
        yield "parent: true: the queue takes pods until it has a child"
    if own := sorted(dict(queue.terms.properties.items() - (parent.terms.properties.items() if parent else ()))):
        yield f"properties: {', '.join(own)}"
