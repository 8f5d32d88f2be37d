"""The memory that suspended Jobs take in the source and the core. Each measurement has a process of its own."""

import asyncio
import json
import logging
import subprocess
import sys
import time

import uvloop

from e2e.bench.replay import resident
from gatekeeper import names
from gatekeeper.controller.garbage import bound_collection_pauses
from gatekeeper.kube.decoding import decode
from gatekeeper.sources.pipeline.quota_queues import QuotaQueues
from gatekeeper.sources.pods.pods import timestamp
from gatekeeper.sources.queues.quotaqueue import API_VERSION, PATH
from gatekeeper.sources.sync.mirror import Mirror

JOBS, TEAMS = 50_000, 100
SCENARIOS = {
    "sweeps": {},
    "each with labels of its own": {"labelled": True},
    "gangs": {"gangs": True},
}
_JOBS = "/apis/batch/v1/jobs"


class Cluster:
    """Stands in for `Client`, with lists that are made up as they are read. Each team's queue has room for nothing."""

    def __init__(self, labelled=False, gangs=False):
        self.labelled, self.gangs, self.began = labelled, gangs, time.time() - JOBS

    def job(self, number):
        name, team, uid = f"train-{number}", f"team-{number % TEAMS}", f"10000000-0000-4000-8000-{number:012}"
        labels = {"app": name if self.labelled else "train", "team": team, "version": "1.2.3"}
        for prefix in ("", "batch.kubernetes.io/"):
            labels |= {f"{prefix}controller-uid": uid, f"{prefix}job-name": name}
        container = {
            "name": "main",
            "image": "worker:1.2.3",
            "args": [f"--trial={number}"],
            "env": [{"name": f"SETTING_{n}", "value": "some value of a usual length"} for n in range(25)],
            "resources": {"requests": {"cpu": "4", "memory": "16Gi"}},
        }
        pod = {"restartPolicy": "Never", "containers": [container]}
        template = {"metadata": {"labels": labels, "annotations": {names.QUEUE: team}}, "spec": pod}
        spec = {"suspend": True, "parallelism": 4, "completions": 4, "backoffLimit": 6, "template": template}
        if self.gangs:
            spec["completionMode"], pod["subdomain"] = "Indexed", name
        metadata = {
            "name": name,
            "namespace": team,
            "uid": uid,
            "generation": 1,
            "resourceVersion": str(10**8 + number),
        }
        metadata |= {"creationTimestamp": timestamp(self.began + number), "labels": labels}
        metadata["annotations"] = {names.SUSPENDED: "true"}
        return {"metadata": metadata, "spec": spec, "status": {"conditions": [{"type": "Suspended", "status": "True"}]}}

    def namespace(self, number):
        return {"metadata": {"name": f"team-{number}", "uid": f"team-{number}", "generation": 1}}

    def queue(self, number):
        return self.namespace(number) | {"spec": {"max": {"cpu": 0}, "waitingJobs": "Suspend"}}

    async def request(self, method, path, body=None, *, params=None, **options):
        await asyncio.sleep(0)
        lists = {_JOBS: (JOBS, self.job), "/api/v1/namespaces": (TEAMS, self.namespace), PATH: (TEAMS, self.queue)}
        (count, make), start = lists.get(path, (0, None)), int(params.get("continue", 0))
        end = min(start + int(params["limit"]), count)
        metadata = json.dumps({"resourceVersion": "1", "continue": str(end) if end < count else ""})
        return (
            f'{{"metadata":{metadata},"items":[{",".join(json.dumps(make(n)) for n in range(start, end))}]}}'.encode()
        )

    async def get(self, path, shape):
        groups = [{"name": names.GROUP, "versions": [{"groupVersion": API_VERSION}]}]
        return decode(json.dumps({"groups": groups}).encode(), shape)


async def bytes_a_job(options):
    before, source = resident(), QuotaQueues(time.time)
    await Mirror(Cluster(**options), source).load()
    source.flush()
    assert source.engine.decide(time.time()) == [], "the queues should have no room"
    in_line = sum(source.engine.view.pod(uid) is not None for uid in source.jobs.tracker.jobs)
    assert in_line == JOBS, f"only {in_line} Jobs are in line"
    return (resident() - before) / JOBS


def rows():
    for scenario in SCENARIOS:
        found = float(subprocess.check_output([sys.executable, "-m", __spec__.name, scenario]))
        yield f"Memory for each of {JOBS:,} suspended Jobs, {scenario}", f"{found / 1024:.2f} KiB"


if __name__ == "__main__":
    logging.disable()
    bound_collection_pauses()
    print(uvloop.run(bytes_a_job(SCENARIOS[sys.argv[1]])))
