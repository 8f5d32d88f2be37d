"""Has a training job's operator stop the pods that would otherwise outlive the job, and keep its quota.

## Pods that outlive their job

An MPIJob's workers and a TFJob's parameter servers never end by themselves. So a new MPIJob of a queue that sets no
`runPolicy.cleanPodPolicy` gets `Running`. So does a TFJob with parameter servers, unless it has an evaluator, whose
work that would cut short. Set the field to `None` to keep the pods.
"""

from typing import Any

import msgspec

from gatekeeper.kube import wire
from gatekeeper.webhook.mutation import Mutation

#: The chart chooses which objects of these kinds are sent.
KINDS = ("MPIJob", "TFJob")


class _Spec(wire.Wire):
    run_policy: dict[str, Any] | None = None


class TrainingJob(wire.Wire):
    spec: _Spec = msgspec.field(default_factory=_Spec)


def default_policy(job: TrainingJob) -> Mutation:
    policy = job.spec.run_policy or {}
    return Mutation([{"op": "add", "path": "/spec/runPolicy", "value": {"cleanPodPolicy": "Running", **policy}}], [])
