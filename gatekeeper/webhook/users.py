"""Decides which user a new pod or Job counts for. The chart's gating policies say the same in CEL."""

from gatekeeper import names
from gatekeeper.kube import wire
from gatekeeper.sources.pods import pods


def user_of(creator: str, made: wire.Metadata, pod: wire.Pod) -> str:
    """The user that a new pod or Job counts for.

    `made` is the metadata of what `creator` creates: `pod` itself, or the Job whose template `pod` is.
    """
    named = pod.metadata.annotations.get(names.USER) or made.annotations.get(names.USER)
    if made.controller:
        return named or pods.service_account(made.namespace, pod.spec)
    return named if named and creator.startswith(pods.SERVICE_ACCOUNT) else creator
