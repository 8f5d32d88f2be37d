"""Answers the few requests that the controller may make. Any other is a breach of the fifth promise."""

import copy
import itertools
from functools import reduce

from msgspec.json import decode, encode

from tests.fuzz.jobs import MARKER
from tests.fuzz.pods import GATE, PREFIX
from tests.fuzz.rules import Violation

_SERVED = {
    "quota-gatekeeper.io/v1alpha1": ("quotaflavors",),
    "scheduling.k8s.io/v1": ("priorityclasses",),
    "apps/v1": ("statefulsets",),
    "kubeflow.org/v1": ("pytorchjobs",),
    "ray.io/v1": ("rayclusters",),
    "scheduling.x-k8s.io/v1alpha1": ("podgroups",),
}
_GROUPS = [{"name": each.partition("/")[0], "versions": [{"groupVersion": each}]} for each in _SERVED]
_DONE = 200, b"{}"
INTENT = PREFIX + "evicting"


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
    def __init__(self, store, pods, tenants, recount):
        self._store, self._pods, self._tenants, self._recount = store, pods, tenants, recount
        self._stops = recount.stops
        self._rests_of_lists, self._tokens = {}, itertools.count()
        #: By name, each event's object and reason.
        self._events = {}
        #: The replica that the Lease names.
        self.leader = None
        #: Called once a write to a pod or a Job has been applied.
        self.on_write = lambda kind, pod: None

    def expect(self, request):
        """It has been sent, and may never arrive."""
        namespace, plural, name, _ = locate(request.path)
        if request.method == "PATCH" and (stored := self._store.get(plural, name, namespace)):
            uid = stored["metadata"]["uid"]
            if (it := self._pods.by_uid.get(uid) or self._tenants.jobs.get(uid)) and (plural != "pods" or it.gated):
                it.written = request.sent

    def answer(self, request):
        method, path, params, data = request.method, request.path, request.params, request.data
        namespace, plural, name, part = locate(path)
        body, stored = data and decode(data), name and self._store.get(plural, name, namespace)
        if plural == "events" and method != "GET":
            if method == "POST":
                name = body["metadata"]["name"]
                self._events[name] = body["involvedObject"]["uid"], body["reason"]
            elif name not in self._events:
                return error(404, "not found")
            self._recount.event(*self._events[name])
            return _DONE
        if name and not stored:
            return error(404, f'{plural} "{name}" not found')
        self._stops.sent = request.sent
        match method, plural, part:
            case "GET", "", "":
                resources = [{"name": each} for each in _SERVED.get(path.removeprefix("/apis/"), ())]
                return 200, encode({"groups": _GROUPS, "resources": resources})
            case "GET", "events" | "poddisruptionbudgets" | "pods", "" if not name and (
                plural != "pods" or "labelSelector" in params
            ):
                return 200, encode({"metadata": {}, "items": list(self._select(plural, namespace, params))})
            case "PATCH", "jobs" | "pytorchjobs", "" | "status":
                return self._patch_job(request, self._tenants.jobs[stored["metadata"]["uid"]], body)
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
                self._note_use(name, stored["status"].get("usage", {}).get("current"))
                return _DONE
            case "POST", "selfsubjectaccessreviews", "":
                evicts = body["spec"]["resourceAttributes"]["subresource"] == "eviction"
                return 200, encode({"status": {"allowed": self._stops.may_evict or not evicts}})
        raise Violation("promise 5", f"the controller sent {method} {path}")

    def _note_use(self, level, today):
        if today and today["from"] <= self._store.timestamp() < today["until"] and (used := today["used"].get("cpu")):
            self._recount.use.published(level, int(used[:-1]) / 1000 if used.endswith("m") else float(used))

    def _select(self, plural, namespace, params):
        """The lists that are read when they are needed, and never watched."""
        if plural == "events" and "source=cluster-autoscaler" in params["fieldSelector"]:
            events = (event for each in self._pods.nodes.events.values() for event in each.values())
            yield from (it for it in events if it["involvedObject"]["namespace"] == namespace)
        elif plural == "poddisruptionbudgets":
            yield from (_budget(it) for it in self._tenants.workloads if it.budget and it.namespace == namespace)
        elif plural == "pods":
            key, value = params["labelSelector"].split("=")
            phase = params.get("fieldSelector", "").removeprefix("status.phase=")
            bodies = (it.body for it in self._pods.by_uid.values() if it.workload.namespace == namespace)
            yield from (
                it
                for it in bodies
                if it["metadata"]["labels"].get(key) == value and phase in ("", it["status"]["phase"])
            )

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
            self._recount.led_since = request.sent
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
            raise Violation("promise 5", f"the controller wrote {foreign} on {metadata['name']}")
        pod = self._pods.by_uid[metadata["uid"]]
        had_intent, notes = INTENT in metadata["annotations"], metadata["annotations"] | given["annotations"]
        metadata["annotations"] = {key: value for key, value in notes.items() if value is not None}
        if had_intent != (INTENT in metadata["annotations"]):
            self._check_term(request, pod.name)
            (self._stops.relents if had_intent else self._stops.intends)(pod)
            self.on_write("intent", pod)
        if spec and pod.gated:
            self._check_term(request, pod.name)
            _check_target(request, pod)
            gates = [gate for gate in stored["spec"]["schedulingGates"] if gate["name"] != GATE]
            stored["spec"] |= spec | {"schedulingGates": gates}
            pod.written = request.sent
            self._pods.released(pod)
            self._recount.released(pod)
            self.on_write("release", pod)
        else:
            self._store.put("pods", stored)
        return _DONE

    def _evict(self, request, stored, eviction, dry_run):
        pod = self._pods.by_uid[stored["metadata"]["uid"]]
        if (uid := eviction["deleteOptions"].get("preconditions", {}).get("uid", pod.uid)) != pod.uid:
            return error(409, f"the UID in the precondition ({uid}) does not match")
        if pod.is_running and pod.started is not None and pod.workload.healthy() <= pod.workload.budget:
            self._stops.refused(pod)
            causes = [{"reason": "DisruptionBudget", "message": f"The disruption budget {pod.workload.name} is spent"}]
            return error(429, "Cannot evict pod", details={"causes": causes})
        if not dry_run and pod.live and not pod.terminating:
            self._check_term(request, pod.name)
            _check_target(request, pod)
            self._stops.evicted(pod)
            pod.is_evicted = True
            self._pods.delete(pod)
            self.on_write("eviction", pod)
        return _DONE

    def _patch_job(self, request, job, patch):
        stored, was_suspended = job.body, job.is_suspended
        is_merge = isinstance(patch, dict)
        if is_merge and any(stored["metadata"][it] != patch["metadata"].get(it) for it in ("uid", "resourceVersion")):
            return error(409, "the object has been modified")
        if (edited := (_merged if is_merge else _patched)(copy.deepcopy(stored), patch)) is None:
            return error(422, "the test failed")
        if _without_ours(edited, job.policy) != _without_ours(stored, job.policy):
            raise Violation("promise 5", f"the controller wrote {patch} on {job.name}")
        suspends = reduce(dict.get, (*job.policy, "suspend"), edited["spec"])
        if suspends != was_suspended:
            self._check_term(request, job.name)
            (self._stops.suspended if suspends else self._recount.resumed)(job)
            self.on_write("suspension" if suspends else "resumption", job)
        stored.update(edited)
        if suspends and not (was_suspended or job.is_held or job.has_failed):
            raise Violation("promise 3", f"{job.name} was suspended with no marker")
        job.store(was_suspended)
        return _DONE

    def _check_term(self, request, subject):
        if request.sender is not self.leader:
            raise Violation("fencing", f"{subject} was written by a replica that does not hold the lease")


def _budget(workload):
    healthy, spec = workload.healthy(), {"selector": {"matchLabels": {"workload": workload.name}}}
    status = {"currentHealthy": healthy, "desiredHealthy": workload.budget}
    status["disruptionsAllowed"] = max(healthy - workload.budget, 0)
    return {"metadata": {"name": workload.name, "namespace": workload.namespace}, "spec": spec, "status": status}


def _merged(body, patch):
    for key, value in patch.items():
        body[key] = _merged(body.get(key, {}), value) if isinstance(value, dict) else value
    return body


def _patched(body, operations):
    """A JSON patch. `None` if it does not apply."""
    for each in operations:
        *parents, last = (key.replace("~1", "/") for key in each["path"].split("/")[1:])
        parent = reduce(dict.get, parents, body)
        if each["op"] == "add":
            parent[last] = each["value"]
        elif parent.get(last) != each["value"] if each["op"] == "test" else parent.pop(last, None) is None:
            return None
    return body


def _without_ours(job, policy):
    job = copy.deepcopy(job)
    job["metadata"]["annotations"].pop(MARKER, None)
    job["status"].pop("startTime", None)
    del reduce(dict.get, policy, job["spec"])["suspend"]
    return job


def _check_target(request, pod):
    if pod.created > request.sent:
        raise Violation("fencing", f"a write for an earlier pod named {pod.name} was applied to its successor")
