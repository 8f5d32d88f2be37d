"""What is made of Karpenter's events and NodeClaims. The real Karpenter is in e2e/autoscalers."""

import json
from types import SimpleNamespace

import msgspec
import pytest

from gatekeeper.kube.errors import ApiError
from gatekeeper.sources.sync.supply import Sayings

STARTING, STARTED = ("Launched",), ("Launched", "Initialized")


class Karpenter:
    """In place of a client. Pod N is nominated for claim N, which is a tuple of conditions, a status code or `None`."""

    def __init__(self, *claims):
        self.claims, self.events, self.reads, self._settled = claims, [], 0, {}
        for index in range(len(claims)):
            self.says(index, "Nominated", f"Pod should schedule on: nodeclaim/c{index}", second=10)

    def says(self, pod, reason, message="", *, second):
        at = f"2030-01-01T00:00:{second:02}Z"
        about = {"uid": str(pod)}
        self.events.append({"involvedObject": about, "reason": reason, "message": message, "lastTimestamp": at})

    async def request(self, method, path, params, **options):
        items = self.events if "karpenter" in params["fieldSelector"] else []
        return json.dumps({"metadata": {"resourceVersion": "1"}, "items": items}).encode()

    async def find(self, path, shape):
        if "/nodeclaims/" not in path:
            return None
        self.reads += 1
        if isinstance(claim := self.claims[int(path.rpartition("/c")[2])], int):
            raise ApiError(claim, "no")
        status = {"conditions": [{"type": each, "status": "True"} for each in claim or ()]}
        return None if claim is None else msgspec.convert({"metadata": {}, "status": status}, shape)

    async def verdict(self):
        """Whether the gang is refused, and whether a node is starting. Only its first pod lacks a node."""
        first, *others = (SimpleNamespace(uid=str(n), namespace="ns", name="p") for n in range(len(self.claims)))
        await (sayings := Sayings(self, "ns", self._settled)).load()
        return (await sayings.supply(SimpleNamespace(lacking=[first], bound=others), 0))[:2]


@pytest.mark.parametrize(
    ("claim", "starting"), [(STARTING, True), (STARTED, False), ((), False), (None, False), (403, False), (500, True)]
)
async def test_a_node_is_starting_while_its_claim_is_launched_or_cannot_be_read_just_now(claim, starting):
    assert await Karpenter(claim).verdict() == (False, starting)


@pytest.mark.parametrize(("second", "refused"), [(5, False), (15, True)])
async def test_the_claim_of_a_member_that_took_anothers_node_counts_and_outdates_a_refusal(second, refused):
    (karpenter := Karpenter(STARTED, STARTING)).says(0, "FailedScheduling", second=second)
    assert await karpenter.verdict() == (refused, True)


async def test_a_refusal_stands_again_once_the_cloud_has_failed_the_later_claim():
    (karpenter := Karpenter(None)).says(0, "FailedScheduling", second=5)
    assert await karpenter.verdict() == (True, False)


@pytest.mark.parametrize("last", [STARTING, STARTED])
async def test_a_wide_gangs_claims_are_read_over_some_rounds_and_a_started_one_only_once(last):
    karpenter = Karpenter(*[STARTED] * 24, last)
    assert [(await karpenter.verdict())[1] for _ in range(3)] == [True, True, last == STARTING]
    assert karpenter.reads == 25
