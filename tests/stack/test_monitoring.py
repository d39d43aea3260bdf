"""Two real replicas, one with a slow sampler, under the real Prometheus and Alertmanager."""

import json
import math
import re
import shlex
import sys
import threading
import time
from contextlib import ExitStack
from string import Template

import pytest

from dashboards.__main__ import FOLDER
from tests.stack.services import ROOT
from tests.support import llama_server
from tests.support.fake_nvml import fake_nvml
from tests.support.fast_model import fast_model
from tests.support.processes import eventually, running
from tests.support.servers import call, npast_server
from tests.support.slowness import slow_sampling

# So many passes over the vocabulary are below the floor on a quick machine too.
SLOWED = {"prompt": "1, 2, 3,", "n_predict": 3} | slow_sampling(300)
DASHBOARDS = {path.stem: json.loads(path.read_text()) for path in FOLDER.glob("*.json")}
TARGETS = [
    pytest.param(
        panel["datasource"]["type"], target, id=f"{name}: {panel['title']} {target['refId']}"
    )
    for name, dashboard in sorted(DASHBOARDS.items())
    for panel in dashboard["panels"]
    for target in panel.get("targets", ())
]


def filled(text, **variables):
    """As Grafana fills in a query."""
    usual = {"model": ".*", "instance": ".*", "__rate_interval": "1m", "__range": "30m"}
    return Template(text.replace("$1", "$$1")).substitute(usual | variables)


def alerts(stack):
    firing = call(f"{stack.url('alertmanager')}/api/v2/alerts").json
    return [alert for alert in firing if alert["labels"]["alertname"] == "NpastPredictSlow"]


@pytest.fixture(scope="module")
def replicas(stack, model_path, tmp_path_factory):
    """The fast one and the slow one, under traffic until the slow one's alert has fired."""
    folder = tmp_path_factory.mktemp("replicas")
    engine = llama_server.command(fast_model())
    settings = {"db": folder / "db", "env": stack.env | fake_nvml(folder)}
    with ExitStack() as servers:
        fast = servers.enter_context(npast_server("serve", model_path, "--threads", 1, **settings))
        slow = servers.enter_context(npast_server("run", "--", *engine, **settings))
        stack.scrape("npast", [server.url.removeprefix("http://") for server in (fast, slow)])
        eventually(lambda: stack.values('up{job="npast"}') == [1, 1])
        enough = threading.Event()

        def keep_busy():
            while not enough.is_set():
                slow.call("/completion", SLOWED)
                enough.wait(5)

        busy = threading.Thread(target=keep_busy)
        busy.start()
        try:
            with running([sys.executable, ROOT / "docker/traffic.py", fast.url]) as traffic:
                eventually(lambda: alerts(stack), timeout=240, interval=1)
            assert traffic.output == ""
        finally:
            enough.set()
            busy.join()
        yield fast, slow


def test_only_the_slowed_servers_alert_reaches_alertmanager(stack, replicas):
    [alert] = alerts(stack)
    assert alert["labels"]["instance"] == replicas[1].url.removeprefix("http://")
    assert re.search(r"answers at [0-4]\.\d tokens per second", alert["annotations"]["summary"])


def test_the_alert_names_the_slow_part_and_links_to_a_request_that_shows_it(stack, replicas):
    [alert], slow = alerts(stack), replicas[1]
    message = alert["annotations"]["description"]
    assert message.startswith("The largest part is sampling, at ")
    server, _, id = message.partition(" Example: ")[2].partition("/npast/g/")
    assert server == slow.url
    assert slow.call(f"/npast/api/generations/{id}").status == 200
    parts = slow.store.get(id).time_spent.parts()
    assert max(parts, key=parts.get) == "sampling"


def test_every_target_is_up(stack, replicas):
    assert stack.values("up") == [1] * 5


@pytest.mark.parametrize(("source", "target"), TARGETS)
def test_every_dashboard_query_returns_data(stack, replicas, source, target):
    trace_id = next(replicas[0].store.generations()).trace_id
    if source == "jaeger" and "query" in target:
        assert stack.span(filled(target["query"], traceId=trace_id))[1]
    elif source == "jaeger":
        variables = {"service": "npast", "tags": 'npast.capture="engine"', "slower": "1ms"}
        search = {name: filled(str(value), **variables) for name, value in target.items()}
        tags = dict(pair.split("=") for pair in shlex.split(search.pop("tags")))
        assert stack.search(tags, **search)
    else:
        query, end = filled(target["expr"]), time.time()
        series = stack.prometheus("query_range", query=query, start=end - 90, end=end, step=5)
        values = [float(value) for one in series["result"] for _, value in one["values"]]
        assert any(map(math.isfinite, values))
        if target.get("exemplar"):
            found = stack.prometheus("query_exemplars", query=query, start=end - 600, end=end)
            linked = [e["labels"]["trace_id"] for one in found for e in one["exemplars"]]
            assert any(map(stack.span, linked))


def test_the_variables_find_the_models_and_instances(stack, replicas):
    found = {}
    for variable in DASHBOARDS["serving"]["templating"]["list"]:
        series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        found[label] = stack.prometheus(f"label/{label}/values", **{"match[]": filled(series)})
    assert {"SmolLM2-135M-Instruct-Q8_0", fast_model().stem} <= set(found["model"])
    assert len(found["instance"]) == 2


def test_two_replicas_add_up(stack, replicas):
    def agree():
        stored = list(replicas[0].store.generations())  # They share one store.
        return (
            stack.values("sum(npast_predicted_tokens_total)")
            == [sum(len(g.tokens) for g in stored)]
            and stack.values("sum(npast_prompt_tokens_total)")
            == [sum(g.prompt.count for g in stored)]
            and stack.values("sum(npast_requests_total)") == [len(stored)]
        )

    eventually(agree)
    [panel] = [
        panel
        for panel in DASHBOARDS["serving"]["panels"]
        if panel["title"] == "Throughput" and panel["type"] == "stat"
    ]
    moment = time.time() - 10

    def throughput(instance):
        query = filled(panel["targets"][0]["expr"], instance=instance, __rate_interval="5m")
        return float(stack.prometheus("query", query=query, time=moment)["result"][0]["value"][1])

    each = [throughput(server.url.removeprefix("http://")) for server in replicas]
    assert min(each) > 0
    assert throughput(".*") == pytest.approx(sum(each))
