"""What several checks need to know. Each fact is read once, and a failed read fails each check that needs the fact."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeVar

import msgspec

from gatekeeper import names
from gatekeeper.cli.cluster import Lease
from gatekeeper.cli.doctor import shapes
from gatekeeper.controller.settings import Settings
from gatekeeper.kube.client import Client
from gatekeeper.kube.discovery import served_path
from gatekeeper.kube.errors import ApiError, Undecodable
from gatekeeper.sources.pipeline.source import Source
from gatekeeper.sources.sync.mirror import Mirror

T = TypeVar("T")

ADMISSION = "admissionregistration.k8s.io"


class NoQueues(Exception):
    """The cluster does not serve QuotaQueues."""


def _once(read: Callable[["Facts"], Coroutine[Any, Any, T]]) -> "cached_property[asyncio.Task[T]]":
    return cached_property(lambda facts: asyncio.create_task(read(facts)))


class Facts:
    """What the checks know of the cluster, read on first use."""

    def __init__(self, client: Client, namespace: str | None, yunikorn_namespace: str | None) -> None:
        self.client = client
        #: The namespace that the user chose for the dry run, if any.
        self.namespace = namespace
        self._yunikorn_namespace = yunikorn_namespace

    async def serves(self, group: str, plural: str) -> bool:
        return await served_path(self.client, group, plural) is not None

    @_once
    async def home(self) -> str:
        """The controller's namespace, from our ClusterRoleBinding. Anyone may give a Deployment our name."""
        path = f"/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/{names.PRODUCT}"
        try:
            binding = await self.client.find(path, shapes.RoleBinding) or shapes.RoleBinding()
        except ApiError as error:
            # A user who may only view can still see whether the service account is in the usual namespace.
            if error.status == 403:
                with suppress(ApiError):
                    usual = f"/api/v1/namespaces/{names.PRODUCT}/serviceaccounts/{names.PRODUCT}"
                    if await self.client.find(usual, shapes.Named):
                        return names.PRODUCT
            raise
        return next((each.namespace for each in binding.subjects if each.name == names.PRODUCT), names.PRODUCT)

    @_once
    async def deployment(self) -> shapes.Deployment | None:
        path = f"/apis/apps/v1/namespaces/{await self.home}/deployments/{names.PRODUCT}"
        return await self.client.find(path, shapes.Deployment)

    async def lease(self) -> Lease | None:
        path = f"/apis/coordination.k8s.io/v1/namespaces/{await self.home}/leases/{names.LEASE}"
        return await self.client.find(path, Lease)

    @_once
    async def settings(self) -> Settings:
        """The controller's settings, as the last leader noted them on the Lease, as far as we may read.

        The Deployment's `--yunikorn-namespace` wins over the Lease's, since the Deployment may never have led.
        """
        settings, yunikorn = Settings(), self._yunikorn_namespace
        with suppress(ApiError, Undecodable):
            if lease := await self.lease():
                settings = Settings.from_annotations(lease.metadata.annotations)
        with suppress(ApiError):
            if not yunikorn and (deployment := await self.deployment):
                return msgspec.structs.replace(settings, yunikorn_namespace=deployment.flag("--yunikorn-namespace"))
        return msgspec.structs.replace(settings, yunikorn_namespace=yunikorn or settings.yunikorn_namespace)

    @_once
    async def exempt(self) -> set[str]:
        """The namespaces whose pods are never gated."""
        exempt = {"kube-system", (await self.settings).yunikorn_namespace or ""}
        with suppress(ApiError):
            exempt.add(await self.home)
        return exempt

    @_once
    async def webhooks(self) -> dict[str, shapes.WebhookConfiguration]:
        """Our MutatingWebhookConfigurations, by name. Only one should exist."""
        found = {}
        for name in (names.WEBHOOK_CONFIGURATION, names.YUNIKORN_WEBHOOK_CONFIGURATION):
            path = f"/apis/{ADMISSION}/v1/mutatingwebhookconfigurations/{name}"
            if configuration := await self.client.find(path, shapes.WebhookConfiguration):
                found[name] = configuration
        return found

    @_once
    async def webhook_name(self) -> str:
        """The name of the webhook configuration whose certificate the controller would keep."""
        yunikorn = (await self.settings).yunikorn_namespace
        return names.YUNIKORN_WEBHOOK_CONFIGURATION if yunikorn else names.WEBHOOK_CONFIGURATION

    @_once
    async def queues(self) -> Source:
        """A source loaded with the queues and no pods, which takes fewer rights to read."""
        return await self._load(pods=False)

    @_once
    async def everything(self) -> Source:
        return await self._load(pods=True)

    async def _load(self, pods: bool) -> Source:
        settings = await self.settings
        if not (settings.yunikorn_namespace or await self.serves(names.GROUP, "quotaqueues")):
            raise NoQueues
        source = settings.source(time.time)
        await Mirror(self.client, source, pods=pods).load()
        source.engine.decide(time.time(), release=False)
        return source
