"""The back-offs of applications whose pods did not start. They outlast an application, which is empty between tries."""

import hashlib

from gatekeeper.core.model.records import BackOff
from gatekeeper.core.model.timers import Timers
from gatekeeper.core.workloads.application import Application

#: How long a place that has failed one gang is tried last by others.
SOLD_OUT_FOR = 600.0
FIRST_PAUSE, LONGEST_PAUSE = 60.0, 3600.0


class BackOffs(dict[str, dict[str, dict[str, BackOff]]]):
    """By queue, by a digest of the application's name, and by revision. A queue's status stores its own."""

    def __init__(self) -> None:
        super().__init__()
        #: By place and by a pod's digest: until when the place counts as sold out.
        self.sold_out: dict[tuple[str, str], float] = {}
        #: By queue: when one of its back-offs next changes.
        self.timers: Timers[str] = Timers()

    def of_application(self, application: Application) -> dict[str, BackOff] | None:
        of_queue = self.get(application.account.queue.name)
        return of_queue.get(digest(application.name)) if of_queue and application.name else None

    def of(self, application: Application, revision: str, now: float) -> BackOff | None:
        found = (self.of_application(application) or {}).get(revision)
        return found if found and now < found.forgotten_at else None

    def put(self, queue: str, name: str, revision: str, backoff: BackOff, now: float) -> None:
        self.setdefault(queue, {}).setdefault(name, {})[revision] = backoff
        if backoff.shape and backoff.failed and now < backoff.began + SOLD_OUT_FOR:
            key = backoff.failed[-1], backoff.shape
            self.sold_out[key] = max(self.sold_out.get(key, 0), backoff.began + SOLD_OUT_FOR)
            self.timers.set(queue, self.sold_out[key])
        self.timers.set(queue, backoff.began + backoff.pause if backoff.moves else backoff.forgotten_at)

    def age(self, queue: str, now: float) -> None:
        """Drop what is to be forgotten, and let applications whose pause is over try the places that failed."""
        for key in [key for key, until in self.sold_out.items() if until <= now]:
            del self.sold_out[key]
        of_queue = self.get(queue, {})
        for name, revisions in list(of_queue.items()):
            for revision, it in list(revisions.items()):
                if it.forgotten_at <= now:
                    del revisions[revision]
                else:
                    self.put(queue, name, revision, it._replace(moves=it.moves and now < it.began + it.pause), now)
            if not revisions:
                del of_queue[name]
        if not of_queue:
            self.pop(queue, None)


def after_failure(before: BackOff | None, doubles: bool, lasts: float, now: float) -> BackOff:
    """A back-off that begins now. `lasts` is how long a try may take, after which a new failure must still double."""
    pause = before.pause if before else 0
    pause = min(pause * (2 if doubles else 1), LONGEST_PAUSE) or FIRST_PAUSE
    backoff = BackOff(pause, now, now + pause + lasts + LONGEST_PAUSE)
    return backoff._replace(failed=before.failed, requeues=before.requeues) if before else backoff


def digest(application: str) -> str:
    """A status may be read by other teams, so it does not have the application's name."""
    return hashlib.blake2b(application.encode(errors="replace"), digest_size=8).hexdigest()
