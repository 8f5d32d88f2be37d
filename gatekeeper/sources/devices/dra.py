"""The collections of `resource.k8s.io/v1`. Each is followed only once it is needed, and may be out of reach."""

from collections.abc import Callable
from enum import Enum, auto
from typing import Generic, TypeVar

from gatekeeper.kube import wire
from gatekeeper.kube.errors import ClusterError
from gatekeeper.sources.feeds import Feed, Store, Wanted

T = TypeVar("T", bound=wire.Object)
V = TypeVar("V")

API_VERSION = "resource.k8s.io/v1"
_PLURALS = {
    "DeviceClass": "deviceclasses",
    "ResourceClaim": "resourceclaims",
    "ResourceClaimTemplate": "resourceclaimtemplates",
}


class State(Enum):
    """How far we have got with listing one DRA collection."""

    UNWANTED = auto()
    #: The API server has given no certain answer yet.
    PENDING = auto()
    LISTED = auto()
    FORBIDDEN = auto()
    NOT_SERVED = auto()


class Followed(Generic[T, V]):
    """One DRA collection, followed once it is wanted. Each object is reduced to one value, keyed by `name_of`."""

    def __init__(
        self,
        wanted: Wanted,
        shape: type[T],
        reduce: Callable[[T], V],
        on_object: Callable[[str], None],
        on_state: Callable[[], None],
    ) -> None:
        self._wanted, self._on_state = wanted, on_state
        self.shape, self.kind, self.state = shape, shape.__name__, State.UNWANTED
        self.store = Store(reduce, on_object, lambda metadata: name_of(metadata.namespace, metadata.name))

    def want(self) -> None:
        if self.state is State.UNWANTED:
            self.enter(State.PENDING)
            path = f"/apis/{API_VERSION}/{_PLURALS[self.kind]}"
            self._wanted.feed(Feed(self.kind, path, self.shape, self.store, report=self._report, refused=self._refused))

    def enter(self, state: State) -> None:
        if state is not self.state:
            self.state = state
            self._on_state()

    @property
    def doubt(self) -> str:
        """A whole message that says why objects of this kind may exist unknown to us. Empty if none can."""
        plural = _PLURALS[self.kind]
        if self.state is State.PENDING:
            return f"Devices cannot be counted until the controller has listed {plural}. If this lasts, see its log."
        if self.state is State.FORBIDDEN:
            return f"Devices cannot be counted, since {self.lacking}. Apply this version's chart or install.yaml."
        return ""

    @property
    def lacking(self) -> str:
        return f"the controller may not list and watch {_PLURALS[self.kind]}"

    def _report(self, problem: str | None) -> None:
        if problem is None:
            self.enter(State.LISTED)

    def _refused(self, error: ClusterError) -> None:
        self.enter(State.FORBIDDEN if error.status == 403 else State.NOT_SERVED)


def name_of(namespace: str, name: str) -> str:
    return f"{namespace}/{name}" if namespace else name
