"""The three questions that a source answers: which queues there are, where a pod goes, and what its gang is."""

from collections.abc import Callable, Collection, Iterator
from typing import Protocol

from gatekeeper.core.model.records import Pod, QueueSpec
from gatekeeper.kube import wire
from gatekeeper.sources.feeds import Feed

Clock = Callable[[], float]
#: Long work, a step at a time. Objects may come and go between two steps.
Steps = Iterator[None]


class Queues(Protocol):
    #: Why the configuration as a whole was not taken, if it was not.
    problem: str | None = None

    @property
    def changed(self) -> dict[str, None]:
        """The queues whose spec the engine may not have yet, parents first. The source takes them off."""

    def spec(self, name: str) -> QueueSpec | None: ...

    def feeds(self) -> list[Feed]: ...

    def catch_up(self, paused: bool) -> Steps | None:
        """Take in what the feeds have brought, or return steps that do. While `paused`, a new edit may wait."""


class Placement(Protocol):
    def feeds(self) -> list[Feed]: ...

    def place(self, pod: wire.Pod) -> Pod | None:
        """A live pod's record, as far as the pod and its namespace decide it. `None` if it is not ours."""

    def forget(self, uid: str) -> None:
        """The pod has gone."""
        return


class Gangs(Protocol):
    def feeds(self) -> list[Feed]: ...

    def observe(self, record: Pod, pod: wire.Pod) -> None:
        """Give the engine a placed pod, as a member of its application: now, and whenever that changes."""

    def forget(self, uid: str) -> None:
        """The pod has gone, and the engine has been told."""

    def ended(self, pod: wire.Pod) -> None:
        """A pod that has ended, and still exists."""
        return

    def uids(self) -> Collection[str]: ...

    @property
    def has_work(self) -> bool:
        """Whether `catch_up` has steps to return."""

    def catch_up(self, paused: bool) -> Steps | None:
        """Steps that give the engine some of the pods whose record is out of date."""

    def release_annotations(self, pod: Pod) -> dict[str, str]:
        """What to write on a pod with its release, besides our own two annotations."""
        return {}

    def notice(self, pod: Pod) -> tuple[str, str] | None:
        """The reason and message of a warning event to record on a pod once it is released."""
        return None
