"""The rules on a request's queue: the queue must take pods of that namespace, and must not be on hold."""

from gatekeeper.core.model.records import ROOT, Reason, short_name
from gatekeeper.core.quota.tree import Queue
from gatekeeper.core.rules.refusal import Refusal
from gatekeeper.core.rules.rule import Context, Rule
from gatekeeper.core.workloads import charges
from gatekeeper.core.workloads.application import Request


def refuses(queue: Queue, namespace: str, default: str | None, context: Context, had_leaf: bool) -> Refusal | None:
    """Why a queue takes no pod of a namespace whose default queue is `default`.

    `Observe` holds nothing back for a queue's own faults. A queue that gains children keeps the pods that `had_leaf`.
    """
    name, binds, leaves = short_name(queue.name), context.binds(queue), context.tree.leaves
    if binds and not queue.exists:
        guess = f" Did you mean {near}?" if (near := leaves.nearest(name)) else ""
        source = "the pod's queue annotation"
        if queue.name == default:
            source = f"the default-queue label of namespace {namespace}"
        words = f"Queue {name} does not exist.{guess} Create it, or correct {source}."
        return Refusal(Reason.QUEUE_NOT_FOUND, words, queue)
    if binds and not (queue.is_leaf or had_leaf):
        example = f", such as {leaf}" if (leaf := leaves.first("" if name == ROOT else f"{name}.")) else ""
        words = f"Queue {name} is a parent and takes no pods. Set the pod's queue annotation to a leaf{example}."
        return Refusal(Reason.QUEUE_NOT_LEAF, words, queue)
    for level in reversed(queue.path) if queue.invalid_by else ():
        if level.spec and level.spec.problem and (binds or context.binds(level)):
            words = f"Queue {short_name(level.name)} is invalid: {level.spec.problem}."
            return Refusal(Reason.QUEUE_INVALID, f"{words} Ask its administrator to correct it.", level)
    if closed := closed_to(queue, namespace, default):
        cause = "" if closed.namespaces else f", whose default queue is {short_name(default or '')}"
        words = (
            f"Queue {short_name(closed.name)} is closed to namespace {namespace}{cause}. "
            "Use another queue, or ask its administrator to add the namespace to spec.namespaces."
        )
        return Refusal(Reason.NAMESPACE_NOT_ALLOWED, words, closed)
    return None


def closed_to(queue: Queue, namespace: str, default: str | None) -> Queue | None:
    """The level that keeps a namespace out: the queue itself, if the namespace's default queue is the cause."""
    for level in queue.guards:
        if not (level.namespaces and level.namespaces.match(namespace)):
            return level
    return None if queue.guards or default in (None, queue.name) else queue


def _wrong_queue(request: Request, context: Context) -> Refusal | None:
    pod, had_leaf = request.pod, request.members[0].had_leaf
    return refuses(request.application.account.queue, pod.namespace, pod.default_queue, context, had_leaf)


def _held(request: Request, context: Context) -> Refusal | None:
    if (level := request.application.account.queue.held_by) is None or charges.is_prepaid(request):
        return None
    words = f"Queue {short_name(level.name)} is on hold and releases nothing."
    return Refusal(Reason.QUEUE_HELD, f"{words} Ask its administrator to set its mode to Enforce.", level)


TAKES_POD = Rule(
    _wrong_queue,
    lambda queue: (queue.exists, queue.is_leaf, queue.invalid_by, queue.mode, queue.spec and queue.spec.namespaces),
    ("namespace", "default_queue"),
)
NOT_HELD = Rule(_held, lambda queue: queue.held_by)
