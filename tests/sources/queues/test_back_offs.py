"""Back-offs in a queue's status."""

import json

import pytest

from gatekeeper.core.model.records import BackOff
from gatekeeper.core.roster.back_offs import digest
from gatekeeper.sources.queues.back_offs import MOST_BACK_OFFS, from_status, status_of
from tests.sources.objects import NOW, Fed, pod

BACK_OFF = BackOff(120, NOW, NOW + 4000, ("spot", "demand"))
(STORED,) = status_of({("a", "v1"): BACK_OFF})


def test_the_latest_back_offs_come_back_as_they_were():
    made = [((f"a{n}", "v1" * (n % 2)), BACK_OFF._replace(began=NOW + n)) for n in range(MOST_BACK_OFFS + 5)]
    assert from_status(json.loads(json.dumps({"backOffs": status_of(dict(made))}))) == dict(made[5:])


@pytest.mark.parametrize(
    "stored", [None, 7, [7], [{}], [STORED | {"pauseSeconds": -1}], [STORED | {"began": "2027-01-15T08:00:00"}]]
)
def test_a_malformed_field_counts_as_none(stored):
    assert from_status({"backOffs": stored}) == from_status(None) == {}


@pytest.mark.parametrize("pod_comes_first", [False, True])
def test_a_new_leader_keeps_the_pause(pod_comes_first):
    first, source, waiting = Fed(), Fed(), pod(annotations={"queue": "q", "application": "train"})
    first.queue("q"), first.changed(waiting)
    stored = status_of({(digest(first.engine.view.pod("p").application), ""): BACK_OFF})
    source.put("QuotaQueue", "q", status={"backOffs": stored})
    if pod_comes_first:
        source.changed(waiting)
    list(source.recall()), source.changed(waiting)
    assert (source.released(), source.engine.view.explain("p").reason) == ([], "BackingOff")
    assert (source.engine.decide(NOW + 119), len(source.engine.decide(NOW + 120))) == ([], 1)
    assert status_of(source.engine.view.back_offs("root.q", NOW)) == stored
