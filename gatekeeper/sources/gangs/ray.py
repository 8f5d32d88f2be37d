"""The cluster that KubeRay makes for a RayJob, and the container that submits the job."""

from gatekeeper.sources.gangs.templates import MOST_CONTAINERS
from gatekeeper.sources.gangs.values import Value

SUBMITTER = {
    "name": "ray-job-submitter",
    "resources": {"requests": {"cpu": "500m", "memory": "200Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}},
}


def cluster(job: Value) -> Value:
    """The spec of a RayJob's cluster. In `SidecarMode` the head runs the submitter."""
    spec = job.at("rayClusterSpec")
    head = spec.at("headGroupSpec")
    pod = head.at("template").at("spec")
    containers = [each.data for each in pod.at("containers").items(MOST_CONTAINERS)]
    if job.at("submissionMode").data != "SidecarMode" or not containers:
        return spec
    template = head.data["template"] | {"spec": pod.data | {"containers": [*containers, SUBMITTER]}}
    return Value(spec.data | {"headGroupSpec": head.data | {"template": template}}, spec.path)
