"""The kinds that serve as Deployments do."""

import pytest

from gatekeeper.core.model.records import Owner
from gatekeeper.sources.gangs import Kinds
from gatekeeper.sources.pods import pods
from tests.sources.objects import pod
from tests.sources.pipeline.cluster import Cluster

HASH = "rollouts-pod-template-hash"
CLONE_SET = {"group": "apps.kruise.io", "kind": "CloneSet", "plural": "clonesets"}


def add(c, name, revision, **keywords):
    c.add(name, labels={HASH: revision}, owner=("ReplicaSet", f"web-{revision}"), **keywords)


def test_an_argo_rollouts_canary_uses_the_surge():
    c = Cluster(cpu=2, surge={"cpu": 1})
    add(c, "a", "old", gated=False), add(c, "b", "old", gated=False), add(c, "canary", "new"), add(c, "more", "new")
    assert (c.released(), c.application("canary")) == (["canary"], "ns/Rollout/web")
    assert c.engine.view.pod("a").owner == Owner("argoproj.io/v1alpha1", "Rollout", "web", "")
    assert "the rollout of Rollout web" in c.why("more").message


def test_an_argo_rollouts_replica_keeps_its_place():
    c = Cluster(cpu=1)
    add(c, "a", "old", gated=False), c.add("other"), c.drop("a", succeeded=False)
    assert c.released() == []
    add(c, "b", "old")
    assert c.released() == ["b"]


def test_a_users_row_adds_a_kind_that_controls_its_pods_itself():
    kinds = Kinds([CLONE_SET | {"serving": {"revision": "controller-revision-hash"}}])
    stored = pod(labels={"controller-revision-hash": "web-1"}, owner=("CloneSet", "web"))
    record = pods.describe(stored, "root.q", (), kinds.serving)
    assert (record.deployment, record.revision, record.owner.uid) == ("CloneSet/web", "web-1", "uid-web")
    assert not pods.describe(stored, "root.q", ()).deployment


@pytest.mark.parametrize(
    ("serving", "cause"),
    [({}, "one of revision and has"), ({"has": "a"}, "needs owner"), ({"revision": "a b"}, "serving")],
)
def test_a_malformed_column_is_refused(serving, cause):
    with pytest.raises(ValueError, match=f"row 1 .CloneSet.*{cause}"):
        Kinds([CLONE_SET | {"serving": serving}])
