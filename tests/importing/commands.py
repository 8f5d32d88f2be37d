"""`gatekeeper import` as a user runs it, and terse builders for its input."""

import json
from typing import NamedTuple

import yaml
from typer.testing import CliRunner

from gatekeeper import names
from gatekeeper.cli.main import app

GPU = "nvidia.com/gpu"


class Imported(NamedTuple):
    text: str
    #: Specs by name, less their mode.
    queues: dict
    flavors: dict
    notes: str

    def admits(self, *pods):
        """For each pod, given as its queue and requests, whether it is released once the queues enforce."""
        manifests = [
            obj("v1", "Pod", f"p{n}", _pod_spec(requests), annotations={names.QUEUE: queue})
            for n, (queue, requests) in enumerate(pods)
        ]
        text = self.text.replace("mode: Observe", "mode: Enforce") + "---\n" + yaml.safe_dump_all(manifests)
        result = CliRunner().invoke(app, ["simulate", "-o", "json", "-"], input=text)
        assert result.exit_code == 0, result.output
        return [pod["admitted"] for pod in json.loads(result.stdout)["pods"]]


def run(*objects):
    text = "---\n".join(each if isinstance(each, str) else yaml.safe_dump(each) for each in objects)
    return CliRunner().invoke(app, ["import", "-"], input=text)


def imported(*objects):
    """It also checks what holds for every output."""
    result = run(*objects)
    assert result.exit_code == 0, result.output
    assert CliRunner().invoke(app, ["simulate", "-"], input=result.stdout).exit_code == 0
    specs = {"QuotaQueue": {}, "QuotaFlavor": {}}
    for each in yaml.safe_load_all(result.stdout):
        specs[each["kind"]][each["metadata"]["name"]] = each["spec"]
    assert all(spec.pop("mode") == "Observe" for spec in specs["QuotaQueue"].values())
    return Imported(result.stdout, *specs.values(), result.stderr)


def obj(api_version, kind, name, spec=None, **metadata):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **metadata}, "spec": spec}


def kueue(kind, name, spec=None, version="v1beta2", **metadata):
    return obj(f"kueue.x-k8s.io/{version}", kind, name, spec, **metadata)


def group(**flavors):
    """Each flavor's quotas by resource: a nominal one, or all of a quota's fields."""

    def quotas(given):
        return [{"name": key, **(it if isinstance(it, dict) else {"nominalQuota": it})} for key, it in given.items()]

    listed = [{"name": name, "resources": quotas(given)} for name, given in flavors.items()]
    return {"coveredResources": list(next(iter(flavors.values()))), "flavors": listed}


def cluster_queue(name, *groups, cpu=1, version="v1beta2", **spec):
    groups = list(groups) or [group(plain={"cpu": cpu})]
    return kueue("ClusterQueue", name, {"namespaceSelector": {}, "resourceGroups": groups, **spec}, version)


def cohort(name, *groups, **spec):
    return kueue("Cohort", name, {"resourceGroups": list(groups), **spec})


def volcano(name, **spec):
    return obj("scheduling.volcano.sh/v1beta1", "Queue", name, spec)


def resource_quota(namespace, hard, name="quota", **spec):
    return obj("v1", "ResourceQuota", name, {"hard": hard, **spec}, namespace=namespace)


def _pod_spec(requests):
    return {"containers": [{"name": "main", "image": "busybox", "resources": {"limits": requests}}]}
