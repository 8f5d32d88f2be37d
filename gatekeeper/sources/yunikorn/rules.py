"""Placement rules: which queue each one proposes for an application."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from gatekeeper.core.model.quantity import quote
from gatekeeper.core.model.records import ROOT
from gatekeeper.sources.yunikorn.access import Filter, Unplaced, User
from gatekeeper.sources.yunikorn.document import Fields
from gatekeeper.sources.yunikorn.queue import DEEPEST_QUEUE, NAME, Queue

#: Limit (YuniKorn): Placement rules, parent rules included.
MOST_RULES = 256
_PATH = re.compile(rf"{NAME.pattern}(?:\.{NAME.pattern}){{0,{DEEPEST_QUEUE - 1}}}")

#: Tells whether the queue at a path is a leaf. Returns `None` if there is no such queue.
IsLeaf = Callable[[str], bool | None]


class Applicant(NamedTuple):
    """What placement rules read of an application: its user, the queue that it asks for, and its tags."""

    user: User
    queue: str
    tags: Mapping[str, str]


class Rule:
    def __init__(self, fields: Fields, depth: int = 1) -> None:
        fields.expect("name create value parent filter")
        if depth > DEEPEST_QUEUE:
            raise fields.error("name", f"the rule has more than {DEEPEST_QUEUE} parents")
        self.name, self.value = fields.text("name").lower(), fields.text("value").lower()
        self.create = fields.flag("create")
        self.filter = Filter(fields.map("filter", "type users groups"))
        self.parent = None if fields.values.get("parent") is None else Rule(fields.map("parent"), depth + 1)
        #: The rule's parents, outermost first, and then the rule itself.
        self.chain: tuple[Rule, ...] = (*self.parent.chain, self) if self.parent else (self,)
        if self.name not in ("provided", "user", "fixed", "tag"):
            raise fields.error("name", f"{quote(fields.text('name'))} is not provided, user, fixed or tag")
        if self.name == "tag" and not self.value:
            raise fields.error("value", "a tag rule needs a tag, such as namespace")
        if self.name == "fixed" and not is_path(self.value):
            raise fields.error("value", f"{quote(self.value)} is not a queue such as root.batch")
        if self.name == "fixed" and self.parent and self.value.startswith(ROOT):
            raise fields.error("parent", "a fixed rule whose value starts with root can have no parent rule")

    def propose(self, applicant: Applicant, is_leaf: IsLeaf) -> str | None:
        """The queue that this rule proposes, as a full path in lower case. Raises Unplaced.

        `None` lets the next rule try.
        """
        names = {"provided": applicant.queue, "user": applicant.user.name, "fixed": self.value}
        name = names.get(self.name, applicant.tags.get(self.value))
        if not name or not self.filter.passes(applicant.user):
            return None
        if self.name == "fixed":
            qualified = name.startswith(ROOT)
        elif not (qualified := self.name != "user" and name.startswith(f"{ROOT}.")):
            name = name.replace(".", "_dot_")
        if not is_path(name):
            raise Unplaced(f"{quote(name)} is not a valid queue name")
        path = name.lower()
        if not qualified:
            if (parent := self._parent_path(applicant, is_leaf)) is None:
                return None
            path = f"{parent}.{path}"
        return path if self.create or is_leaf(path) is not None else None

    def _parent_path(self, applicant: Applicant, is_leaf: IsLeaf) -> str | None:
        if self.parent is None:
            return ROOT
        if (path := self.parent.propose(applicant, is_leaf)) is None:
            return None
        # So a parent rule that gives `root` leads to `root.root`, in YuniKorn too.
        path = path if path.startswith(f"{ROOT}.") else f"{ROOT}.{path}"
        if is_leaf(path):
            raise Unplaced(f"a parent rule gives {path}, which is a leaf")
        return path


def is_path(text: str) -> bool:
    return _PATH.fullmatch(text) is not None


def read(partition: Fields, root: Queue) -> list[Rule]:
    rules, count = [], 0
    for fields in partition.maps("placementrules"):
        rules.append(rule := Rule(fields))
        if (count := count + len(rule.chain)) > MOST_RULES:
            raise partition.error("placementrules", f"there are more than {MOST_RULES} rules")
        if problem := _dead_end(rule, root):
            raise fields.error("value", problem)
    return rules or [Rule(Fields({"name": "provided"}, "", []))]


def _dead_end(rule: Rule, root: Queue) -> str | None:
    """Why the fixed rules at the head of a rule's chain can lead to no leaf, or `None` if they can."""
    fixed = next((index for index, link in enumerate(rule.chain) if link.name != "fixed"), len(rule.chain))
    if not (path := ".".join(link.value for link in rule.chain[:fixed])):
        return None
    path = path if path.startswith(ROOT) else f"{ROOT}.{path}"
    queue, children = root, {ROOT: root}
    for name in path.split("."):
        if queue.is_leaf:
            return f"{path} would be under the leaf {queue.path}"
        if name not in children:
            return None if rule.create else f"{path} does not exist, and create is not true"
        queue, children = children[name], children[name].children
    if fixed == len(rule.chain):
        return f"{path} is a parent, and takes no pods" if queue.marked_parent else None
    return None if queue.marked_parent else f"{path} is given by a parent rule, so it needs parent: true"
