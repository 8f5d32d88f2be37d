"""A real Prometheus on loopback, with the shipped rules, and the shipped dashboards' queries."""

import json
import re
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import yaml

from gatekeeper.kube.errors import Unreachable
from gatekeeper.sandbox.processes import LOOPBACK, Processes, free_port
from gatekeeper.sandbox.programs import program
from gatekeeper.sandbox.waiting import until

CHART = Path(__file__).parents[2] / "manifests" / "chart"
RULES = CHART / "alerts" / "rules.yaml"
DASHBOARDS = {file.stem: json.loads(file.read_text()) for file in sorted(CHART.glob("dashboards/*.json"))}
ALERTS = {rule["alert"]: rule for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]}


def queries(dashboard, **variables):
    """By panel title and legend, with the variables filled in as Grafana would."""
    variables["__rate_interval"] = "5m"

    def fill(match):
        return re.escape(variables[match["regex"]]) if match["regex"] else variables[match["plain"]]

    return {
        (panel["title"], target.get("legendFormat", target["refId"])): re.sub(
            r"\$\{(?P<regex>\w+):regex\}|\$(?P<plain>[a-z_]+)", fill, target["expr"]
        )
        for panel in DASHBOARDS[dashboard]["panels"]
        for target in panel.get("targets", ())
    }


class Prometheus:
    def __init__(self, process, address):
        self._process = process
        self._address = address

    @classmethod
    @asynccontextmanager
    async def scraping(cls, *replicas, labels=None):
        """Returns once each has been scraped. A replica that is given twice counts as two instances.

        `labels` has more labels for some replicas' targets. Each is read as `Replica.get` reads it.
        """
        labels, token = labels or {}, replicas[0].token
        targets = [
            {
                "targets": [replica.webhook_address if token else replica.metrics_address],
                "labels": {"instance": f"replica-{index}", **labels.get(replica, {})},
            }
            for index, replica in enumerate(replicas)
        ]
        job = {"job_name": "any-name", "static_configs": targets}
        if token:
            job |= {"scheme": "https", "tls_config": {"insecure_skip_verify": True}}
            job |= {"authorization": {"credentials": token}}
        async with cls.running(job) as self:
            await self.expect("sum(up)", [len(replicas)])
            yield self

    @classmethod
    @asynccontextmanager
    async def running(cls, *jobs):
        """Run Prometheus with these scrape configurations."""
        # A scrape may take no longer than the interval, and a failed one blanks every series until the next.
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(RULES)],
            "scrape_configs": list(jobs),
        }
        binary = await program("prometheus")
        with Processes.open() as processes:
            file, address = processes.directory / "prometheus.yaml", f"{LOOPBACK}:{free_port()}"
            file.write_text(yaml.safe_dump(config))
            flags = f"--config.file={file}", f"--storage.tsdb.path={file.parent}", f"--web.listen-address={address}"
            yield cls(processes.spawn("prometheus", [binary, *flags]), address)

    async def get(self, path, **params):
        self._process.check()
        try:
            async with aiohttp.request("GET", f"http://{self._address}/api/v1/{path}", params=params) as response:
                assert response.status == 200, f"{params}: {await response.text()}"
                return (await response.json())["data"]
        except aiohttp.ClientError as error:
            raise Unreachable(f"no answer from Prometheus ({error})") from error

    async def series(self, query):
        """The labels of each result."""
        return [result["metric"] for result in (await self.get("query", query=query))["result"]]

    async def values(self, query):
        return sorted(float(result["value"][1]) for result in (await self.get("query", query=query))["result"])

    async def expect(self, query, values):
        """Wait until the results are exactly these, in ascending order."""

        async def holds():
            assert (seen := await self.values(query)) == values, seen
            return True

        await until(holds, f"{query} to be {values}", 60)
