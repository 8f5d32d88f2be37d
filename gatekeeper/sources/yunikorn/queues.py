"""The queues that YuniKorn's ConfigMaps declare, and those that its rules create."""

import logging
from concurrent import futures

from gatekeeper.core.model.records import QueueSpec
from gatekeeper.kube import wire
from gatekeeper.sources.feeds import Feed, Store
from gatekeeper.sources.protocols import Queues, Steps
from gatekeeper.sources.yunikorn import configuration
from gatekeeper.sources.yunikorn.applications import Applications
from gatekeeper.sources.yunikorn.configuration import CONFIG_MAPS
from gatekeeper.sources.yunikorn.document import Invalid
from gatekeeper.sources.yunikorn.partition import Partition

log = logging.getLogger(__name__)
# The commands report a problem in their own way.
log.addHandler(logging.NullHandler())

#: Seconds for which one step waits for the thread that reads a configuration.
_WAIT = 0.01
_WARNINGS_LOGGED = 20


class YuniKornQueues(Queues):
    def __init__(self, applications: Applications, namespace: str, percentages: bool) -> None:
        self._applications, self._namespace, self._percentages = applications, namespace, percentages
        self.config_maps = {name: Store(configuration.entries, self._outdate) for name in CONFIG_MAPS}
        self._outdated = True

    @property
    def partition(self) -> Partition:
        return self._applications.partition

    @property
    def changed(self) -> dict[str, None]:
        return self.partition.changed

    def spec(self, name: str) -> QueueSpec | None:
        return self.partition.spec(name)

    def feeds(self) -> list[Feed]:
        path = f"/api/v1/namespaces/{self._namespace}/configmaps"
        return [
            Feed("ConfigMap", path, wire.ConfigMap, store, {"fieldSelector": f"metadata.name={name}"})
            for name, store in self.config_maps.items()
        ]

    def catch_up(self, paused: bool) -> Steps | None:
        return self._reload() if self._outdated else None

    def _reload(self) -> Steps:
        self._outdated = False
        stored = {name: store.values.get(name, {}) for name, store in self.config_maps.items()}
        with futures.ThreadPoolExecutor(1) as thread:
            reading = thread.submit(configuration.read, stored, self._percentages)
            while futures.wait([reading], _WAIT).not_done:
                yield None
        try:
            new = reading.result()
        except Invalid as error:
            self.problem = str(error)
            outcome = "the last good one stays" if self.partition.configuration else "every pod is released"
            log.error("YuniKorn's configuration is invalid, so %s", outcome, extra={"error": self.problem})
            return
        for warning in new.warnings[:_WARNINGS_LOGGED]:
            log.warning("in YuniKorn's configuration", extra={"warning": warning})
        log.info("took YuniKorn's configuration", extra={"warnings": len(new.warnings)})
        partition, self.problem = Partition(new, self.partition.namespaces), None
        partition.changed |= dict.fromkeys(self.partition.names())
        yield from self._applications.move_to(partition)

    def _outdate(self, name: str) -> None:
        self._outdated = True
