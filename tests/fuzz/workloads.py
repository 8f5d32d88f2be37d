"""Each kind of workload, with as much of its controller as decides which pods exist."""

import math
from dataclasses import dataclass, field

from msgspec.json import encode

from tests.fuzz.nodes import GPU, POOL
from tests.fuzz.pods import DEVICES, GRACE, PREFIX, SLOW_GRACE, Pod


@dataclass(slots=True, eq=False)
class Role:
    #: What a pod requests, with the devices of its own claim.
    size: dict
    count: int
    #: Its part of the gang's minimum.
    minimum: int = 0
    labels: dict = field(default_factory=dict)
    #: Whether its pods are made only once one of the first role has a node.
    later: bool = False
    succeeded: int = 0
    #: Whether its pods' own affinity requires the nodes of flavors.
    is_pinned: bool = False


class Workload:
    """Pods that are replaced until enough of them have succeeded."""

    #: Whether its pods run until it is withdrawn, whether they are one application, and whether their place is kept.
    endless, is_application, is_serving = False, True, False
    #: Whether its gang waits for its members to exist.
    needs_members = False
    #: Whether its gang's minimum is an amount, whatever the members' roles.
    reserves_amounts = False
    can_be_suspended = is_held = False
    #: How many pods it has at once, if it is a Job and no gang.
    at_once = 0

    def __init__(self, tenants, name, queue):
        self._tenants, self.name, self.queue = tenants, name, queue
        self._clock, self._store, self._pods = tenants.clock, tenants.store, tenants.pods
        self._random = random = tenants.random
        self.namespace, self.user = random.choice(tenants.NAMESPACES), random.choice(tenants.USERS)
        self.priority = random.choice((0, 0, 0, 0, 10, -10))
        self.shares_claim = "devices" in tenants.features and random.random() < 0.1
        #: The flavors that it asks for, by its annotation or by its own affinity.
        self.wish = random.sample(tenants.flavors, random.choice((1, 2))) if tenants.flavors else []
        self.wish = self.wish if random.random() < 0.2 else []
        self._by_affinity = random.random() < 0.5
        #: How many of its pods a PodDisruptionBudget keeps running.
        self.budget = random.choice((0,) * 8 + (1, 2))
        self._runtime = random.choice((0.3, 1, 3, 8, 15) if "small" in tenants.features else (0.1, 0.3, 0.3, 1, 2, 8))
        self.created, is_slow = self._clock.now, "slow-pods" in tenants.features
        #: Until when its containers cannot start, and how long they may take to stop.
        self.image_comes = self.created + random.uniform(1, 20) * (is_slow and random.random() < 0.15)
        self.grace = SLOW_GRACE if is_slow and random.random() < 0.2 else GRACE
        self._briskness = 3 if is_slow and random.random() < 0.3 else 30
        #: When a write to its object was last sent.
        self.written = -1
        self._annotations, self._labels = {}, {"workload": name}
        self._owner = self._object = None
        self.pods, self._finished = [], []
        self.revision = self._made = 0
        self._is_due, self.withdrawn, self.withdrawn_at = False, False, math.inf
        self.roles = []

    def _size(self):
        features, random = self._tenants.features, self._random
        size = {"cpu": random.choice((1, 1, 1, 2, 2, 3, 6))}
        for resource, feature in ((GPU, "gpus"), (DEVICES, "devices")):
            if feature in features and random.random() < 0.25:
                size[resource] = random.choice((1, 1, 2))
        return size

    @property
    def is_gang(self):
        return any(role.minimum for role in self.roles)

    def minimum(self):
        """A role for each member of it."""
        return [role for role in self.roles for _ in range(role.minimum)]

    def running(self, role=None):
        return [pod for pod in self.pods if pod.is_running and role in (None, pod.role)]

    def healthy(self):
        return sum(pod.started is not None for pod in self.running())

    def _own(self, plural, api_version, kind, spec, metadata=(), **fields):
        self._object = plural, self._store.create(plural, self.name, self.namespace, metadata, spec=spec, **fields)
        uid = self._object[1]["metadata"]["uid"]
        self._owner = {"apiVersion": api_version, "kind": kind, "name": self.name, "uid": uid, "controller": True}

    def _template(self, role):
        notes = {"queue": self.queue, "user": self.user, **self._annotations}
        requests = {name: str(amount) for name, amount in role.size.items() if name != DEVICES}
        spec = {"containers": [{"name": "main", "resources": {"requests": requests}}]}
        spec |= {"priorityClassName": f"p{self.priority}", "terminationGracePeriodSeconds": self.grace}
        claims = [{"name": "shared", "resourceClaimName": "shared"}] * self.shares_claim
        if DEVICES in role.size:
            claims.append({"name": "own", "resourceClaimTemplateName": f"devices-{role.size[DEVICES]}"})
        if claims:
            spec["resourceClaims"] = claims
        if self.wish and self._by_affinity:
            terms = [{"matchExpressions": [{"key": POOL, "operator": "In", "values": self.wish}]}]
            required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
            spec["affinity"], role.is_pinned = {"nodeAffinity": required}, True
        elif self.wish:
            notes["flavor"] = ",".join(self.wish)
        notes = {key if "/" in key else PREFIX + key: value for key, value in notes.items()}
        return {"metadata": {"annotations": notes, "labels": self._labels | role.labels}, "spec": spec}

    # Its controller, which makes one pod at a time.

    def changed(self):
        if not self._is_due:
            self._is_due = True
            self._clock.after(0.002 + self._random.random() ** self._briskness, self._reconcile)

    def _reconcile(self):
        self._is_due = False
        if self.withdrawn or not self._tenants.replacing:
            return
        for role in self.roles:
            if self._lacks(role) and not (role.later and not any(pod.node for pod in self.running(self.roles[0]))):
                self.add(role)
                self.changed()
                return

    def wanted(self, role):
        return role.count - role.succeeded

    def needed(self, role):
        """What is left of a role's minimum. A member that has succeeded has had its turn."""
        return min(max(role.minimum - role.succeeded, 0), self.wanted(role))

    def _lacks(self, role):
        return sum(pod.role is role and not pod.terminating for pod in self.pods) < self.wanted(role)

    def add(self, role):
        pod, template = Pod(self, role, self.revision, self._clock.now), self._template(role)
        template["spec"]["priority"] = self.priority
        self._made += 1
        pod.name = f"{self.name}-{self._made}"
        if self._owner:
            template["metadata"]["ownerReferences"] = [self._owner]
        self._complete(pod, template["metadata"])
        self.pods.append(pod)
        self._pods.create(pod, **template)

    def _complete(self, pod, metadata):
        pass

    def started(self, pod):
        if not self.endless:
            self._tenants.in_working_time(self._runtime * self._random.uniform(0.8, 1.2), self._finish, pod)
        if any(role.later for role in self.roles):
            self.changed()

    def _finish(self, pod):
        if pod.is_running:
            self._pods.end(pod, "Failed" if self._random.random() < 0.06 else "Succeeded")

    def lost(self, pod):
        """It has failed, or is being deleted."""

    def ended(self, pod, succeeded):
        self.pods.remove(pod)
        pod.role.succeeded += succeeded
        if not pod.terminating:
            self._finished.append(pod)
        if not any(self.wanted(role) > 0 for role in self.roles):
            self._clock.after(0.01, self.withdraw)
        self.changed()

    def withdraw(self):
        if not self.withdrawn:
            self.withdrawn, self.withdrawn_at = True, self._clock.now
            del self._tenants.workloads[self]
            for pod in self.pods + self._finished:
                self._pods.delete(pod)
            if self._object:
                self._store.delete(*self._object)


class Bare(Workload):
    is_application = False

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.roles, self.budget = [Role(self._size(), 1)], 0

    def _complete(self, pod, metadata):
        pod.held = self._random.random() < 0.05


class Bypassing(Bare):
    """Born on a node, so never gated."""

    is_application = True

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._own("replicationcontrollers", "v1", "ReplicationController", {})
        self.roles, self.wish, self.shares_claim = [Role({"cpu": 2}, 1)], [], False

    def _complete(self, pod, metadata):
        pod.gated, pod.node = False, self._pods.nodes.static


class Sized(Workload):
    """Pods of two sizes that nothing but their annotations holds together."""

    needs_members = True

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.roles = [Role(self._size(), count, count) for count in (1, self._random.randint(1, 3))]
        self._annotations = {"application": self.name, "gang-size": str(len(self.minimum()))}


class Driven(Workload):
    """A driver that reserves for the executors that it will make."""

    reserves_amounts = True

    def __init__(self, *arguments):
        super().__init__(*arguments)
        count, size, self.shares_claim = self._random.randint(1, 4), self._size(), False
        driver = Role(size, 1, 1, {"spark-role": "driver"})
        self.roles = [driver, Role(size, count + self._random.choice((0, 2)), count, later=True)]
        self._labels |= {"spark-app-selector": self.name}
        if self._random.random() < 0.5 and DEVICES not in size:
            groups = [{"name": "all", "minMember": count + 1, "minResource": {k: str(n) for k, n in size.items()}}]
            self._annotations = {"yunikorn.apache.org/task-groups": encode(groups).decode()}
            self._annotations["yunikorn.apache.org/task-group-name"] = "all"
        else:
            self._annotations = {"gang-reserve": ",".join(f"{name}={n * (count + 1)}" for name, n in size.items())}

    def started(self, pod):
        if pod.role is self.roles[0]:
            self.changed()
        else:
            super().started(pod)

    def wanted(self, role):
        return super().wanted(role) if self.roles[1].succeeded < self.roles[1].count else 0


class RayCluster(Workload):
    """Its workers are elastic."""

    endless = True

    def __init__(self, *arguments):
        super().__init__(*arguments)
        least, self.shares_claim = self._random.randint(1, 3), False
        head = Role(self._size(), 1, 1, {"ray.io/group": "headgroup", "ray.io/node-type": "head"})
        workers = Role(self._size(), least + self._random.randint(0, 3), least, {"ray.io/group": "workers"})
        self.roles, self._annotations = [head, workers], {"gang": "auto"}
        self._labels["ray.io/cluster"] = self.name
        group = {"groupName": "workers", "replicas": workers.count, "minReplicas": least}
        spec = {
            "enableInTreeAutoscaling": True,
            "headGroupSpec": {"template": self._template(head)},
            "workerGroupSpecs": [group | {"template": self._template(workers)}],
        }
        self._own("rayclusters", "ray.io/v1", "RayCluster", spec)


class PodGroup(Workload):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        count = self._random.randint(2, 4)
        self.roles = [Role(self._size(), count + self._random.choice((0, 1)), count)]
        self._labels["scheduling.x-k8s.io/pod-group"], self._annotations = self.name, {"gang": "auto"}
        self._own("podgroups", "scheduling.x-k8s.io/v1alpha1", "PodGroup", {"minMember": count})
        self._owner = None


class StatefulSet(Workload):
    """A pod is replaced under its name, once it has gone."""

    endless = is_serving = True

    def __init__(self, *arguments):
        super().__init__(*arguments)
        count, is_gang = self._random.randint(1, 4), self._random.random() < 0.3
        self.roles = [role := Role(self._size(), count, count * is_gang)]
        self._annotations = {"gang": "auto"} if is_gang else {}
        self._own("statefulsets", "apps/v1", "StatefulSet", {"replicas": count, "template": self._template(role)})

    def _lacks(self, role):
        return len(self.pods) < role.count

    def _complete(self, pod, metadata):
        names = (f"{self.name}-{index}" for index in range(pod.role.count))
        pod.name = next(name for name in names if not any(other.name == name for other in self.pods))


class Deployment(Workload):
    """It rolls out with one pod more than it wants, and none less."""

    endless = is_serving = True

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.roles = [Role(self._size(), self._random.randint(1, 4))]
        self._own("deployments", "apps/v1", "Deployment", {})
        self._tenants.in_working_time(self._random.uniform(1, 15), self._roll_out)

    def _roll_out(self):
        self.revision += 1
        self.changed()

    def wanted(self, role):
        return role.count + any(pod.revision < self.revision and not pod.terminating for pod in self.pods)

    def _reconcile(self):
        super()._reconcile()
        if self._tenants.replacing:
            has_spare = sum(bool(pod.node) for pod in self.running()) > self.roles[0].count
            old = [pod for pod in self.pods if pod.revision < self.revision and not pod.terminating]
            if old := [pod for pod in old if has_spare or not pod.node]:
                self._pods.delete(old[-1])

    def started(self, pod):
        self.changed()

    def _complete(self, pod, metadata):
        name = f"{self.name}-r{self.revision}"
        metadata["labels"]["pod-template-hash"] = f"r{self.revision}"
        metadata["ownerReferences"] = [self._owner | {"kind": "ReplicaSet", "name": name, "uid": name}]
