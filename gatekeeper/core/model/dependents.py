"""An index of what to look at again when a subject changes: a Job, a namespace, an owner, a user's usage."""

from collections.abc import Collection, Hashable
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)


class Dependents(Generic[T]):
    def __init__(self) -> None:
        self._dependents: dict[Hashable, dict[T, None]] = {}
        self._subjects: dict[T, tuple[Hashable, ...]] = {}

    def note(self, dependent: T, *subjects: Hashable) -> None:
        """Replace a dependent's subjects, which must be distinct. With no subjects, forget the dependent."""
        for subject in self._subjects.pop(dependent, ()):
            del self._dependents[subject][dependent]
            if not self._dependents[subject]:
                del self._dependents[subject]
        for subject in subjects:
            self._subjects[dependent] = subjects
            self._dependents.setdefault(subject, {})[dependent] = None

    def __contains__(self, dependent: T) -> bool:
        return dependent in self._subjects

    def of(self, subject: Hashable) -> Collection[T]:
        return self._dependents.get(subject, ())
