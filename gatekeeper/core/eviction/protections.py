"""Who is left alone, and for how long: what disruption budgets protect, and what earlier evictions have taught us."""

import math
from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from typing import NamedTuple

from gatekeeper.core.eviction.want import Excuse, Want
from gatekeeper.core.model.dependents import Dependents
from gatekeeper.core.model.records import Name, short_name
from gatekeeper.core.workloads.application import Application
from gatekeeper.core.workloads.member import Member

#: After a refusal that no budget explains, an application is left alone this long, doubling up to the second figure.
PAUSES = (10.0, 3600.0)
#: A level that a release by hand has taken past its max evicts nobody for this long.
AFTER_A_RELEASE_BY_HAND = 300.0


class _Pause(NamedTuple):
    until: float
    length: float
    words: str


def identity(application: Application, member: Member) -> Hashable:
    return application.key or member.pod.uid


class Protections:
    def __init__(self) -> None:
        #: The disruptions that each remembered budget allows, and the budgets of each pod, by UID.
        self._allowed: dict[Name, int] = {}
        self._budgets: Dependents[Name] = Dependents()
        #: By an application's identity, or by a level's name.
        self._pauses: dict[Hashable, _Pause] = {}

    def observe_budget(self, name: Name, allowed: int, uids: Collection[str] | None) -> None:
        self._allowed.pop(name, None)
        self._budgets.note(name, *uids or ())
        if uids is not None:
            self._allowed[name] = allowed

    def has_budget(self, member: Member) -> bool:
        return bool(self._budgets.of(member.pod.uid))

    def pause(self, key: Hashable, words: str, now: float, length: float = 0) -> float:
        """Leave something alone: for `length`, or else twice as long as the last time. Returns until when."""
        self._pauses = {key: it for key, it in self._pauses.items() if now < it.until + min(it.length, PAUSES[1])}
        length = length or min(2 * self._pauses.get(key, _Pause(0, PAUSES[0] / 2, "")).length, PAUSES[1])
        self._pauses[key] = _Pause(now + length, length, words)
        return now + length

    def until(self, key: Hashable) -> float:
        return self._pauses[key].until if key in self._pauses else -math.inf

    def pauses(self, want: Want, now: float) -> bool:
        """Whether nothing is evicted for a request just now."""
        own = "for", identity(want.request.application, want.request.members[0])
        levels = (level.queue.name for level, _ in want.lack)
        return self._is_paused(own, Excuse.REFUSED, want, now) or any(
            self._is_paused(it, Excuse.BY_HAND, want, now) for it in levels
        )

    def allow(
        self, members: Collection[Member], home: Application, spent: Counter[Hashable], want: Want, now: float
    ) -> bool:
        """Whether these members may go, besides the victims that have `spent` some of each budget."""
        if self._pauses and self._is_paused(identity(home, next(iter(members))), Excuse.REFUSED, want, now):
            return False
        for budget, count in self._count(members).items() if self._allowed else ():
            if spent[budget] + count > self._allowed[budget]:
                pods, most = f"the pods of queue {short_name(home.account.queue.name)}", self._allowed[budget]
                does = f"allows only {most} of {pods} to go" if most else f"protects {pods}"
                return want.refuse(Excuse.REFUSED, f"the disruption budget {budget[1]} {does}")
        return True

    def forbids(self, members: Iterable[Member]) -> bool:
        return any(count > self._allowed[budget] for budget, count in self._count(members).items())

    def spend(self, members: Iterable[Member], spent: Counter[Hashable], sign: int) -> None:
        for budget, count in self._count(members).items() if self._allowed else ():
            spent[budget] += sign * count

    def _count(self, members: Iterable[Member]) -> dict[Name, int]:
        counts: dict[Name, int] = {}
        for budget in (name for it in members if not it.pod.deleted_at for name in self._budgets.of(it.pod.uid)):
            counts[budget] = counts.get(budget, 0) + 1
        return counts

    def _is_paused(self, key: Hashable, excuse: Excuse, want: Want, now: float) -> bool:
        if (pause := self._pauses.get(key)) is None or pause.until <= now:
            return False
        want.findings.retry_at = min(want.findings.retry_at, pause.until)
        return not want.refuse(excuse, pause.words)
