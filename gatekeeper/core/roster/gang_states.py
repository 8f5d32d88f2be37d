"""Keeps each gang's state up to date: its emptying, its disbanding, what it asks for, and its adoption.

A change only marks its gang, so a burst of members costs one review. Every review comes before any release.
"""

from collections.abc import Callable, Container
from functools import partial

from gatekeeper.core.model.agenda import Agenda
from gatekeeper.core.model.dependents import Dependents
from gatekeeper.core.model.lifecycle import GangEvent, GangState
from gatekeeper.core.model.records import Mode, Progress
from gatekeeper.core.quota.ledger import Account
from gatekeeper.core.roster import adoption
from gatekeeper.core.workloads.application import Application, Effects
from gatekeeper.core.workloads.gangs import minimum
from gatekeeper.core.workloads.gangs.progress import Finished

#: Posts a change to an application, given the time and whether the change comes from a review.
Post = Callable[[Application, Effects, float, bool], None]


class GangStates:
    def __init__(
        self,
        agenda: Agenda,
        post: Post,
        on_regroup: Callable[[Application], None],
        sold_out: Container[tuple[str, str]],
    ) -> None:
        """`on_regroup` is called when an application becomes a gang, or ceases to be one."""
        self._post, self._on_regroup, self._sold_out = post, on_regroup, sold_out
        #: Whether any node can be expected. A simulation has none, so its gangs wait for no zone.
        self.expects_nodes = True
        self._finished = Finished()
        #: The applications that have a gang, by their queue's account and by their name.
        self._gangs: Dependents[Application] = Dependents()
        self._to_review = agenda.chore(self._review)
        #: Forming gangs with a released member, which an earlier leader may have admitted.
        self._adopting = agenda.chore(self._adopt)
        self._to_adopt = agenda.chore(self._line_up_adoptions)
        #: While another replica leads: the gangs that will be adopted when we do.
        self._unadopted: dict[Application, None] | None = None

    def stand_by(self) -> None:
        self._unadopted = {}

    def take_over(self) -> None:
        self._to_review.update(self._unadopted or {})
        self._unadopted = None

    def observe_progress(self, uid: str, progress: Progress | None) -> None:
        for name in self._finished.observe(uid, progress):
            self._to_review.update(dict.fromkeys(self._gangs.of(name)))

    def new_rules(self, account: Account) -> None:
        self._to_review.update(dict.fromkeys(self._gangs.of(account)))

    def settle(self, application: Application, effects: Effects, now: float, reviewed: bool) -> None:
        """Empty or disband a gang as needed, and mark it for review. Called before each change to a gang is posted."""
        gang = application.gang
        assert gang is not None
        queue, gang.sold_out = application.account.queue, self._sold_out
        topology = queue.gang_topology if gang.own_topology is None else gang.own_topology
        gang.topology = topology if self.expects_nodes and queue.mode is not Mode.OBSERVE else ""
        deadline = gang.settle(now)
        if gang.state is GangState.EVICTING:
            has_emptied = not application.victims
        elif gang.state is GangState.RESERVED:
            has_emptied, deadline = now >= gang.pods_due, min(deadline or gang.pods_due, gang.pods_due)
        else:
            has_emptied = gang.is_admitted and not application.charged
            has_emptied = has_emptied and not (application.requests and gang.outlasts_its_members)
        if has_emptied:
            gang.advance(GangEvent.EMPTIED)
            deadline, reviewed = None, False
        if gang.missing and now < (settles := gang.last_arrival + minimum.SETTLES_AFTER):
            deadline = min(settles, deadline or settles)
        if gang.state is GangState.FORMING and not gang.declared:
            application.disband(effects)
            self._gangs.note(application)
            self._on_regroup(application)
            deadline = None
        elif not reviewed:
            if application not in self._gangs:
                self._gangs.note(application, application.account, application.name)
                self._on_regroup(application)
            self._to_review[application] = None
        effects.wake_at(deadline)
        if self._unadopted and not (application.charged and application.gang):
            self._unadopted.pop(application, None)

    # Chores.

    def _review(self, application: Application, now: float) -> None:
        if (gang := application.gang) and gang.state is not GangState.EVICTING:
            if self._unadopted is not None:
                if application.charged:
                    self._unadopted[application] = None
            elif gang.state is GangState.FORMING and application.forming and adoption.admitted_at(application, now):
                self._to_adopt[application] = None
                return
            gang.settle(now)
            effects = Effects(helps_all=minimum.review(gang, self._still_to_run(application), now))
            self._post(application, effects, now, True)

    def _still_to_run(self, application: Application) -> minimum.StillToRun:
        return partial(self._finished.still_to_run, application.name)

    def _line_up_adoptions(self, last: Application, now: float) -> None:
        """Order the gangs to adopt. The latest admission goes first, since a crash may have cut that one short."""
        in_order = sorted([*self._to_adopt, last], key=lambda each: adoption.admitted_at(each, now) or 0)
        self._adopting.update(dict.fromkeys(in_order))
        self._to_adopt.clear()

    def _adopt(self, application: Application, now: float) -> None:
        if application.gang and application.gang.state is GangState.FORMING:
            if application.forming:
                adoption.adopt(application, self._still_to_run(application), now)
            self._post(application, Effects(), now, False)
