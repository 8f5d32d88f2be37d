"""The objects that an import will print, their names, and what their user must be told."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from gatekeeper import names
from gatekeeper.core.model.records import ROOT
from gatekeeper.offline.documents import Document, Invalid
from gatekeeper.sources import forms
from gatekeeper.sources.queues import quotaqueue

#: A `backfillFor` for systems that never save up.
A_YEAR = "8760h"
_LONGEST_LABEL = 63


@dataclass(eq=False)
class Draft:
    """A QuotaQueue that the import will print."""

    #: The object that the queue comes from, as messages name it.
    title: str
    document: Document
    #: The queue's name in the other system.
    word: str
    parent: "Draft | None" = None
    spec: dict[str, Any] = field(default_factory=dict)
    #: The queue's path, once the plan has named its queues.
    name: str = ""

    def lineage(self) -> list["Draft"]:
        """This draft and its ancestors, upwards. Raises Invalid for a cycle, or a tree deeper than ours may be."""
        lineage = [self]
        while parent := lineage[-1].parent:
            if parent in lineage:
                cycle = " -> ".join(each.word for each in (*lineage[lineage.index(parent) :], parent))
                raise parent.document.invalid(f"its parents make a cycle: {cycle}")
            if len(lineage) == forms.DEEPEST_QUEUE:
                raise self.document.invalid(f"it is more than {forms.DEEPEST_QUEUE} levels deep, or below a cycle")
            lineage.append(parent)
        return lineage


class Plan:
    """The queues and flavors that an import will print, with its warnings and what does not carry over."""

    def __init__(self) -> None:
        self.losses: list[str] = []
        self.warnings: list[str] = []
        self.queues: list[Draft] = []
        #: The draft that stands for our `root`. It is no other draft's parent.
        self.root: Draft | None = None
        #: The specs of QuotaFlavors, by name, each with its origin.
        self.flavors: dict[str, tuple[Document, dict[str, Any]]] = {}
        #: For each namespace, the queues that its pods use, and the default queue for its pods that name no queue.
        self.uses: defaultdict[str, dict[Draft, None]] = defaultdict(dict)
        self.defaults: dict[str, Draft] = {}
        #: The value of each of Kueue's WorkloadPriorityClasses.
        self.priorities: dict[str, int] = {}

    def add(self, title: str, document: Document, word: str) -> Draft:
        self.queues.append(draft := Draft(title, document, word))
        return draft

    def route(self, namespace: str, draft: Draft, by_default: bool) -> None:
        self.uses[namespace][draft] = None
        if by_default:
            self.defaults.setdefault(namespace, draft)

    def set_root(self, title: str, document: Document, spec: dict[str, Any]) -> None:
        if self.root:
            raise document.invalid(f"{self.root.title} already gives {ROOT} its limits; import one system at a time")
        self.root = Draft(title, document, ROOT, spec=spec, name=ROOT)

    def name_queues(self) -> None:
        """Give each draft a unique path, which does not depend on the input's order. Raises Invalid."""
        levels: defaultdict[int, list[Draft]] = defaultdict(list)
        for draft in self.queues:
            levels[len(draft.lineage())].append(draft)
        taken = {ROOT}
        for depth in sorted(levels):
            # A name that needs no change is given first, so that no changed one takes it.
            clashing = []
            for draft in sorted(levels[depth], key=lambda each: (word_for(each.word) != each.word, each.title)):
                draft.name = (f"{draft.parent.name}." if draft.parent else "") + word_for(draft.word)
                if draft.name in taken:
                    clashing.append(draft)
                taken.add(draft.name)
            suffixes: defaultdict[str, Iterator[int]] = defaultdict(lambda: count(2))
            for draft in clashing:
                draft.name = next(name for n in suffixes[draft.name] if (name := f"{draft.name}-{n}") not in taken)
                taken.add(draft.name)
        for draft in self.queues:
            try:
                forms.queue_path(f"{ROOT}.{draft.name}")
            except ValueError as error:
                raise Invalid(f"{draft.document.file}:{draft.document.line}: {draft.title}: {error}") from None
            if draft.name.rpartition(".")[2] != draft.word:
                self.losses.append(f"{draft.title}: its name: it becomes {draft.name}")

    def drafts(self) -> list[Draft]:
        return [self.root, *self.queues] if self.root else self.queues

    def documents(self) -> list[Document]:
        """The planned QuotaFlavors and QuotaQueues as documents, each with the file and line of its origin."""
        made = [(origin, "QuotaFlavor", name, spec) for name, (origin, spec) in self.flavors.items()]
        made += ((draft.document, "QuotaQueue", draft.name, draft.spec) for draft in self.drafts())
        return [
            Document(
                origin.file,
                origin.line,
                {"apiVersion": quotaqueue.API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec},
            )
            for origin, kind, name, spec in made
        ]

    def steps(self) -> Iterator[str]:
        """The instructions for the user that put each namespace's pods in their queue, and in their order."""
        for namespace, drafts in sorted(self.uses.items()):
            for draft in drafts:
                if draft is self.defaults.get(namespace) and len(draft.name) <= _LONGEST_LABEL:
                    yield f"kubectl label namespace {namespace} {names.DEFAULT_QUEUE}={draft.name}"
                else:
                    yield f"in {namespace}, give the pods of {draft.title} the annotation {names.QUEUE}: {draft.name}"
        for name, value in self.priorities.items():
            label = shlex.quote(f"kueue.x-k8s.io/priority-class={name}")
            yield f"kubectl annotate jobs --all-namespaces -l {label} {names.PRIORITY}={value}"


def word_for(word: str) -> str:
    """Turn another system's name into one level of a queue's path. A dot is replaced, since it would make two."""
    return re.sub("[^a-z0-9-]", "-", word.lower()).strip("-")


def present(**fields: Any) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value}
