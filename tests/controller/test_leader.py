"""How a term shares its time between edits of the queues and decisions."""

import asyncio
from unittest.mock import AsyncMock, Mock

from gatekeeper.controller import leader
from gatekeeper.kube import wire
from gatekeeper.sandbox.waiting import in_background
from tests.sources.objects import Fed, decode, pod
from tests.virtual_time import in_virtual_time


@in_virtual_time
async def test_editing_root_16_times_a_second_starves_neither_releases_nor_the_edits(monkeypatch):
    ends = {"restored": asyncio.Event(), "unproven": asyncio.Event()}
    source, client, mirror = Fed(), AsyncMock(), Mock(return_value=AsyncMock(complete=True, **ends))
    monkeypatch.setattr(leader, "Mirror", mirror)
    term = leader.Term(client, AsyncMock(permits_write=Mock(), covers=Mock()), source, Mock(), Mock())

    def apply(name, **spec):
        source.queues.objects.changed(
            decode({"metadata": {"name": name, "uid": name}, "spec": spec}, wire.CustomObject)
        )
        mirror.call_args.kwargs["on_change"]()

    for number in range(2000):
        apply(f"q{number}")
    async with in_background(term.run(asyncio.Event())):
        await asyncio.sleep(1)
        for edit in range(48):
            apply("root", max={"cpu": 1000 + edit})
            source.changed(pod(f"p{edit}", annotations={"queue": "q7"}))
            await asyncio.sleep(1 / 16)
        released = [call for call in client.request.call_args_list if "/pods/" in call.args[1]]
        assert len(released) >= 24
        await asyncio.sleep(1)
        assert source.engine.tree.root.max == {"cpu": 1047_000}
