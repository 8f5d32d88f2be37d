"""The back-offs of applications whose pods did not start. They outlast an application, which is empty between tries."""

import hashlib

from gatekeeper.core.model.records import BackOff
from gatekeeper.core.workloads.application import Application


class BackOffs(dict[str, dict[str, dict[str, BackOff]]]):
    """By queue, by a digest of the application's name, and by revision. A queue's status stores its own."""

    def of_application(self, application: Application) -> dict[str, BackOff] | None:
        of_queue = self.get(application.account.queue.name)
        return of_queue.get(digest(application.name)) if of_queue and application.name else None

    def of(self, application: Application, revision: str, now: float) -> BackOff | None:
        found = (self.of_application(application) or {}).get(revision)
        return found if found and now < found.forgotten_at else None

    def put(self, queue: str, name: str, revision: str, backoff: BackOff, now: float) -> None:
        """Store a back-off, and drop the queue's back-offs that are to be forgotten."""
        of_queue = self.setdefault(queue, {})
        of_queue.setdefault(name, {})[revision] = backoff
        for key, revisions in list(of_queue.items()):
            for old in [old for old, it in revisions.items() if it.forgotten_at <= now]:
                del revisions[old]
            if not revisions:
                del of_queue[key]


def digest(application: str) -> str:
    """A status may be read by other teams, so it does not have the application's name."""
    return hashlib.blake2b(application.encode(errors="replace"), digest_size=8).hexdigest()
