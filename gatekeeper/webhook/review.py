"""AdmissionReviews, read and written."""

from typing import Any, TypeVar

import msgspec

from gatekeeper import names
from gatekeeper.kube import wire
from gatekeeper.kube.decoding import decode
from gatekeeper.kube.errors import Undecodable
from gatekeeper.webhook.cleanup import TrainingJob
from gatekeeper.webhook.jobs import Job
from gatekeeper.webhook.mutation import Mutation

T = TypeVar("T")

#: The API server's own limit: two objects of up to 3 MiB, and the envelope.
#: Limit (pods): Bytes in an admission review.
LARGEST = 7 * 2**20


class Unreadable(ValueError):
    pass


class _Kind(wire.Wire):
    group: str = ""
    kind: str = "Pod"


class _UserInfo(wire.Wire):
    username: str = ""


class Request(wire.Wire):
    uid: str
    namespace: str = ""
    operation: str = "CREATE"
    kind: _Kind = msgspec.field(default_factory=_Kind)
    user_info: _UserInfo = msgspec.field(default_factory=_UserInfo)
    object: msgspec.Raw = msgspec.Raw(b"null")
    old_object: msgspec.Raw = msgspec.Raw(b"null")

    @property
    def action(self) -> tuple[str, str]:
        return self.operation, self.kind.kind

    def pod(self) -> wire.Pod:
        pod = _decode(self.object, wire.Pod, "a pod that we can read")
        pod.metadata.namespace = self.namespace or pod.metadata.namespace
        return pod

    def unparsed(self) -> wire.Unparsed:
        obj = _decode(self.object, wire.Unparsed, "an object that we can read")
        obj.metadata.namespace, obj.metadata.name = self.namespace, obj.metadata.name or "unnamed"
        return obj

    def training_job(self) -> TrainingJob:
        return _decode(self.object, TrainingJob, "a training job that we can read")

    def job(self, old: bool = False) -> Job:
        job = _decode(self.old_object if old else self.object, Job, "a Job that we can read")
        job.metadata.namespace = self.namespace
        return job


class _Review(wire.Wire):
    request: Request


def read(body: bytes) -> Request:
    return _decode(body, _Review, "an AdmissionReview").request


def allow(request: Request, mutation: Mutation) -> bytes:
    response: dict[str, Any] = {"allowed": True}
    if mutation.patch:
        # The encoder writes bytes as base64.
        response |= {"patchType": "JSONPatch", "patch": msgspec.json.encode(mutation.patch)}
    if mutation.warnings:
        response["warnings"] = [f"{names.PRODUCT}: {warning}" for warning in mutation.warnings]
    return _answer(request, response)


def deny(request: Request, message: str) -> bytes:
    return _answer(request, {"allowed": False, "status": {"code": 400, "message": message}})


def _answer(request: Request, response: dict[str, Any]) -> bytes:
    review = {
        "apiVersion": "admission.k8s.io/v1",
        "kind": "AdmissionReview",
        "response": {"uid": request.uid, **response},
    }
    return msgspec.json.encode(review)


def _decode(data: bytes | msgspec.Raw, shape: type[T], what: str) -> T:
    try:
        return decode(data, shape)
    except Undecodable as error:
        raise Unreadable(f"this is not {what}: {error.cause}") from None
