"""What pods have held on nodes, times seconds: the counter for chargeback.

The counter belongs to the process, so what a leader has counted can still be scraped once its term is over.

## The usage counter

- Sum `quota_gatekeeper_usage_seconds_total` over replicas.
- Scrape at least once a minute. A new series is 0 in its first scrape, so that `increase` misses nothing. A second
  Prometheus may miss one interval of the new series.
- The series of a deleted queue or namespace, or of a former leader, go once they have been idle for two minutes.
- Each queue, namespace and flavor has `cpu`, `memory`, `pods`, what the queue's path limits, and the first eight other
  resources that come.
- A scrape job that adds its own `namespace` label renames the counter's label `exported_namespace`, unless the job has
  `honor_labels: true` as the chart's does. The dashboard takes either.
"""

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from gatekeeper.controller.pacing import Pace
from gatekeeper.core.model.resources import APPLICATIONS, PODS
from gatekeeper.core.quota.tree import Queue
from gatekeeper.sources.pipeline.source import Source
from gatekeeper.sources.queues.figures import MOST_UNLIMITED

NAME = "quota_gatekeeper_usage_seconds"
#: The label values for a queue that does not exist, and for namespaces that came after `MOST_SERIES` was reached.
MISSING, OTHER = "(missing)", "(other)"
#: Limit (the controller): Series of the usage counter. Past this limit, idle series go, and further namespaces share
#: `namespace="(other)"`.
MOST_SERIES = 50_000
#: Seconds that an idle series stays, and that a new series counts as new: two scrapes, up to a minute apart.
LINGER = 125.0
READ_EVERY = 15.0

#: A queue, a namespace and a flavor.
Labels = tuple[str, str, str]


@dataclass(slots=True)
class _Series:
    born: float
    seconds: float = 0.0
    scraped: bool = False


@dataclass(slots=True)
class _Row:
    series: dict[str, _Series]
    grown: float = 0.0
    #: How many of the row's resources no queue limited when they came. Pods may request any number of such resources.
    unlimited: int = 0


class Usage:
    """The usage counter: amounts times seconds, by queue, namespace, flavor and resource."""

    def __init__(self) -> None:
        self._rows: dict[Labels, _Row] = {}
        self._count = 0

    def add(self, labels: Labels, seconds: Mapping[str, float], is_limited: Callable[[str], bool]) -> None:
        now, (queue, _, flavor) = time.monotonic(), labels
        if labels not in self._rows and self._count >= MOST_SERIES:
            labels = queue, OTHER, flavor
        row = self._rows.setdefault(labels, _Row({}))
        row.grown = now
        for resource in sorted(seconds.keys() - row.series.keys()):
            if resource == APPLICATIONS or resource.startswith("limits."):
                continue
            if resource not in ("cpu", "memory", PODS) and not is_limited(resource):
                if row.unlimited == MOST_UNLIMITED:
                    continue
                row.unlimited += 1
            row.series[resource] = _Series(now)
            self._count += 1
        for resource, series in row.series.items():
            series.seconds += seconds.get(resource, 0)

    def prune(self, exists: Callable[[str, str], bool]) -> None:
        """Drop each idle row whose queue or namespace is gone, or every idle row once `MOST_SERIES` is reached."""
        idle_since, full = time.monotonic() - LINGER, self._count >= MOST_SERIES
        for labels in [labels for labels, row in self._rows.items() if row.grown < idle_since]:
            if full or not exists(*labels[:2]):
                self._count -= len(self._rows.pop(labels).series)

    def scrape(self) -> Collector:
        """A snapshot of the counter for one scrape.

        A new series is first shown at 0, or `increase` would miss all that a short-lived pod has held.
        """
        new_since, scrape = time.monotonic() - LINGER, _Scrape([])
        for labels, row in self._rows.items():
            for resource, series in row.series.items():
                is_new = not series.scraped and series.born > new_since
                scrape.samples.append((labels, resource, 0 if is_new else series.seconds))
                series.scraped = True
        return scrape


@dataclass
class _Scrape(Collector):
    samples: list[tuple[Labels, str, float]]

    def collect(self) -> Iterator[CounterMetricFamily]:
        text = "What pods held while they had a node, in cores, bytes or whole units, times seconds."
        counter = CounterMetricFamily(NAME, text, labels=("queue", "namespace", "flavor", "resource"))
        for labels, resource, seconds in self.samples:
            counter.add_metric((*labels, resource), seconds)
        yield counter


class Meter:
    """Moves what one term's engine has measured into the counter."""

    def __init__(self, source: Source, usage: Usage, leads: Callable[[], bool]) -> None:
        self._source, self._usage, self._leads = source, usage, leads

    async def run(self) -> None:
        while True:
            await self.read()
            await asyncio.sleep(READ_EVERY)

    async def read(self) -> None:
        # A process that wakes from a freeze must not count the time that the next leader has counted.
        if not self._leads():
            return
        pace = Pace()
        for (name, namespace, flavor), seconds in self._source.engine.take_usage(self._source.clock()).items():
            queue = self._queue(name)
            self._usage.add((name if queue else MISSING, namespace, flavor), seconds, self._limits(queue))
            await pace.breathe()
        self._usage.prune(self._exists)

    def _queue(self, name: str) -> Queue | None:
        queue = self._source.engine.tree.queues.get(name)
        return queue if queue and queue.exists else None

    def _limits(self, queue: Queue | None) -> Callable[[str], bool]:
        return lambda resource: any(resource in level.max for level in (queue or self._source.engine.tree.root).path)

    def _exists(self, queue: str, namespace: str) -> bool:
        return self._queue(queue) is not None and namespace in self._source.namespaces.values
