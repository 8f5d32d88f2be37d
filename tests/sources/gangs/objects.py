"""An object of each kind, and the words that the tests read them with."""

from pathlib import Path

import yaml

from gatekeeper.core.model.resources import render
from gatekeeper.kube import wire
from gatekeeper.sources.gangs import Kinds, Membership

_MANUAL = (Path(__file__).parents[3] / "docs" / "guides" / "gang-kinds.md").read_text()
(FLINK,) = yaml.safe_load(_MANUAL.split("```yaml")[1].split("```")[0])["gangKinds"]
KINDS = Kinds([FLINK])
BY_NAME = {kind.name: kind for kind in KINDS} | {
    "Volcano": KINDS.get("scheduling.volcano.sh", "PodGroup"),
    "Kubernetes": KINDS.get("scheduling.k8s.io", "PodGroup"),
}


def template(cpu="1", **metadata):
    return {"metadata": metadata, "spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": cpu}}}]}}


def role(replicas, cpu="1", **fields):
    return {"replicas": replicas, "template": template(cpu), **fields}


def replicated(name, replicas=1, parallelism=1, **awaits):
    job = {"spec": {"parallelism": parallelism, "template": template()}}
    depends_on = [{"name": other, "status": status} for other, status in awaits.items()]
    return {"name": name, "replicas": replicas, "template": job, "dependsOn": depends_on}


SPECS = {
    "Job": {"parallelism": 4, "completions": 3, "template": template()},
    "StatefulSet": role(3),
    "JobSet": {"replicatedJobs": [replicated("driver"), replicated("workers", 2, 3, driver="Ready")]},
    "LeaderWorkerSet": {
        "replicas": 2,
        "leaderWorkerTemplate": {"size": 4, "leaderTemplate": template("2"), "workerTemplate": template()},
    },
    "PyTorchJob": {"pytorchReplicaSpecs": {"Worker": role(4), "Master": {"template": template("2")}}},
    "TFJob": {"tfReplicaSpecs": {"Worker": role(3), "Evaluator": role(1), "PS": role(2), "Chief": role(1)}},
    "MPIJob": {"mpiReplicaSpecs": {"Launcher": role(1, "500m"), "Worker": role(2, 4)}},
    "RayCluster": {
        "headGroupSpec": {"template": template()},
        "workerGroupSpecs": [role(3, groupName="tpu", minReplicas=1, maxReplicas=5, numOfHosts=2)],
    },
    "SparkApplication": {
        "type": "Scala",
        "sparkConf": {"spark.executor.cores": "2"},
        "driver": {"memory": "512m", "sidecars": [], "labels": {"a": "b"}},
        "executor": {"instances": 2, "memory": "8g", "gpu": {"name": "nvidia.com/gpu", "quantity": 1}},
    },
    "DaskCluster": {"scheduler": template(), "worker": {"replicas": 3, **template("2")}},
    "Volcano": {"minMember": 3, "minTaskMember": {"master": 1, "worker": 2}, "minResources": {"cpu": "6"}},
    "PodGroup": {"minMember": 5},
    "Kubernetes": {"schedulingPolicy": {"gang": {"minCount": 2}}},
    "FlinkDeployment": {
        "flinkConfiguration": {"taskmanager.numberOfTaskSlots": "2"},
        "job": {"parallelism": 5},
        "jobManager": {"resource": {"cpu": 0.5, "memory": "1024m"}},
        "taskManager": {"resources": {"requests": {"cpu": 2, "memory": "4Gi"}}},
    },
}


def body(spec, **metadata):
    return wire.CustomObject(metadata=wire.Metadata(name="demo", namespace="ns", uid="u", **metadata), spec=spec)


def reduce(kind, **changes):
    return BY_NAME[kind].reduce(body(SPECS[kind] | changes))


def minimum(kind, of="pod", **changes):
    return Membership(BY_NAME[kind], "demo", "", "", of).minimum(reduce(kind, **changes))


def counts(kind, of="pod", **changes):
    return {role.name: role.count for role in minimum(kind, of, **changes).roles}


def sizes(kind, **changes):
    return {role.name: render(role.size) for role in minimum(kind, **changes).roles}


def pod(labels=None, annotations=None, owner=None):
    owners = [wire.OwnerReference(kind=owner[0], name=owner[1], uid="owner", controller=True)] if owner else []
    return wire.Pod(metadata=wire.Metadata(labels=labels or {}, annotations=annotations or {}, owner_references=owners))
