"""How many of a gang's members have already run, or will never be made. It waits for neither.

The cluster shows that in Jobs and in pods that have succeeded, so a new leader knows it too.
"""

from collections import Counter

from gatekeeper.core.model.records import Progress
from gatekeeper.core.model.resources import add


class Finished:
    def __init__(self) -> None:
        self._records: dict[str, Progress] = {}
        self._sums: dict[tuple[str, str], dict[str, int]] = {}

    def observe(self, uid: str, progress: Progress | None) -> set[str]:
        """Returns the applications of which that is news."""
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

        Those that have finished may be an earlier run or stage under the same name, unless they declared
        this size and are fewer. One that declared no gang may be no member. The doubtful ones are
        believed only once the gang has `settled`.
        """
        sums = Counter(self._sums.get((application, role), ()))
        of_this_size = sums[f"finished of {count}"]
        finished = sums["finished"] if settled else of_this_size if of_this_size < count else 0
        return min(count, sums["to run"] + max(count - sums["begun"] - finished, 0))


def _counts(record: Progress) -> dict[str, int]:
    if record.left > 0:
        return {"begun": record.members, "to run": min(record.members, record.left)}
    return {"finished": record.members, f"finished of {record.size}": record.members}
