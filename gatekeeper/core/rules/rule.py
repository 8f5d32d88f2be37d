"""What a rule is. `admission.RULES` lists them all."""

from collections.abc import Callable
from typing import NamedTuple

from gatekeeper.core.model.records import Mode
from gatekeeper.core.quota.tree import Queue, Tree
from gatekeeper.core.rules.refusal import Refusal
from gatekeeper.core.rules.saving import Savings
from gatekeeper.core.workloads.application import Request


class Context(NamedTuple):
    tree: Tree
    now: float
    #: What is being saved up. `None` asks what would happen if nothing were.
    savings: Savings | None = None
    #: Whether levels that only observe bind too.
    as_if_enforced: bool = False

    def binds(self, queue: Queue) -> bool:
        return self.as_if_enforced or queue.mode is not Mode.OBSERVE


class Rule(NamedTuple):
    """One condition for a release. The backlog remembers a refusal, so a rule says what its answer rests on."""

    check: Callable[[Request, Context], Refusal | None]
    #: Returns the queue's settings that `check` reads. When the result changes, the queue's requests are asked again.
    reads_settings: Callable[[Queue], object] = lambda queue: None
    #: The fields of `Pod` that `check` reads. Only a request's first pod is checked, so its pods must agree in them.
    reads_pod: tuple[str, ...] = ()
