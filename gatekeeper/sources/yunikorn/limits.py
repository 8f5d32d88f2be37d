"""A queue's limits for users and groups."""

from collections import ChainMap
from typing import NamedTuple

from gatekeeper.core.model.quantity import ONE, quote
from gatekeeper.core.model.resources import APPLICATIONS, Resources
from gatekeeper.sources.yunikorn import amounts
from gatekeeper.sources.yunikorn.access import GROUP_NAME, USER_NAME
from gatekeeper.sources.yunikorn.amounts import Amounts
from gatekeeper.sources.yunikorn.document import Fields

OTHERS = "*"


class Limit(NamedTuple):
    resources: Amounts
    applications: int

    def for_core(self) -> Resources:
        return amounts.for_core(self.resources) | ({APPLICATIONS: self.applications * ONE} if self.applications else {})


class Limits:
    """One queue's limits for users, or for groups. Each is checked against the queue's ancestors as it is added."""

    def __init__(self, kind: str, above: "Limits | None") -> None:
        self._kind = kind
        #: This queue's limits by user or group name, in the file's order, which decides an application's group.
        self.own: dict[str, Resources] = {}
        self._nearest: ChainMap[str, Limit] = above._nearest.new_child() if above else ChainMap()

    def add(self, entry: Fields, limit: Limit) -> None:
        kind, above, translated = self._kind, self._nearest.parents, limit.for_core()
        for name in entry.texts(kind):
            if name != OTHERS and not (USER_NAME if kind == "users" else GROUP_NAME).fullmatch(name):
                raise entry.error(kind, f"{quote(name)} is not a valid name")
            if name in self.own:
                raise entry.error(kind, f"{quote(name)} already has a limit in this queue")
            if OTHERS in self.own:
                raise entry.error(kind, f"{quote(name)} comes after '*', which must be last")
            if name == OTHERS and kind == "groups" and not self.own:
                raise entry.error(kind, "'*' needs a named group before it")
            self.own[name], self._nearest[name] = translated, limit
            if outer := above.get(name) or above.get(OTHERS):
                what = f"an ancestor's limit for {quote(name)}"
                amounts.require_within(entry, "maxresources", limit.resources, outer.resources, what)
                if outer.applications and not 0 < limit.applications <= outer.applications:
                    raise entry.error("maxapplications", f"it must be from 1 to {outer.applications}, {what}")
                if name in above:
                    self._nearest[name] = limit._replace(resources=amounts.tightest(outer.resources, limit.resources))


def read(entry: Fields, most: Amounts, most_applications: int) -> Limit:
    """Read and check one entry of a queue's `limits`. `most` and `most_applications` are the queue's own maxima."""
    entry.expect("limit users groups maxresources maxapplications")
    limit = Limit(amounts.read(entry, "maxresources"), entry.count("maxapplications"))
    if not entry.texts("users") and not entry.texts("groups"):
        raise entry.error("users", "a limit needs users or groups")
    if not any(limit.resources.values()) and (limit.resources or not limit.applications):
        raise entry.error("maxresources", "a limit needs an amount above 0 here, or else maxapplications alone")
    if limit.applications > most_applications > 0:
        raise entry.error("maxapplications", f"it is above the queue's own, {most_applications}")
    amounts.require_within(entry, "maxresources", limit.resources, most, "the queue's max")
    return limit
