"""The parts of a source: its queues, its placement of pods, and the stages that complete each pod's record."""

from collections.abc import Callable, Collection, Iterator
from typing import Protocol

from gatekeeper.core.model.records import Pod, QueueSpec
from gatekeeper.kube import wire
from gatekeeper.sources.feeds import Feed

Clock = Callable[[], float]
#: Long work, a step at a time. Objects may come and go between two steps. A step that yields a pod's UID has that
#: pod's record passed through the stages again.
Steps = Iterator[str | None]


class Queues(Protocol):
    #: Why the configuration as a whole was not taken, if it was not.
    problem: str | None = None

    @property
    def changed(self) -> dict[str, None]:
        """The queues whose spec the engine may not have yet, parents first. The source takes each name off."""

    def spec(self, name: str) -> QueueSpec | None: ...

    def feeds(self) -> list[Feed]: ...

    def catch_up(self, paused: bool) -> Steps | None:
        """Take in what the feeds have brought, or return steps that do. While `paused`, a new edit may wait."""


class Placement(Protocol):
    def feeds(self) -> list[Feed]: ...

    def place(self, pod: wire.Pod) -> Pod | None:
        """A live pod's record, as far as the pod and its namespace decide that. `None` if the pod is not ours."""

    def forget(self, uid: str) -> None:
        """Drop what is kept of a pod that has gone."""
        return


class Stage(Protocol):
    """Adds to a pod's record what other objects say, such as the pod's gang or its devices. It calls no other stage."""

    def feeds(self) -> list[Feed]:
        return []

    def read(self, record: Pod, pod: wire.Pod) -> None:
        """Note what `complete` will need of a pod, which is not kept. This may write to the new record."""

    def complete(self, record: Pod) -> Pod:
        """Return a changed copy of the record, or the record itself if this stage has nothing to add."""

    def forget(self, uid: str) -> None:
        """Drop what is kept of a pod that has gone."""

    def uids(self) -> Collection[str]:
        """The pods that something is kept of. The engine lets go of a deleted pod before a watch reports its end."""

    @property
    def has_work(self) -> bool:
        """Whether `catch_up` has steps to return."""

    def catch_up(self, paused: bool) -> Steps | None:
        """Steps that yield the pods whose records are out of date."""

    def ended(self, pod: wire.Pod) -> None:
        """Note a pod that has ended, and still exists."""
        return

    def release_annotations(self, pod: Pod) -> dict[str, str]:
        """What to write on a pod with its release, besides our own two annotations."""
        return {}

    def notice(self, pod: Pod) -> tuple[str, str] | None:
        """The reason and message of a warning event to record on a pod once it is released."""
        return None
