"""One configured queue, read and checked by YuniKorn's rules."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from gatekeeper.core.model.quantity import quote
from gatekeeper.core.model.records import ROOT
from gatekeeper.core.model.resources import add
from gatekeeper.sources.yunikorn import amounts, limits
from gatekeeper.sources.yunikorn.access import Acl, read_acl
from gatekeeper.sources.yunikorn.amounts import Amounts
from gatekeeper.sources.yunikorn.document import Fields
from gatekeeper.sources.yunikorn.limits import Limits

NAME = re.compile(r"[a-zA-Z0-9_:#/@-]{1,64}")
#: Limit (YuniKorn): Levels of queues.
DEEPEST_QUEUE = 32
PREEMPTION_POLICY = "preemption.policy"
SORT_POLICY = "application.sort.policy"

_KEYS = "name parent resources maxapplications properties adminacl submitacl childtemplate queues limits"


class Terms(NamedTuple):
    """The settings that a queue and a child template both have."""

    max: Amounts
    guaranteed: Amounts
    applications: int
    properties: dict[str, str]

    def policy(self, key: str) -> str:
        return self.properties.get(key, "").lower()


NO_TERMS = Terms({}, {}, 0, {})


class Queue:
    def __init__(self, fields: Fields, path: str, parent: Queue | None, label: str, percentages: bool) -> None:
        """Read and check the queue and its whole subtree. `label` names the partition in messages."""
        fields.where = f"{label}queue {path}: "
        fields.expect(_KEYS)
        self.path = path
        #: This queue and its ancestors, up to the root.
        self.lineage: tuple[Queue, ...] = (self, *parent.lineage) if parent else (self,)
        if len(self.lineage) > DEEPEST_QUEUE:
            raise fields.error("name", f"the queue is more than {DEEPEST_QUEUE} levels deep")
        self.marked_parent = fields.flag("parent") or parent is None
        self.is_leaf = not (self.marked_parent or fields.maps("queues"))
        self.acls: tuple[Acl, ...] = (read_acl(fields, "submitacl"), read_acl(fields, "adminacl"))

        bases = parent._bases if parent else {}
        self.terms = _terms(fields, bases if percentages else None)
        self._bases: Amounts = {**bases, **self.terms.max}
        self._check_terms(fields, parent)
        template = fields.map("childtemplate", "maxapplications properties resources")
        own = NO_TERMS if self.is_leaf else _terms(template, self._bases if percentages else None)
        self.template: Terms = parent.template if parent and own == NO_TERMS else own

        self.users: Limits = Limits("users", parent.users if parent else None)
        self.groups: Limits = Limits("groups", parent.groups if parent else None)
        for entry in fields.maps("limits"):
            limit = limits.read(entry, self.terms.max, self.terms.applications)
            self.users.add(entry, limit)
            self.groups.add(entry, limit)

        self.children: dict[str, Queue] = {}
        promised: dict[str, int] = {}
        for child in fields.maps("queues"):
            if not NAME.fullmatch(name := child.text("name")):
                raise child.error("name", f"{quote(name)} is not 1 to 64 letters, digits and characters of _:#/@-")
            if (name := name.lower()) in self.children:
                raise child.error("name", f"there is already a queue {name}, whatever the letter case")
            self.children[name] = Queue(child, f"{path}.{name}", self, label, percentages)
            add(promised, self.children[name]._promise)
        for bound, what in ((self.terms.guaranteed, "its own guarantee"), (self._bases, "its max")):
            amounts.require_within(fields, "queues", promised, bound, what, "is guaranteed to them in the sum of")
        self._promise: Amounts = amounts.in_force(self.terms.guaranteed) or promised

        #: The number of leaves in this subtree whose pods may be preempted.
        self.victims: int = sum(child.victims for child in self.children.values())
        self.victims += self.is_leaf and self.terms.policy(PREEMPTION_POLICY) != "disabled"

    def _check_terms(self, fields: Fields, parent: Queue | None) -> None:
        terms = self.terms
        if parent is None:
            if any(fields.map("resources").values.get(key) is not None for key in ("max", "guaranteed")):
                raise fields.error("resources", f"YuniKorn allows none on {ROOT}; put them on a queue below it")
            return
        amounts.require_within(fields, "resources.guaranteed", terms.guaranteed, terms.max, "its max")
        amounts.require_within(fields, "resources.max", terms.max, parent._bases, "an ancestor's max")
        if (most := parent.terms.applications) and not 0 < terms.applications <= most:
            raise fields.error("maxapplications", f"it must be from 1 to {most}, its parent's")
        # Of the properties that we use, a fence alone is not inherited.
        for key in (SORT_POLICY, PREEMPTION_POLICY):
            if (policy := parent.terms.policy(key)) not in ("", "fence"):
                terms.properties.setdefault(key, policy)

    def subtree(self) -> Iterator[Queue]:
        yield self
        for child in self.children.values():
            yield from child.subtree()


def _terms(fields: Fields, bases: Amounts | None) -> Terms:
    resources, properties = fields.map("resources", "max guaranteed"), fields.map("properties")
    most = amounts.read(resources, "max", bases)
    guaranteed = amounts.read(resources, "guaranteed", None if bases is None else {**bases, **most})
    texts = {key: properties.text(key) for key in properties.values}
    return Terms(most, guaranteed, fields.count("maxapplications"), texts)
