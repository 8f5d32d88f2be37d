"""The webhook's HTTP handler."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from aiohttp import web
from cachetools import LRUCache

from gatekeeper import names
from gatekeeper.kube import wire
from gatekeeper.kube.client import Client
from gatekeeper.kube.errors import ClusterError
from gatekeeper.sources.gangs.objects import parsed
from gatekeeper.sources.pipeline.quota_queues import QuotaQueues
from gatekeeper.sources.pods import annotations
from gatekeeper.sources.pods.placement import default_queue_of
from gatekeeper.webhook import cleanup, jobs, review, suspension
from gatekeeper.webhook.mutation import Mutation, Operation, gate, mutate
from gatekeeper.webhook.users import user_of

log = logging.getLogger(__name__)

#: The ratio of rest to work, both for following the queues and for one namespace's costly reviews.
_REST = 4
_LONGEST_REST = 0.25
#: Seconds of CPU above which a review is costly. Only a pod with thousands of values in the annotations or containers
#: that we parse takes more.
_COSTLY = 0.002
_STEPS = 200
#: For the kinds that we only suspend. What /mutate does to them depends on conditions that the chart checks.
_SUSPEND = "/suspend"


class _Namespaces(wire.Wire):
    items: list[wire.Namespace]


class Webhook:
    def __init__(
        self,
        client: Client,
        queues: QuotaQueues | None,
        measured: Callable[[str, float], None],
        stopping: Callable[[], bool],
    ) -> None:
        """Without `queues`, the scheduler's own queues are in use: every pod is gated, and none refused."""
        self._client = client
        self._queues = queues
        self._measured = measured
        self._stopping = stopping
        self._resting_until: LRUCache[str, float] = LRUCache(1024)
        #: Set this event when a watch has fed `queues`.
        self.changed = asyncio.Event()

    def application(self) -> web.Application:
        application = web.Application(client_max_size=review.LARGEST + 1)
        for path in ("/mutate", _SUSPEND):
            application.router.add_post(path, self._handle)
        return application

    async def follow_queues(self) -> None:
        """Bring the engine up to date between reviews, so that no review pays for an edit of the queues."""
        while queues := self._queues:
            self.changed.clear()
            started, behind = time.monotonic(), queues.catch_up()
            # This engine has no pods, but it forgets deleted queues only in `decide`.
            queues.engine.decide(time.time(), _STEPS, release=False)
            await asyncio.sleep((time.monotonic() - started) * _REST)
            if not (behind or queues.engine.busy):
                # A deleted queue lapses with no event.
                with suppress(TimeoutError):
                    async with asyncio.timeout(1):
                        await self.changed.wait()

    async def _handle(self, http: web.Request) -> web.Response:
        response = await self._respond(http)
        # The API server keeps its connections whatever our readiness, and never repeats a call that
        # meets a closing one. So while we stop, each answer closes its own connection.
        if self._stopping():
            response.force_close()
        return response

    async def _respond(self, http: web.Request) -> web.Response:
        started, result = time.monotonic(), "invalid"
        try:
            request = review.read(await http.read())
            await self._wait_for_turn(http, request.namespace)
            cpu = time.thread_time()
            result, body = await self._answer(request, http.path)
            if (cost := time.thread_time() - cpu) > _COSTLY:
                self._resting_until[request.namespace] = time.monotonic() + min(_REST * cost, _LONGEST_REST)
            return web.Response(body=body, content_type="application/json")
        except web.HTTPRequestEntityTooLarge:
            return web.Response(status=413, text=f"an AdmissionReview may be at most {review.LARGEST >> 20} MiB\n")
        except review.Unreadable as error:
            return web.Response(status=400, text=f"{error}\n")
        except ConnectionError:
            # The API server gave up before it had sent the whole review, or before its turn.
            return web.Response(status=400)
        finally:
            self._measured(result, time.monotonic() - started)

    async def _wait_for_turn(self, http: web.Request, namespace: str) -> None:
        """Wait out the namespace's rest after a costly review.

        However many costly pods a namespace sends, others' reviews and the lease then get most of the event loop.
        """
        while (rest := self._resting_until.get(namespace, 0) - time.monotonic()) > 0:
            await asyncio.sleep(rest)
            if http.transport is None:
                raise ConnectionResetError

    async def _answer(self, request: review.Request, path: str) -> tuple[str, bytes]:
        try:
            mutation = await self._mutation(request, path)
        except (review.Unreadable, annotations.Malformed) as error:
            return "denied", review.deny(request, str(error))
        return "allowed", review.allow(request, mutation)

    async def _mutation(self, request: review.Request, path: str) -> Mutation:
        queues, creator = self._queues, request.user_info.username
        if path == _SUSPEND:
            return Mutation(_suspension(request, queues) if queues else [], [])
        match request.action:
            case "CREATE", "Pod" if queues:
                return await self._pod_mutation(queues, request.pod(), creator)
            case "CREATE", "Pod":
                return Mutation(gate(request.pod()), [])
            case "CREATE", "Job" if queues:
                job, default_queue = request.job(), None
                with suppress(ClusterError):
                    default_queue = await self._default_queue(queues, request.namespace, job.names_queue)
                made = jobs.create(job, default_queue, queues, user_of(creator, job.metadata, job.spec.template))
                return made._replace(patch=made.patch + _suspension(request, queues))
            case "UPDATE", "Job":
                return jobs.update(request.job(), request.job(old=True))
            case "CREATE", kind if kind in cleanup.KINDS:
                return cleanup.default_policy(request.training_job())
        return Mutation([], [])

    async def _pod_mutation(self, queues: QuotaQueues, pod: wire.Pod, creator: str) -> Mutation:
        namespace, user = pod.metadata.namespace, user_of(creator, pod.metadata, pod)
        try:
            default_queue = await self._default_queue(queues, namespace, annotations.queue(pod.metadata) is not None)
        except ClusterError as error:
            log.warning("gated a pod without naming its queue", extra={"namespace": namespace, "error": str(error)})
            return Mutation(gate(pod, {names.USER: user}), [])
        return mutate(pod, default_queue, queues, user)

    async def _default_queue(self, queues: QuotaQueues, namespace: str, names_queue: bool) -> str | None:
        default_queue = queues.namespaces.values.get(namespace)
        if default_queue or names_queue:
            return default_queue
        # The API server may have seen a label on the namespace that our watch has yet to bring.
        found = await self._client.get("/api/v1/namespaces", _Namespaces, fieldSelector=f"metadata.name={namespace}")
        return next(map(default_queue_of, found.items), None)


def _suspension(request: review.Request, queues: QuotaQueues) -> list[Operation]:
    kind = queues.jobs.kinds.get((request.kind.group, request.kind.kind))
    if kind is None or not queues.queues.suspends_new_jobs or request.namespace in queues.bypasses.namespaces:
        return []
    if not isinstance(job := parsed(request.unparsed()), wire.CustomObject) or not isinstance(job.spec, dict):
        return []
    return suspension.suspend(kind, job, queues.namespaces.values.get(request.namespace), queues)
