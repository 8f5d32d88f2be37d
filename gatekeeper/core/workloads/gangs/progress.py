"""How many of a gang's members have already run, or will never be made. The gang waits for neither.

Jobs and pods that have succeeded show these counts, so a new leader knows them too.
"""

from collections import Counter

from gatekeeper.core.model.records import Progress
from gatekeeper.core.model.resources import add


class Finished:
    def __init__(self) -> None:
        self._records: dict[str, Progress] = {}
        self._sums: dict[tuple[str, str], dict[str, int]] = {}

    def observe(self, uid: str, progress: Progress | None) -> set[str]:
        """Set or drop a Job's or a pod's progress. Returns the applications whose counts have changed."""
        before = self._records.pop(uid, None)
        if progress:
            self._records[uid] = progress
        if progress == before:
            return set()
        for record, sign in ((before, -1), (progress, 1)):
            if record:
                key = record.application, record.role
                add(self._sums.setdefault(key, {}), _counts(record), sign)
                if not self._sums[key]:
                    del self._sums[key]
        return {record.application for record in (before, progress) if record}

    def still_to_run(self, application: str, role: str, count: int, settled: bool) -> int:
        """How many of `count` members can exist together from now on.

        Finished pods are doubtful: they may be of an earlier run or stage under this name or, if they declared no gang,
        no members. Until the gang has `settled`, they count only if they declared this size and are fewer than `count`.
        """
        sums = Counter(self._sums.get((application, role), ()))
        of_this_size = sums[f"finished of {count}"]
        finished = sums["finished"] if settled else of_this_size if of_this_size < count else 0
        return min(count, sums["to run"] + max(count - sums["begun"] - finished, 0))


def _counts(record: Progress) -> dict[str, int]:
    if record.left > 0:
        return {"begun": record.members, "to run": min(record.members, record.left)}
    return {"finished": record.members, f"finished of {record.size}": record.members}
