"""An operator's sample in a queue, and what must hold for it."""

from decimal import Decimal

import msgspec

from e2e.harness.pods import is_gated, is_live
from gatekeeper import names
from gatekeeper.core.model.resources import render
from gatekeeper.kube import wire
from gatekeeper.sources.gangs import Kinds

_UNITS = {"m": Decimal("0.001"), "Ki": 2**10, "Mi": 2**20, "Gi": 2**30}


def templates(part):
    """The pod templates, however deep they lie."""
    if isinstance(part, list):
        for each in part:
            yield from templates(each)
    elif isinstance(part, dict) and "containers" in part.get("spec", ()):
        yield part
    elif isinstance(part, dict):
        yield from templates(list(part.values()))


def request(sample, *cpus):
    """For a sample that has no requests: these CPUs for its templates in turn, and a GiB for each CPU."""
    for template, cpu in zip(templates(sample), cpus, strict=True):
        (container,) = template["spec"]["containers"]
        assert "resources" not in container
        container["resources"] = {"requests": {"cpu": str(cpu), "memory": f"{cpu}Gi"}}


def amount(quantity):
    number = quantity.rstrip("mKMGi")
    return Decimal(number) * _UNITS.get(quantity.removeprefix(number), 1)


class Trial:
    """One queue, whose max is set around a gang's minimum. Each test works that out from its sample."""

    def __init__(self, team, gatekeeper):
        self._team, self._gatekeeper = team, gatekeeper
        self.queue = f"{team.prefix}q"

    async def limit(self, cpu, memory=None, **spec):
        await self._team.queue("q", max={"cpu": str(cpu)} | ({"memory": str(memory)} if memory else {}), **spec)

    async def submit(self, sample, *, on=None):
        """Put our keys on its pod templates, or `on` these parts of it, and create it in our namespace."""
        for part in on or templates(sample):
            keys = {names.QUEUE: self.queue, names.GANG: "auto"}
            part.setdefault("metadata", {}).setdefault("annotations", {}).update(keys)
        sample["metadata"]["namespace"] = self._team.namespace
        await self._team.apply(sample)

    async def waits_then_runs(self, sample, cpu, memory=None, *, first, pods, on=None):
        """The operator makes `first` pods before any runs, and `pods` in the end."""
        await self.limit(max(amount(cpu) - 1, 0), memory)
        await self.submit(sample, on=on)
        await self.waits(first)
        await self.limit(amount(cpu) - Decimal("0.001"), memory)
        await self.waits(first)
        if memory:
            await self.limit(cpu, amount(memory) - 1)
            await self.waits(first)
        await self.limit(cpu, memory)
        await self.runs(pods, cpu, memory)

    async def waits(self, gated):
        """For quota, and not because the object is still to be read."""

        async def judged():
            labels = {"queue": f"root.{self.queue}", "reason": "ExceedsMax"}
            return await self._gatekeeper.metric("quota_gatekeeper_waiting_pods", **labels) == gated

        await self._team.expect(released=0, gated=gated, timeout=60, settle=0)
        await self._team.cluster.until(judged, "the gang to exceed the queue's max")
        await self._team.expect(released=0, gated=gated)

    async def runs(self, pods, cpu, memory=None, gated=0):
        """The real pods request just this much, and leave nothing of the reservation."""
        await self._team.expect(running=pods, gated=gated, timeout=60)
        wanted = {"cpu": amount(cpu)} | ({"memory": amount(memory)} if memory else {})

        async def used_up():
            status = await self._team.status(self.queue)
            used = {resource: amount(status.get("used", {}).get(resource, "0")) for resource in wanted}
            assert (status.get("admittedPods"), used, status.get("reserved")) == (pods, wanted, {}), status
            return True

        await self._team.cluster.until(used_up, "the reservation to be used up")
        await self._templates_foretold_the_pods()

    async def _templates_foretold_the_pods(self):
        """A live pod's size comes before its template's, so a wrong row could pass all the other checks."""
        for pod in (await self._team.pods()).values():
            if is_live(pod) and not is_gated(pod):
                member = Kinds().locate(msgspec.convert(pod, wire.Pod))
                body = msgspec.convert(await self._team.get(member.kind.name, member.name), wire.CustomObject)
                minimum = member.minimum(member.kind.reduce(body))
                foretold = render({role.name: role.size for role in minimum.roles}[minimum.role])
                for resource in ("cpu", "memory"):
                    assert amount(foretold.get(resource, "0")) == _requested(pod["spec"], resource), pod["metadata"]


def _requested(spec, resource):
    def amounts(containers):
        return [amount(each["resources"].get("requests", {}).get(resource, "0")) for each in containers]

    return max([sum(amounts(spec["containers"])), *amounts(spec.get("initContainers", ()))])
