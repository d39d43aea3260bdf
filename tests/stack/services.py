"""Compose's services as real programs on loopback, with the configuration files that it mounts.

Only addresses and data folders differ: they come from variables, and from Prometheus's targets/.
"""

import json
import shutil
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlencode

from tests.support import programs
from tests.support.processes import free_port, running
from tests.support.servers import call

ROOT = Path(__file__).parents[2]
CONFIG = ROOT / "collector"


class Stack(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.processes = {}
        self.address = defaultdict(lambda: f"127.0.0.1:{free_port()}")
        shutil.copytree(CONFIG / "prometheus", folder / "config")
        self.scrape("npast", [])
        self.scrape("alertmanager", [self.address["alertmanager"]])
        self.scrape("stack", [self.address["collector metrics"], self.address["jaeger metrics"]])

    def url(self, name):
        return f"http://{self.address[name]}"

    @property
    def env(self):
        return {"OTEL_EXPORTER_OTLP_ENDPOINT": self.url("collector")}

    def scrape(self, file, targets):
        path = self.folder / "config/targets" / f"{file}.yml"
        assert path.exists()
        path.write_text(json.dumps([{"targets": targets}]))

    def start(self, name, *more, env=None):
        data = self.folder / name
        data.mkdir(exist_ok=True)
        command, ready, own = getattr(self, f"_{name}")(data)
        process = running([*command, *more], ready, own | (env or {}))
        self.processes[name] = self.enter_context(process)

    def _otel(self, name, data):
        return {
            "DATA_DIR": data,
            "HEALTH_ADDRESS": self.address[f"{name} health"],
            "METRICS_HOST": "127.0.0.1",
            "METRICS_PORT": self.address[f"{name} metrics"].partition(":")[2],
        }

    def _collector(self, data):
        env = self._otel("collector", data) | {
            "OTLP_HTTP_ADDRESS": self.address["collector"],
            "OTLP_GRPC_ADDRESS": self.address["collector grpc"],
            "JAEGER_OTLP_URL": self.url("jaeger otlp"),
        }
        command = [programs.collector(), f"--config={CONFIG}/otelcol.yml"]
        return command, self.url("collector health"), env

    def _jaeger(self, data):
        env = self._otel("jaeger", data) | {
            "OTLP_HTTP_ADDRESS": self.address["jaeger otlp"],
            "QUERY_HTTP_ADDRESS": self.address["jaeger"],
            "QUERY_GRPC_ADDRESS": self.address["jaeger grpc"],
        }
        command = [programs.jaeger(), f"--config={CONFIG}/jaeger.yml"]
        return command, self.url("jaeger health") + "/status", env

    def _prometheus(self, data):
        command = [
            programs.prometheus(),
            f"--config.file={self.folder}/config/prometheus.yml",
            f"--storage.tsdb.path={data}",
            f"--web.listen-address={self.address['prometheus']}",
            "--enable-feature=exemplar-storage",
        ]
        return command, self.url("prometheus") + "/-/ready", {}

    def _alertmanager(self, data):
        command = [
            programs.alertmanager(),
            f"--config.file={CONFIG}/alertmanager.yml",
            f"--storage.path={data}",
            f"--web.listen-address={self.address['alertmanager']}",
            "--cluster.listen-address=",
        ]
        return command, self.url("alertmanager") + "/-/ready", {}

    def prometheus(self, route, **parameters):
        response = call(f"{self.url('prometheus')}/api/v1/{route}?{urlencode(parameters)}")
        assert response.status == 200, response.text
        return response.json["data"]

    def values(self, query):
        return [float(one["value"][1]) for one in self.prometheus("query", query=query)["result"]]

    def search(self, tags, **parameters):
        """The ids of matching traces, from the route that Grafana's data source calls."""
        query = urlencode({"service": "npast", "tags": json.dumps(tags), **parameters})
        response = call(f"{self.url('jaeger')}/api/traces?{query}")
        assert response.status == 200, response.text
        return {trace["traceID"].zfill(32) for trace in response.json["data"] or ()}

    def span(self, trace_id):
        """A request's tags, and its token events with those of its children; `None` until Jaeger
        has them all."""
        response = call(f"{self.url('jaeger')}/api/traces/{trace_id}")
        if response.status == 404:
            return None
        spans = response.json["data"][0]["spans"]
        main, *children = sorted(
            spans, key=lambda s: (s["operationName"] == "tokens", s["startTime"])
        )
        tags = _pairs(main["tags"])
        if "npast.outcome" not in tags or len(children) < tags.get("npast.child_spans", 0):
            return None
        events = [_pairs(log["fields"]) for span in (main, *children) for log in span["logs"]]
        return tags, [event for event in events if event["event"] == "token"]


def _pairs(fields):
    return {field["key"]: field["value"] for field in fields}
