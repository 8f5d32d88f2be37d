"""Pods that the API server would take no release for, under both sources."""

from gatekeeper import names
from tests.sources.objects import Fed, pod
from tests.sources.yunikorn.cluster import Cluster, partition, task_groups

LIMIT = 256 * 1024
DEV = partition("[{name: dev, resources: {max: {vcore: 2}}}]", placementrules="[{name: provided}]")


def test_the_room_that_a_release_needs_is_counted_in_bytes_and_to_the_last():
    source = Fed()
    source.queue("q")
    room = LIMIT - len(f"{names.QUEUE}q{names.ADMITTED_AT}2027-01-15T08:00:00Za/b")
    for name, text in {"fits": "x" * room, "over": "é" + "x" * (room - 1)}.items():
        source.changed(pod(name, annotations={"queue": "q", "a/b": text}))
    assert source.released() == ["fits"]
    assert source.engine.view.explain("over").message.endswith("Shorten them by 1 bytes.")


def test_in_front_of_yunikorn_a_gang_waits_for_a_member_with_no_room_for_its_timeout():
    cluster, groups = Cluster(DEV), task_groups(2, 1)
    ours = f"{names.QUEUE}dev{names.ADMITTED_AT}2027-01-15T08:00:00Z"
    full = groups | {"a/b": "x" * (LIMIT - len("".join((*groups, *groups.values(), "a/b", ours))))}
    cluster.pod("full", "root.dev", app="g", annotations=full)
    cluster.pod("other", "root.dev", app="g", annotations=groups)
    assert cluster.waiting == {"full": "ReleaseRefused", "other": "GangIncomplete"}


def test_pods_whose_namespace_has_gone_are_counted_and_the_gated_ones_say_why_they_wait():
    source = Fed()
    queue = source.queue("q")
    source.put("Namespace", "ns", labels={names.DEFAULT_QUEUE: "q"})
    source.changed(pod("by-default", gated=False))
    source.remove("Namespace", "ns")
    source.changed(pod("by-default", gated=False, spec={"nodeName": "node"}))
    source.changed(pod("named", gated=False, annotations={"queue": "q"}))
    source.changed(pod("gated", annotations={"queue": "q"}))
    assert (source.released(), source.engine.ledger.of(queue).used["cpu"]) == ([], 2000)
    assert "namespace does not exist" in source.engine.view.explain("gated").message


def test_in_front_of_yunikorn_they_are_counted_too():
    cluster = Cluster(DEV)
    cluster.pod("left", "root.dev", cpu=2, namespace="gone", gated=False)
    cluster.pod("next", "root.dev")
    assert cluster.waiting == {"next": "QuotaExceeded"}


def test_a_running_pod_that_overtook_its_namespace_is_placed_by_it_once_it_comes():
    rule = "[{name: tag, value: namespace, create: true, parent: {name: tag, value: namespace.parentqueue}}]"
    cluster = Cluster(partition("[{name: org, parent: true}]", placementrules=rule))
    cluster.pod("early", namespace="new", gated=False)
    cluster.namespace("new", {"parentqueue": "root.org"})
    assert cluster.source.wanted.rescan == {"new"}
    cluster.source.changed(cluster.pods["early"])
    assert cluster.queue_of("early") == "org.new"
