"""Our marker on a Job, and the Jobs that we never touch.

## Jobs that are never suspended

- A Job that its user has suspended. It stays so, and asks for no quota.
- A Job that another controller manages: one with a foreign `managedBy`, or with Kueue's queue label.
- A hook, or a step of a sync wave, of Argo CD's, which would take the resumed Job for finished.
- A RayJob without `shutdownAfterJobFinishes`, or with a `clusterSelector`. Its operator would refuse.
- A RayJob in `InteractiveMode`. Its operator ignores a suspension while it waits for the user's job.
- A Job whose pods are only a part of a gang that has a `gang-size`.
- A Job with `quota-gatekeeper.io/suspended: never`. We write that once someone else has resumed the Job twice.
"""

from enum import StrEnum

from gatekeeper import names
from gatekeeper.kube import suspension, wire

_KUEUE = "kueue.x-k8s.io/queue-name"
_ARGO_WAITS = frozenset(("argocd.argoproj.io/hook", "argocd.argoproj.io/sync-wave"))
_ARGO_TRACKS = frozenset(("argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance"))


class Marker(StrEnum):
    NONE = ""
    HELD = "true"
    #: We hold the Job, and someone else has resumed it once before.
    HELD_AGAIN = "again"
    RESUMED_BY_HAND = "resumed-by-hand"
    NEVER = suspension.NEVER

    @property
    def holds(self) -> bool:
        """Whether we may resume a suspended Job that has this marker."""
        return self in (Marker.HELD, Marker.HELD_AGAIN)


def of(metadata: wire.Metadata) -> Marker:
    text = metadata.annotations.get(names.SUSPENDED, "")
    return Marker(text) if text in list(Marker) else Marker.NONE


def is_off_limits(metadata: wire.Metadata) -> bool:
    """Whether a Job's own labels and annotations forbid a suspension."""
    notes, labels = metadata.annotations, metadata.labels
    is_helm_hook_of_argo = "helm.sh/hook" in notes and not _ARGO_TRACKS.isdisjoint((*notes, *labels))
    return of(metadata) is Marker.NEVER or _KUEUE in labels or not _ARGO_WAITS.isdisjoint(notes) or is_helm_hook_of_argo
