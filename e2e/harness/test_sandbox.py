"""The sandbox behaves as a cluster does, and leaves nothing behind."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from e2e.harness.pods import condition, container
from gatekeeper import names
from gatekeeper.kube.client import STRATEGIC_MERGE
from gatekeeper.kube.errors import ApiError, ClusterError
from gatekeeper.sandbox import control_plane
from gatekeeper.sandbox.cluster import Cluster
from gatekeeper.sandbox.control_plane import Sandbox
from gatekeeper.sandbox.waiting import until

BARE = {"scheduler": False, "controller_manager": False}


@pytest.fixture
def team(plain_team):
    return plain_team


async def test_workloads_become_ready(team):
    await team.somewhere_to_run()
    await team.deployment("web", replicas=2)
    await team.statefulset("db", replicas=2)

    async def ready():
        workloads = await team.get("Deployment", "web"), await team.get("StatefulSet", "db")
        return [workload["status"].get("readyReplicas") for workload in workloads] == [2, 2]

    await until(ready, "both workloads", 120)


async def test_a_job_counts_pods_that_succeed_and_fail(team):
    await team.somewhere_to_run()
    await team.job("job", parallelism=2, job={"completionMode": "Indexed", "backoffLimitPerIndex": 0})
    first, second = (await team.expect(running=2, timeout=120))["running"]
    await team.finish(first)
    await team.finish(second, succeeded=False)

    async def counted():
        status = (await team.get("Job", "job"))["status"]
        return (status.get("succeeded"), status.get("failed")) == (1, 1)

    await until(counted, "the Job to count both")


async def test_a_pod_that_no_node_holds_is_unschedulable_and_can_finish(team):
    await team.somewhere_to_run()
    await team.pod("huge", cpu=5000)
    await team.events("huge", "FailedScheduling")
    await team.finish("huge")
    assert (await team.get("Pod", "huge"))["status"]["phase"] == "Succeeded"


async def test_a_terminating_pod_stays_only_while_its_node_is_dead(team, sandbox):
    dead, alive = await team.node("dead"), await team.node("alive")
    sidecar = container("sidecar", restartPolicy="Always")
    await team.pod("stays", node=dead)
    await team.pod("goes", node=alive, spec={"initContainers": [container("init"), sidecar]})
    await team.expect(running=2, settle=0)
    sandbox.kubelets.mark_dead(dead)
    await team.delete("stays", "goes")

    async def left(*pods):
        return set(await team.pods()) == set(pods)

    await until(lambda: left("stays"), "one pod to go")
    sandbox.kubelets.revive(dead)
    await until(left, "the other to go")


async def test_a_resize_is_carried_out(team, version):
    if int(version.split(".")[1]) < 33:
        pytest.skip("in-place resize is on by default since Kubernetes 1.33")
    await team.somewhere_to_run()
    await team.pod("p", cpu="20m")
    await team.expect(running=1, settle=0, timeout=120)
    patch = {"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "10m"}}}]}}
    await team.cluster.patch("Pod", "p", patch, team.namespace, subresource="resize", content_type=STRATEGIC_MERGE)

    async def resized():
        [status] = (await team.get("Pod", "p"))["status"]["containerStatuses"]
        return status["resources"]["requests"] == {"cpu": "10m"}

    await until(resized, "the new size")


async def test_expect_says_what_it_saw(team):
    await team.pod("held", spec={"schedulingGates": [{"name": names.GATE}]})
    await team.pod("free")
    await team.expect(released={"free"}, gated=1)
    with pytest.raises(ClusterError, match=r"wanted released=2, but released=\['free'\], gated=\['held'\]"):
        await team.expect(released=2, timeout=0)


async def test_kubectl_sees_the_cluster(team, kubectl):
    await team.pod("p")
    assert (await kubectl("get", "pods", "-n", team.namespace, "-o", "name")).stdout == "pod/p\n"


async def test_the_shipped_service_account_has_only_its_own_rights(installed, cluster):
    async with Cluster.connect(await cluster.kubeconfig_for(names.PRODUCT, names.PRODUCT)) as limited:

        async def may_list_queues():
            return await limited.list("QuotaQueue") is not None

        await until(may_list_queues, "its role to take effect")
        with pytest.raises(ApiError, match="cannot list"):
            await limited.list("Secret")


@pytest.mark.sandbox
@pytest.mark.slow
async def test_everything_goes_on_after_an_api_server_restart_and_writes_are_audited(version):
    async with Sandbox.start(version, audit=True) as sandbox:
        await sandbox.kubelets.add_node("node")
        await sandbox.restart_apiserver()
        selector = {"matchLabels": {"app": "agent"}}
        pod = {
            "metadata": {"labels": {"app": "agent"}},
            "spec": {"containers": [{"name": "c", "image": "i"}]},
        }
        daemonset = {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "agent"}}
        await sandbox.cluster.create({**daemonset, "spec": {"selector": selector, "template": pod}})

        async def ready():
            return [condition(pod, "Ready").get("status") for pod in await sandbox.cluster.list("Pod")] == ["True"]

        await until(ready, "the pod to be made, bound and started", 120)
        # The last line may be half written.
        writes = map(json.loads, sandbox.audit_log.read_text().split("\n")[:-1])
        creators = {w["user"]["username"] for w in writes if w["requestURI"].endswith("/default/pods")}
        assert creators == {"system:serviceaccount:kube-system:daemon-set-controller"}


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_components_listen_on_loopback_only(sandbox):
    addresses = set()
    for component in sandbox.components.values():
        files = {os.path.realpath(fd).rpartition("/")[2] for fd in Path(f"/proc/{component.pid}/fd").iterdir()}
        for table in Path("/proc/net").glob("tcp*"):
            for row in map(str.split, table.read_text().splitlines()[1:]):
                if row[3] == "0A" and f"socket:[{row[9]}]" in files:
                    addresses.add(row[1].partition(":")[0])
    assert addresses == {"0100007F"}


def leftovers(directory):
    """The processes that mention `directory`, and the files in it."""
    listing = subprocess.run(["ps", "-Aww", "-o", "args"], capture_output=True, text=True, check=True).stdout
    return [line for line in listing.splitlines() if str(directory) in line] + os.listdir(directory)


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """Where this test's sandboxes keep their files."""
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return tmp_path


OWNER = """
import asyncio, signal, sys
from gatekeeper.sandbox.control_plane import Sandbox

async def main():
    async with Sandbox.start(sys.argv[1], scheduler=False, controller_manager=False):
        print("up", flush=True)
        await asyncio.sleep(float(sys.argv[2]))

# A shell starts background jobs with SIGINT ignored, and children inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
asyncio.run(main())
"""


@pytest.mark.sandbox
@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=repr)
@pytest.mark.slow
async def test_nothing_outlives_the_owner(ending, scratch, version):
    owner = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", OWNER, version, "120" if ending else "0"),
        stdout=subprocess.PIPE,
        start_new_session=True,
    )
    assert await owner.stdout.readline() == b"up\n"
    if ending:
        assert len(leftovers(scratch)) > 2
        # To the whole group, as a terminal does.
        os.killpg(owner.pid, ending)
    await owner.communicate()
    assert owner.returncode == -(ending or 0)
    await until(lambda: leftovers(scratch) == [], "the processes and files to go")


@pytest.mark.sandbox
@pytest.mark.slow
async def test_a_component_that_dies_ends_the_block_with_its_log(scratch, version):
    async def lose_etcd():
        async with Sandbox.start(version, **BARE) as sandbox:
            sandbox.components["etcd"].send_signal(signal.SIGKILL)
            await asyncio.sleep(120)

    with pytest.raises(ClusterError, match=r"(?s)etcd exited with status -9\. Its log ends:.*serving"):
        await lose_etcd()
    assert leftovers(scratch) == []


@pytest.mark.sandbox
async def test_a_component_that_cannot_start_is_reported_with_its_log(scratch, version, monkeypatch):
    monkeypatch.setattr(control_plane, "_AUDIT_POLICY", {"kind": "Nonsense"})
    with pytest.raises(ClusterError, match=r"(?s)kube-apiserver exited with status 1.*audit"):
        async with Sandbox.start(version, audit=True, **BARE):
            pass
    assert leftovers(scratch) == []
