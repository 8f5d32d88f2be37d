"""Whose a new pod or Job is. The chart's gating policies say the same in CEL."""

from gatekeeper import names
from gatekeeper.kube import wire
from gatekeeper.sources.pods import pods


def user_of(creator: str, made: wire.Metadata, pod: wire.Pod) -> str:
    """`made` is what `creator` creates: the pod itself, or the Job whose template it is."""
    named = pod.metadata.annotations.get(names.USER) or made.annotations.get(names.USER)
    if made.controller:
        return named or pods.service_account(made.namespace, pod.spec)
    return named if named and creator.startswith(pods.SERVICE_ACCOUNT) else creator
