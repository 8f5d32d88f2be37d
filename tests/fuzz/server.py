"""Answers the few requests that the controller may make. Any other is a breach of the fourth promise."""

import itertools

from msgspec.json import decode, encode

from tests.fuzz.pods import GATE, PREFIX
from tests.fuzz.recount import Violation

_SERVED = {
    "quota-gatekeeper.io/v1alpha1": ("quotaflavors",),
    "apps/v1": ("statefulsets",),
    "kubeflow.org/v1": ("pytorchjobs",),
    "ray.io/v1": ("rayclusters",),
    "scheduling.x-k8s.io/v1alpha1": ("podgroups",),
}
_GROUPS = [{"name": each.partition("/")[0], "versions": [{"groupVersion": each}]} for each in _SERVED]
_DONE = 200, b"{}"


def error(status, message, **more):
    return status, encode({"code": status, "message": message, **more})


def locate(path):
    """Its namespace, plural, name and subresource."""
    parts = path.split("/")[3 if path.startswith("/api/") else 4 :]
    namespace = ""
    if len(parts) > 2 and parts[0] == "namespaces":
        _, namespace, *parts = parts
    return namespace, *parts, *[""] * (3 - len(parts))


class Server:
    def __init__(self, store, pods, recount):
        self._store, self._pods, self._recount = store, pods, recount
        self._rests_of_lists, self._tokens = {}, itertools.count()
        self._events = set()
        #: The replica that the Lease names, and when it took it.
        self.leader, self.led_since = None, 0.0
        #: Called once a release or an eviction has been applied.
        self.on_write = lambda kind, pod: None

    def expect(self, request):
        """It has been sent, and may never arrive."""
        namespace, plural, name, _ = locate(request.path)
        if (request.method, plural) == ("PATCH", "pods") and (stored := self._store.get(plural, name, namespace)):
            pod = self._pods.by_uid[stored["metadata"]["uid"]]
            if pod.gated:
                pod.written = request.sent

    def answer(self, request):
        method, path, params, data = request.method, request.path, request.params, request.data
        namespace, plural, name, part = locate(path)
        body, stored = data and decode(data), name and self._store.get(plural, name, namespace)
        if plural == "events" and method != "GET":
            if method == "POST":
                self._events.add(body["metadata"]["name"])
                self._recount.told[body["involvedObject"]["uid"]] = body["reason"]
            return _DONE if method == "POST" or name in self._events else error(404, "not found")
        if name and not stored:
            return error(404, f'{plural} "{name}" not found')
        match method, plural, part:
            case "GET", "", "":
                resources = [{"name": each} for each in _SERVED.get(path.removeprefix("/apis/"), ())]
                return 200, encode({"groups": _GROUPS, "resources": resources})
            case "GET", _, "":
                return 200, encode(stored) if name else self._page(plural, namespace, params)
            case "PATCH", "pods", "":
                return self._patch(request, stored, body)
            case "POST", "pods", "eviction":
                return self._evict(request, stored, body, "dryRun" in params)
            case "POST" | "PUT", "leases", "":
                return self._write_lease(request, namespace, body)
            case "PATCH", "quotaqueues", "status":
                if body[0]["value"] != stored["metadata"]["uid"]:
                    return error(422, "the test failed")
                stored["status"] = body[1]["value"]
                self._store.put(plural, stored)
                return _DONE
            case "POST", "selfsubjectaccessreviews", "":
                evicts = body["spec"]["resourceAttributes"]["subresource"] == "eviction"
                return 200, encode({"status": {"allowed": self._recount.may_evict or not evicts}})
        raise Violation("promise 4", f"the controller sent {method} {path}")

    def _page(self, plural, namespace, params):
        if "continue" in params:
            version, items = self._rests_of_lists[params["continue"]]
        else:
            version, selector = self._store.version, params.get("fieldSelector")
            states = self._store.collections[plural].states.values()
            items = [it.json for it in states if namespace in ("", it.namespace) and it.is_in(selector)]
        metadata, limit = {"resourceVersion": str(version)}, int(params["limit"])
        if len(items) > limit:
            metadata["continue"] = token = str(next(self._tokens))
            self._rests_of_lists[token] = version, items[limit:]
        return b'{"metadata":%b,"items":[%b]}' % (encode(metadata), b",".join(items[:limit]))

    def _write_lease(self, request, namespace, body):
        metadata = body["metadata"]
        if not (stored := self._store.get("leases", metadata["name"], namespace)):
            stored = self._store.create("leases", metadata["name"], namespace)
        elif metadata.get("resourceVersion") != stored["metadata"]["resourceVersion"]:
            return error(409, "the object has been modified")
        if request.sender is not self.leader:
            self.led_since = request.sent
        stored["spec"], self.leader = body["spec"], request.sender if body["spec"]["holderIdentity"] else None
        self._store.put("leases", stored)
        return 200, encode(stored)

    def _patch(self, request, stored, patch):
        metadata, given, spec = stored["metadata"], patch["metadata"], patch.get("spec", {})
        if given.get("uid", metadata["uid"]) != metadata["uid"]:
            return error(422, "metadata.uid: field is immutable")
        if given.get("resourceVersion", metadata["resourceVersion"]) != metadata["resourceVersion"]:
            return error(409, "the object has been modified")
        foreign = given.keys() - {"uid", "resourceVersion", "annotations"}
        foreign |= spec.keys() - {"schedulingGates", "affinity", "tolerations"}
        if foreign := sorted(foreign) + [key for key in given["annotations"] if not key.startswith(PREFIX)]:
            raise Violation("promise 4", f"the controller wrote {foreign} on {metadata['name']}")
        pod = self._pods.by_uid[metadata["uid"]]
        notes = metadata["annotations"] | given["annotations"]
        metadata["annotations"] = {key: value for key, value in notes.items() if value is not None}
        if spec and pod.gated:
            _check_target(request, pod)
            gates = [gate for gate in stored["spec"]["schedulingGates"] if gate["name"] != GATE]
            stored["spec"] |= spec | {"schedulingGates": gates}
            pod.written = request.sent
            self._pods.released(pod)
            self._recount.released(pod, in_term=request.sender is self.leader)
            self.on_write("release", pod)
        else:
            self._store.put("pods", stored)
        return _DONE

    def _evict(self, request, stored, eviction, dry_run):
        pod = self._pods.by_uid[stored["metadata"]["uid"]]
        if (uid := eviction["deleteOptions"].get("preconditions", {}).get("uid", pod.uid)) != pod.uid:
            return error(409, f"the UID in the precondition ({uid}) does not match")
        if pod.is_running and pod.node and not pod.workload.budget_allows():
            self._recount.refused(pod)
            causes = [{"reason": "DisruptionBudget", "message": f"The disruption budget {pod.workload.name} is spent"}]
            return error(429, "Cannot evict pod", details={"causes": causes})
        if not dry_run and pod.live and not pod.terminating:
            _check_target(request, pod)
            self._recount.evicted(pod, in_term=request.sender is self.leader)
            self._pods.delete(pod)
            self.on_write("eviction", pod)
        return _DONE


def _check_target(request, pod):
    if pod.created > request.sent:
        raise Violation("fencing", f"a write for an earlier pod named {pod.name} was applied to its successor")
