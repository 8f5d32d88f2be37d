"""What Prometheus scrapes.

Outside the usage counter, no label comes from a pod but the names of a bounded few resources.
Counters start at 0 before their first event where they can, since `rate` cannot see a series' first value.

## Adding them up

- Every `quota_gatekeeper_queue_*` metric includes the queue's descendants. Never sum it over `queue`: read
  `queue="root"` for the cluster, or keep only leaves. Every other series with a `queue` label is that queue's own, and
  can be summed.
- Only the leader reports on queues. For one scrape after a handover Prometheus may hold two leaders' series, so take
  `max by (queue)`, with any other labels, of a gauge before a sum.
- `queue` is the full path, such as `root.ml.training`. A deleted queue's series go. Pods that name no existing queue
  share `queue="(missing)"`, and count in the series of the ancestors that exist.
- Amounts are in cores, bytes or whole units. `resource` takes `cpu`, `memory`, `pods`, whatever the queue's path limits
  or the queue guarantees, and the first eight others, by name, that its pods request. `applications` is the count that
  `maxApplications` limits. There is no label for a pod or a user.
- The gauges of a queue's own pods are absent where they would be 0. They come from a background walk, so with a large
  backlog they lag.
- The counters of evictions exist for queues with an eviction rule. `queue` is the victim's, and `cause` is `Borrowing`,
  `Outranked`, `Unstarted` or `RunLimit`. A gang that lets go counts as `Unplaced`, in any queue.
- The leader's counters start again with each leader, so `rate` misses what happens before its first scrape. A queue's
  wait histogram starts with its first waiting or released pod.
- An idle leaf with a max of `cpu` and `memory` has 17 series, and its wait histogram adds 11.
- On Linux, each replica also has the usual `process_*` metrics.
"""

import asyncio
import io
import time
from collections import Counter as Tally
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gatekeeper import __version__
from gatekeeper.controller import usage
from gatekeeper.controller.pacing import Pace
from gatekeeper.controller.survey import Survey
from gatekeeper.core.model.quantity import ONE
from gatekeeper.core.model.records import Eviction, EvictionCause, Reason, Release
from gatekeeper.core.model.resources import flavor_of, resource_of
from gatekeeper.core.quota.ledger import Ledger
from gatekeeper.core.quota.tree import Queue
from gatekeeper.kube.client import Client
from gatekeeper.sources.pipeline.source import Source
from gatekeeper.sources.queues import figures

PREFIX = "quota_gatekeeper_"

_FAST = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
_WAITS = (2, 10, 60, 300, 900, 3600, 4 * 3600, 24 * 3600)
_REVIEW_RESULTS = ("allowed", "denied", "invalid")
_USUAL_ERRORS = ("401", "403", "429", "500", "503", "504", "network")
_OBSERVED_REASONS = (
    Reason.QUOTA_EXCEEDED,
    Reason.EXCEEDS_MAX,
    Reason.GANG_INCOMPLETE,
    Reason.MAX_APPLICATIONS,
    Reason.LIMITS_REQUIRED,
    Reason.USER_LIMIT,
)
_AMOUNT = ("queue", "resource")
_IN_FLAVOR = ("queue", "flavor", "resource")
#: Name -> help and labels. Amounts are in cores, bytes or whole units.
_GAUGES = {
    "build_info": ("Always 1, on every replica.", ("version",)),
    "leader": ("1 on the replica that leads and has caught up.", ()),
    "certificate_expiry_timestamp_seconds": ("When the webhook's certificate expires. Absent with none.", ()),
    "configuration_valid": ("0 while YuniKorn's configuration is refused and the last good one stays. Else 1.", ()),
    "releases_pending": ("Pods that have their quota and wait for their write.", ()),
    "namespace_bypassed": ("1 for each namespace whose new pods skip the gate.", ("namespace",)),
    "queue_info": ("Always 1. The mode is the one in force, inherited or not.", ("queue", "parent", "leaf", "mode")),
    "queue_ready": ("0 while the queue or an ancestor is invalid.", ("queue",)),
    "queue_max": ("The queue's own max, resolved. Absent where it sets none.", _AMOUNT),
    "queue_guaranteed": ("The queue's own guarantee, resolved.", _AMOUNT),
    "queue_used": ("What charged pods request. Used plus reserved counts against the max.", _AMOUNT),
    "queue_reserved": (
        "What is kept for pods that are to come, and what descendants leave unused of unlent quota.",
        _AMOUNT,
    ),
    "queue_held_back": ("What gated pods and suspended Jobs request: demand that no autoscaler sees.", _AMOUNT),
    "queue_flavor_max": ("The queue's own max in one flavor, resolved.", _IN_FLAVOR),
    "queue_flavor_guaranteed": ("The queue's own guarantee in one flavor, resolved.", _IN_FLAVOR),
    "queue_flavor_used": (
        "What released pods are charged in one flavor. Under Any, a pod without a node counts in several.",
        _IN_FLAVOR,
    ),
    "queue_flavor_reserved": ("The part of queue_reserved that is in one flavor.", _IN_FLAVOR),
    "queue_unlent": ("The queue's own unlent quota. An empty flavor stands for all. Absent with none.", _IN_FLAVOR),
    "queue_budget_hours": ("The queue's own budget for this period, in units times hours.", _IN_FLAVOR),
    "queue_budget_used_hours": ("What the queue and its descendants have used of that budget.", _IN_FLAVOR),
    "queue_admitted_pods": ("Charged pods, descendants' included.", ("queue",)),
    "queue_waiting_pods": ("Gated pods, descendants' included.", ("queue",)),
    "queue_waiting_jobs": ("Jobs that wait suspended, descendants' included. Absent at 0.", ("queue",)),
    "queue_bypassed_pods": ("Charged pods that never passed the gate, descendants' included.", ("queue",)),
    "waiting_pods": ("Gated pods of this queue itself, by the reason in their event.", ("queue", "reason")),
    "waiting_jobs": ("Suspended Jobs of this queue itself, by the reason in their event.", ("queue", "reason")),
    "oldest_wait_seconds": ("The age of the oldest gated pod or suspended Job of this queue itself.", ("queue",)),
    "guarantee_unmet": (
        "1 while one of the queue's first 20 requests is within its guarantee, and waits for an ancestor's quota.",
        _IN_FLAVOR,
    ),
    "unplaced_gangs": ("Gangs whose released members have lacked nodes for 30 s.", ("queue",)),
    "unbound_pods": ("Released pods without a node. Overdue: for longer than gangTimeout.", ("queue", "overdue")),
}
#: Counters by queue and cause.
_EVICTIONS = {
    "evicted_pods": "Pods evicted.",
    "evicted_runtime_seconds": "The time from release to eviction, of evicted pods that had a node.",
    "would_evict_pods": "Pods that Observe left alone and Enforce would have evicted.",
    "refused_evictions": "Evictions that a PodDisruptionBudget or anything else refused. A budget's is no API error.",
}

Sample = tuple[str, tuple[str, ...], float]

disable_created_metrics()  # type: ignore[no-untyped-call]


class TermMetrics:
    """The series that only the leader reports. They end with the leader's term."""

    def __init__(self, source: Source, survey: Survey) -> None:
        self._source, self._survey = source, survey
        self.registry = registry = CollectorRegistry()
        self._released = Counter(f"{PREFIX}released_pods", "Pods released.", ["queue"], registry=registry)
        self._resumed = Counter(f"{PREFIX}resumed_jobs", "Suspended Jobs resumed.", ["queue"], registry=registry)
        self._observed = Counter(
            f"{PREFIX}would_wait_pods",
            "Pods that Observe released and Enforce would have held.",
            ["queue", "reason"],
            registry=registry,
        )
        self._wait = Histogram(
            f"{PREFIX}wait_seconds",
            "From a pod's creation to its release. Creation times have whole seconds, so the first bucket is 2 s.",
            ["queue"],
            buckets=_WAITS,
            registry=registry,
        )
        self._latency = Histogram(
            f"{PREFIX}release_latency_seconds",
            "From the decision to the end of its write.",
            buckets=_FAST,
            registry=registry,
        )
        self._evictions = {
            name: Counter(PREFIX + name, text, ["queue", "cause"], registry=registry)
            for name, text in _EVICTIONS.items()
        }
        self._idle = Counter(
            f"{PREFIX}idle_seconds",
            "What the members with nodes held, times seconds, while their gang lacked other nodes.",
            _IN_FLAVOR,
            registry=registry,
        )
        self._idle_series: set[tuple[str, str, str]] = set()
        self._idle_due: dict[tuple[str, str, str], float] = {}
        self._unlimited: set[str] = set()
        self._counted: set[str] = set()
        self.pending: Callable[[], int] = lambda: 0

    def released(self, release: Release, waited: float, latency: float) -> None:
        queue = self._label(release.queue)
        self._counted.add(queue)
        self._released.labels(queue).inc()
        self._wait.labels(queue).observe(waited)
        self._latency.observe(latency)
        if release.observed:
            self._observed.labels(queue, release.observed.reason).inc()

    def resumed(self, release: Release) -> None:
        self._counted.add(queue := self._label(release.queue))
        self._resumed.labels(queue).inc()

    def evicted(self, eviction: Eviction, ran: float) -> None:
        self._count("evicted_pods", eviction)
        self._count("evicted_runtime_seconds", eviction, ran)

    def would_evict(self, eviction: Eviction) -> None:
        self._count("would_evict_pods", eviction)

    def eviction_refused(self, eviction: Eviction) -> None:
        self._count("refused_evictions", eviction)

    def _count(self, name: str, eviction: Eviction, amount: float = 1) -> None:
        self._counted.add(queue := self._label(eviction.queue))
        self._evictions[name].labels(queue, eviction.cause).inc(amount)

    async def samples(self) -> list[Sample]:
        for name in [name for name in self._counted if self._label(name) != name]:
            self._counted.remove(name)
            self._idle_series = {labels for labels in self._idle_series if labels[0] != name}
            for family in (
                self._released,
                self._resumed,
                self._observed,
                self._wait,
                self._idle,
                *self._evictions.values(),
            ):
                family.remove_by_labels({"queue": name})
        self._count_idle()
        samples: list[Sample] = [
            ("configuration_valid", (), self._source.queues.problem is None),
            ("releases_pending", (), self.pending()),
            *(("namespace_bypassed", (name,), 1) for name in set(self._source.bypasses.namespaces)),
            *self._surveyed(),
        ]
        pace = Pace()
        for queue in list(self._source.engine.tree.queues.values()):
            if queue.exists:
                samples += _of_queue(self._source.engine.ledger, queue)
                samples += self._of_budget(queue)
                if queue.is_leaf:
                    self._start_counting(queue)
            await pace.breathe()
        return samples

    def _of_budget(self, queue: Queue) -> Iterator[Sample]:
        if queue.spec and queue.spec.budget:
            for key, used in self._source.engine.budget_used(queue, self._source.clock()).items():
                labels = queue.name, flavor_of(key), resource_of(key)
                yield "queue_budget_hours", labels, queue.spec.budget[key] / ONE
                yield "queue_budget_used_hours", labels, used / ONE

    def _count_idle(self) -> None:
        """A new series is 0 in its first scrape, so that `increase` misses nothing."""
        due, self._idle_due = self._idle_due, {}
        for (name, key), seconds in self._source.engine.take_idle(self._source.clock()).items():
            queue, resource = self._source.engine.tree.at(name), resource_of(key)
            if resource in ("cpu", "memory", *map(resource_of, queue.capacity)) or self._is_few(resource):
                labels = self._label(name), flavor_of(key), resource
                sums = due if labels in self._idle_series else self._idle_due
                sums[labels] = sums.get(labels, 0) + seconds
        for labels in (*due, *self._idle_due):
            self._counted.add(labels[0])
            self._idle_series.add(labels)
            self._idle.labels(*labels).inc(due.get(labels, 0))

    def _is_few(self, resource: str) -> bool:
        """Pods may request any number of resources that no queue limits."""
        if "/" in resource and len(self._unlimited) < figures.MOST_UNLIMITED:
            self._unlimited.add(resource)
        return resource in self._unlimited

    def _start_counting(self, queue: Queue) -> None:
        self._counted.add(queue.name)
        self._released.labels(queue.name)
        if queue.observed:
            for reason in _OBSERVED_REASONS:
                self._observed.labels(queue.name, reason)
        rules = queue.eviction
        for cause, applies in (
            (EvictionCause.BORROWING, rules.when_borrowing),
            (EvictionCause.OUTRANKED, rules.when_outranked),
            (EvictionCause.UNSTARTED, rules.when_unstarted_for),
            (EvictionCause.RUN_LIMIT, rules.when_running_for),
        ):
            for family in self._evictions.values() if applies else ():
                family.labels(queue.name, cause)
        # A histogram is eleven series, too many for each of thousands of idle queues.
        if self._source.engine.ledger.of(queue).waiting:
            self._wait.labels(queue.name)
        if self._source.engine.ledger.of(queue).waiting_jobs:
            self._resumed.labels(queue.name)

    def _surveyed(self) -> Iterator[Sample]:
        counts, oldest, now = Tally[tuple[str, tuple[str, ...]]](), dict[str, float](), time.time()
        for name, standing in (*self._survey.standings.items(), *self._survey.failing.items()):
            queue = self._label(name)
            for key in standing.unmet:
                counts["guarantee_unmet", (queue, flavor_of(key), resource_of(key))] = 1
            for (is_job, reason), count in standing.reasons.items():
                counts["waiting_jobs" if is_job else "waiting_pods", (queue, reason)] += count
                oldest[queue] = max(oldest.get(queue, 0), now - standing.oldest)
        for (name, overdue), count in self._survey.unbound.items():
            counts["unbound_pods", (self._label(name), str(overdue).lower())] += count
        for name, count in self._survey.unplaced.items():
            counts["unplaced_gangs", (self._label(name),)] += count
        yield from ((name, labels, count) for (name, labels), count in counts.items())
        yield from (("oldest_wait_seconds", (queue,), age) for queue, age in oldest.items())

    def _label(self, name: str) -> str:
        queue = self._source.engine.tree.queues.get(name)
        return name if queue and queue.exists else usage.MISSING


def _of_queue(ledger: Ledger, queue: Queue) -> Iterator[Sample]:
    name, parent, account = queue.name, queue.parent.name if queue.parent else "", ledger.of(queue)
    yield "queue_info", (name, parent, str(queue.is_leaf).lower(), figures.mode(queue)), 1
    yield "queue_ready", (name,), figures.problem(queue) is None
    yield "queue_admitted_pods", (name,), account.admitted
    yield "queue_waiting_pods", (name,), account.waiting_pods
    if account.waiting_jobs:
        yield "queue_waiting_jobs", (name,), account.waiting_jobs
    yield "queue_bypassed_pods", (name,), account.bypassed
    for figure, amounts in figures.figures(ledger, queue)._asdict().items():
        metric = f"queue_{figure}"
        yield from ((metric, (name, resource), amount / ONE) for resource, amount in amounts.items())
    for key, amount in queue.unlent.items():
        yield "queue_unlent", (name, flavor_of(key), resource_of(key)), amount / ONE
    for flavor, shown in figures.by_flavor(ledger, queue).items():
        for figure, amounts in shown._asdict().items():
            metric = f"queue_flavor_{figure}"
            yield from ((metric, (name, flavor, resource), amount / ONE) for resource, amount in amounts.items())


class Metrics:
    """The series that last as long as the process, and the /metrics page with the current term's series added."""

    def __init__(self, clients: Iterable[Client], certificate_expiry: Callable[[], float | None]) -> None:
        self._clients, self._certificate_expiry = list(clients), certificate_expiry
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._webhook = Histogram(
            f"{PREFIX}webhook_duration_seconds",
            "Time to answer a review: allowed, denied (a malformed pod) or invalid (an unreadable request).",
            ["result"],
            buckets=_FAST,
            registry=self._registry,
        )
        for result in _REVIEW_RESULTS:
            self._webhook.labels(result)
        self._scraping = asyncio.Lock()
        self.usage = usage.Usage()
        #: The current term's series and usage meter. Both are `None` unless this replica leads.
        self.term: TermMetrics | None = None
        self.meter: usage.Meter | None = None

    def reviewed(self, result: str, seconds: float) -> None:
        self._webhook.labels(result).observe(seconds)

    async def render(self) -> bytes:
        async with self._scraping:
            term, expiry = self.term, self._certificate_expiry()
            samples: list[Sample] = [("build_info", (__version__,), 1), ("leader", (), term is not None)]
            samples += [("certificate_expiry_timestamp_seconds", (), expiry)] if expiry else []
            samples += await term.samples() if term else []
            if self.meter:
                await self.meter.read()
            else:
                self.usage.prune(lambda queue, namespace: False)
            errors = sum((client.errors for client in self._clients), Tally[str]())
            registries = [self._registry, *([term.registry] if term else [])]
            snapshot = _Snapshot(samples, errors, [*registries, self.usage.scrape()])
            # Thousands of queues take a second to write out, and the snapshot shares nothing with the loop.
            return await asyncio.to_thread(snapshot.render)


class _One(Collector):
    def __init__(self, family: Metric) -> None:
        self._family = family

    def collect(self) -> list[Metric]:
        return [self._family]


class _Snapshot(Collector):
    def __init__(self, samples: list[Sample], errors: Tally[str], registries: list[Collector]) -> None:
        self._samples, self._errors, self._registries = samples, errors, registries

    def render(self) -> bytes:
        """Write the page one family at a time, since a series takes several times its memory while it is written."""
        page = io.BytesIO()
        page.writelines(generate_latest(_One(family)) for family in self.collect())
        return page.getvalue()

    def collect(self) -> Iterator[Metric]:
        by_name = defaultdict[str, list[Sample]](list)
        for sample in self._samples:
            by_name[sample[0]].append(sample)
        self._samples.clear()
        for name, (text, labels) in _GAUGES.items():
            gauge = GaugeMetricFamily(PREFIX + name, text, labels=labels)
            for _, values, value in by_name.pop(name, ()):
                gauge.add_metric(values, value)
            yield gauge
        errors = CounterMetricFamily(
            f"{PREFIX}api_errors",
            "Failed requests to the API server, by HTTP status or network. Some 404, 409 and 410 are normal.",
            labels=["code"],
        )
        for code, count in (dict.fromkeys(_USUAL_ERRORS, 0) | self._errors).items():
            errors.add_metric([code], count)
        yield errors
        for registry in self._registries:
            yield from registry.collect()
