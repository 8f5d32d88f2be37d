"""Checks that the controller's service account has its basic rights, and the rights that queues' features need."""

import asyncio
from collections.abc import Callable, Iterable
from typing import NamedTuple

from gatekeeper import names
from gatekeeper.cli.doctor.facts import Facts
from gatekeeper.cli.doctor.report import REINSTALL, Finding, Findings, fault, ok, some, warning
from gatekeeper.controller import preflight
from gatekeeper.core.model.records import QueueSpec, short_name
from gatekeeper.kube import eviction, provisioning
from gatekeeper.kube.rights import Right, allowed
from gatekeeper.sources.gangs import Kinds
from gatekeeper.sources.jobs.kinds import job_kinds
from gatekeeper.sources.pipeline.source import evicts
from gatekeeper.sources.queues import ceilings, quotaflavor

_DRA = [("resource.k8s.io", plural) for plural in ("resourceclaims", "resourceclaimtemplates", "deviceclasses")]
_VOLUMES = [("", "persistentvolumeclaims"), ("", "persistentvolumes"), ("storage.k8s.io", "storageclasses")]


def _following(*collections: tuple[str, str]) -> list[Right]:
    return [Right(verb, *collection) for collection in collections for verb in ("list", "watch")]


def _provisions(spec: QueueSpec) -> bool:
    return any(flavor.provisioning for flavor in spec.flavors or ())


class _Feature(NamedTuple):
    """An optional feature that a queue may ask for. The controller starts without the feature's rights."""

    asks_for: str
    asked: Callable[[QueueSpec], object]
    rights: list[Right]
    #: Makes the finding for missing rights: `fault` if pods wait for lack of the rights, else `warning`.
    finding: Callable[[str, str], Finding]
    remedy: str = REINSTALL


_FEATURES = (
    _Feature("flavors", lambda spec: spec.flavors, _following(quotaflavor.WHERE, ("", "nodes")), fault),
    _Feature("a limit on devices", lambda spec: spec.limits_devices, _following(*_DRA), fault),
    _Feature("preferNodesFittingLimits", lambda spec: spec.prefer_fitting_nodes, _following(("", "nodes")), warning),
    _Feature("gangTopology", lambda spec: spec.gang_topology, _following(("", "nodes")), fault),
    _Feature(
        "nodes that reach its pods' volumes",
        lambda spec: spec.flavors or spec.gang_topology,
        _following(*_VOLUMES),
        warning,
    ),
    _Feature(
        "provisioning",
        _provisions,
        provisioning.RIGHTS,
        warning,
        "Set the chart's provisioning.enabled, or apply manifests/provisioning.yaml.",
    ),
    _Feature(
        "eviction",
        evicts,
        [eviction.RIGHT],
        warning,
        "Set the chart's eviction.enabled, or apply manifests/eviction.yaml.",
    ),
)


async def of_the_controller(facts: Facts) -> Findings:
    home, settings, deployment = await facts.home, await facts.settings, await facts.deployment
    name = await facts.webhook_name
    webhook = deployment.flag("--gating") != "Policy" if deployment else name in await facts.webhooks
    external = deployment is not None and deployment.flag("--external-certificate") is not None
    needed = preflight.needed(home, settings.yunikorn_namespace, name if webhook else None, external)
    needed += [Right("get", "coordination.k8s.io", "leases", home, names.LEASE), Right("list", "", "namespaces")]
    optional: list[tuple[str, str]] = []
    if yunikorn := settings.yunikorn_namespace:
        needed.append(Right("list", "", "configmaps", yunikorn, "yunikorn-configs"))
    else:
        needed += _following((names.GROUP, "quotaqueues"), ("batch", "jobs"))
        optional += [quotaflavor.WHERE, *_DRA, ceilings.NODE_POOLS, ceilings.CAPACITY_QUOTAS]
        optional += [(kind.group, kind.plural) for kind in Kinds(settings.gang_kinds)]
        suspendable = [kind for kind in job_kinds(Kinds(settings.gang_kinds)).values() if kind.flag]
        optional += [(kind.group, kind.plural) for kind in suspendable]
        needed += [Right("patch", it.group, it.plural) for it in suspendable if await facts.serves(it.group, it.plural)]
    if missing := await _missing(facts, needed):
        yield fault(f"The service account {home}/{names.PRODUCT} may not {', '.join(map(str, missing))}.", REINSTALL)
    unreadable = {right[1:3] for right in await _missing(facts, set(_following(*optional)) - set(needed))}
    if served := [plural for group, plural in unreadable if await facts.serves(group, plural)]:
        message = f"The controller may not list and watch {some(served, 10)}, so what depends on them will wait."
        yield warning(message, REINSTALL)
    yield ok(f"The service account {home}/{names.PRODUCT} has its rights.")


async def for_what_queues_ask(facts: Facts) -> Findings:
    specs = [queue.spec for queue in (await facts.queues).engine.tree.queues.values() if queue.spec]
    for feature in _FEATURES:
        asking = [short_name(spec.name) for spec in specs if feature.asked(spec)]
        if asking and (missing := await _missing(facts, feature.rights)):
            lacks = f"the controller may not {', '.join(map(str, missing))}"
            yield feature.finding(f"Queue {some(asking)} asks for {feature.asks_for}, but {lacks}.", feature.remedy)
    if any(map(_provisions, specs)) and not await facts.serves(*provisioning.WHERE):
        message = "A flavor has provisioning, but the cluster does not serve ProvisioningRequest, so it has no effect."
        yield warning(message, "Enable that API in cluster-autoscaler. Karpenter has none, and needs none.")
    yield ok("No queue asks for something that the controller has no right to do.")


async def _missing(facts: Facts, rights: Iterable[Right]) -> list[Right]:
    account, asked = (await facts.home, names.PRODUCT), sorted(set(rights))
    answers = await asyncio.gather(*(allowed(facts.client, right, account) for right in asked))
    return [right for right, has in zip(asked, answers, strict=True) if not has]
