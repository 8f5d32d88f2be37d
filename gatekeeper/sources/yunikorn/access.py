"""Who a user is, and the two things that select users: ACLs and placement filters."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import re2

from gatekeeper.core.model.quantity import quote
from gatekeeper.sources.yunikorn.document import Fields

USER_NAME = re.compile(r"[_a-zA-Z][a-zA-Z0-9:#/_.@-]*\$?")
GROUP_NAME = re.compile(r"[_a-zA-Z][a-zA-Z0-9:_.-]*")
#: The size of an expression is in RE2's instructions, about one a character. A match takes time linear in that size and
#: in the length of the name.
#: Limit (YuniKorn): RE2 instructions in one filter's expression.
LARGEST_EXPRESSION = 1000
#: Steps are all filters' instructions times the characters of one user's names. The limit takes at worst some tens of
#: milliseconds.
#: Limit (YuniKorn): Steps to match a pod's user and groups against all filters. Past it, the pod is released as
#: `NotPlaced`.
MOST_STEPS = 2_000_000
_STEPS_TO_START = 32

# An ACL knows fewer names than the rest of the file, and drops the others without an error.
_ACL_USER = re.compile(r"[_a-zA-Z][a-zA-Z0-9_.@-]*\$?")
_ACL_GROUP = re.compile(r"[_a-zA-Z][a-zA-Z0-9_-]*")
_IS_EXPRESSION = re.compile(r"[\^$*+?()\[{}|]")
_RE2 = re2.Options()
_RE2.log_errors, _RE2.never_capture, _RE2.max_mem = False, True, 1 << 20


class Unplaced(Exception):
    """YuniKorn will reject the application, or we cannot tell which queue YuniKorn will choose."""


class User(NamedTuple):
    name: str
    #: `None` if only YuniKorn's own resolver knows the user's groups.
    groups: tuple[str, ...] | None

    @property
    def steps(self) -> int:
        """The most steps that one instruction of a filter can cost for this user's name and groups."""
        return sum(len(name) + _STEPS_TO_START for name in (self.name, *(self.groups or ())))

    def in_any(self, wanted: Callable[[str], object]) -> bool:
        if self.groups is None:
            raise Unplaced("its queue depends on groups that only YuniKorn's usergroupresolver knows")
        return any(map(wanted, self.groups))


class Acl(NamedTuple):
    everyone: bool
    users: frozenset[str]
    groups: frozenset[str]


def read_acl(fields: Fields, key: str) -> Acl:
    text = fields.text(key)
    users, _, groups = text.partition(" ")
    if " " in groups:
        raise fields.error(key, f"{quote(text)} has more than one space; write it as 'user1,user2 group1,group2'")
    return Acl(
        "*" in (text.strip(), users, groups),
        frozenset(filter(_ACL_USER.fullmatch, users.split(","))),
        frozenset(filter(_ACL_GROUP.fullmatch, groups.split(","))),
    )


def admits(acls: Sequence[Acl], user: User) -> bool:
    if any(acl.everyone or user.name in acl.users for acl in acls):
        return True
    return any(acl.groups and user.in_any(acl.groups.__contains__) for acl in acls)


class Filter:
    """A placement rule's filter, which allows or denies users and groups."""

    def __init__(self, fields: Fields) -> None:
        if (kind := fields.text("type")).lower() not in ("", "allow", "deny"):
            raise fields.error("type", f"{quote(kind)} is not allow or deny")
        # YuniKorn accepts `Deny`, and takes it for `allow`.
        self._denies = kind == "deny"
        self._users, for_users = _matcher(fields, "users", USER_NAME)
        self._groups, for_groups = _matcher(fields, "groups", GROUP_NAME)
        self.instructions = for_users + for_groups

    def passes(self, user: User) -> bool:
        users, groups = self._users, self._groups
        matches = not (users or groups) or (users and users(user.name)) or (groups and user.in_any(groups))
        return bool(matches) != self._denies


def _matcher(fields: Fields, key: str, form: re.Pattern[str]) -> tuple[Callable[[str], object] | None, int]:
    """A test for whether a name is in a filter's list, `None` for an empty list, and its size in RE2 instructions."""
    names = fields.texts(key)
    if len(names) == 1 and _IS_EXPRESSION.search(names[0]):
        try:
            expression = re2.compile(names[0], _RE2) if len(names[0]) <= LARGEST_EXPRESSION else None
        except re2.error:
            raise fields.error(key, f"{quote(names[0])} is not an RE2 expression, or is too large") from None
        if expression is None or expression.programsize > LARGEST_EXPRESSION:
            raise fields.error(key, f"{quote(names[0])} takes more than {LARGEST_EXPRESSION} RE2 instructions")
        return expression.search, expression.programsize
    if len(names) == 1 and not form.fullmatch(names[0]):
        raise fields.error(key, f"{quote(names[0])} is neither a name nor a regular expression")
    return frozenset(filter(form.fullmatch, names)).__contains__ if names else None, 0
