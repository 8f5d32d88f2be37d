"""Which request goes next. This keeps the lines and the claims in step with the ledger.

Changes only mark work here. It is done later, a step at a time, so that a burst of events costs
each request one plan and no single call takes long.
"""

from collections import OrderedDict, deque

from gatekeeper.core import order, saving
from gatekeeper.core.ledger import Queue
from gatekeeper.core.line import Line
from gatekeeper.core.model import JobProgress, Reason
from gatekeeper.core.plan import plan
from gatekeeper.core.request import Request
from gatekeeper.core.resources import APPLICATIONS
from gatekeeper.core.timers import Timers
from gatekeeper.core.tree import Tree


class Backlog:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.jobs: dict[str, JobProgress] = {}
        #: Requests whose need may have shrunk or whose first member has changed. A need that only
        #: grew is left as it is, and found out when the request is about to be used.
        self.stale: OrderedDict[Request, None] = OrderedDict()
        #: The same after a change of a queue, which may concern too many to add to `stale` in one step.
        self._to_plan: dict[Queue, deque[Request]] = {}
        self.timers: Timers[Queue] = Timers()
        self._to_review: OrderedDict[Queue, None] = OrderedDict()
        #: Leaves whose stalls a change has voided. Searched one a step, or the next search would visit them all.
        self._to_search: dict[Queue, None] = {}
        #: Levels that save up for an application that has yet to start.
        self._saving_for_new: dict[Queue, None] = {}
        self._reviewed_leaves: set[Queue] = set()

    def review_path(self, queue: Queue) -> None:
        for level in queue.path:
            if level.limit:
                self._to_review[level] = None

    def application_started(self, leaf: Queue) -> None:
        """If that took the last place under some level, savers there now wait for another reason than quota."""
        if any(APPLICATIONS in level.limit and level.free(APPLICATIONS) <= 0 for level in leaf.path[:-1]):
            self._to_review.update(self._saving_for_new)

    def reconfigured(self, queue: Queue, new_rules: bool) -> None:
        if requests := queue.requests if new_rules or queue in self._to_plan else queue.oversized:
            self._to_plan[queue] = deque(requests)
        for resource in [name for name in queue.claims if new_rules or name not in queue.limit]:
            saving.drop(queue, resource)
        # Even with nothing waiting: the review also drops its timer.
        self._to_review[queue] = self._to_search[queue] = None

    @property
    def has_work(self) -> bool:
        return bool(self.stale or self._to_plan or self._to_review or self._to_search or not self._tree.root.stalls)

    def step(self, now: float) -> bool:
        """Do one piece of the work that must come before any release. False if there is none."""
        if self.stale:
            self.refresh(self.stale.popitem(last=False)[0])
        elif self._to_plan:
            queue, requests = self._to_plan.popitem()
            self.refresh(requests.popleft())
            if requests:
                self._to_plan[queue] = requests
        elif level := self.timers.pop_due(now):
            self._to_review[level] = None
        elif self._to_review:
            level = self._to_review.popitem()[0]
            if (when := saving.review(level, now, self.refresh)) is None:
                self.timers.cancel(level)
            else:
                self.timers.set(level, when)
            if any(claim.saver.lane and claim.saver.lane.opens for claim in level.claims.values()):
                self._saving_for_new[level] = None
            else:
                self._saving_for_new.pop(level, None)
        elif self._to_search:
            if (leaf := self._to_search.popitem()[0]).lines:
                order.first_fitting(leaf)
        else:
            return False
        return True

    def first(self) -> Request | None:
        if (request := order.first_fitting(self._tree.root)) is None:
            self._reviewed_leaves.clear()
        return request

    def approve(self, request: Request) -> bool:
        """The last check of what `first` found. After False there is more to `step` through."""
        if not self.refresh(request):
            return False
        leaf = request.application.queue
        # A place for an application may have opened elsewhere, so that someone here can now save up.
        if APPLICATIONS in leaf.dimensions and leaf not in self._reviewed_leaves:
            self._reviewed_leaves.add(leaf)
            self.review_path(leaf)
            return False
        self._reviewed_leaves.clear()
        return True

    def refresh(self, request: Request) -> bool:
        """Plan a request again. True if that left it as it was."""
        application = request.application
        queue = application.queue
        if request is application.whole and application.gang and not application.gang.admitted:
            application.gang.choose(self.jobs, application.named)
        outcome = plan(request)
        lane, shape = outcome if isinstance(outcome, tuple) else (None, ())
        rank = request.current_rank() if request.members else 0

        parked = None if isinstance(outcome, tuple) else outcome
        if parked is not request.parked:
            request.parked = parked
            queue.version += 1
            if parked is Reason.EXCEEDS_MAX:
                queue.oversized[request] = None
            else:
                queue.oversized.pop(request, None)

        unchanged = (lane, shape, rank) == (request.lane, request.shape, request.rank)
        if not unchanged and request.lane:
            saving.drop_all(request)
            queue.lines[request.lane].remove(request)
            if not queue.lines[request.lane]:
                del queue.lines[request.lane]
            self.review_path(queue)
        if not unchanged:
            request.lane, request.shape, request.rank = lane, shape, rank
        application.note_plan(request)
        if lane:
            saving.note_need(request)
        if lane and not unchanged:
            queue.lines.setdefault(lane, Line()).add(request)
            queue.wake()
            self.review_path(queue)
        return unchanged
