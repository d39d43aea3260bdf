"""The stack's files are valid, agree with each other, and are those that the tests ran."""

import itertools
import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from dashboards.__main__ import rendered
from tests.stack.services import CONFIG, ROOT
from tests.support import programs

OVERRIDES = sorted(path.name for path in (ROOT / "compose").glob("*.yml"))
COMBINATIONS = [c for n in range(len(OVERRIDES) + 1) for c in itertools.combinations(OVERRIDES, n)]
RULE_TESTS = sorted((CONFIG / "prometheus/tests").glob("*.yml"))
BUILT_IN = {"row", "stat", "timeseries", "table", "heatmap", "piechart", "text", "traces"}


def composed(*overrides):
    files = ["docker-compose.yml", *(f"compose/{name}" for name in overrides)]
    command = [programs.compose(), *(f"--file={file}" for file in files), "--profile=traffic"]
    return json.loads(subprocess.check_output([*command, "config", "--format=json"], cwd=ROOT))


@pytest.mark.parametrize("overrides", COMBINATIONS, ids="+".join)
def test_every_combination_is_valid_pinned_on_loopback_and_has_its_files(overrides):
    services = composed(*overrides)["services"]
    for name, service in services.items():
        assert {port["host_ip"] for port in service.get("ports", ())} <= {"127.0.0.1"}
        assert "build" in service or re.search(r":v?\d+\.\d+\.\d+", service["image"])
        assert "healthcheck" in service or name in ("prepare", "traffic")
        mounts = {
            v["target"]: v["source"] for v in service.get("volumes", ()) if v["type"] == "bind"
        }
        assert all(Path(source).exists() for source in mounts.values())
        for file in re.findall(r"=/config/(\S+)", " ".join(service.get("command") or ())):
            assert Path(mounts["/config"], file).is_relative_to(CONFIG)
            assert Path(mounts["/config"], file).is_file()
    build = services["npast"]["build"]
    dockerfile = (ROOT / build["dockerfile"]).read_text()
    assert f" AS {build['target']}\n" in dockerfile
    assert all(f"ARG {name}=" in dockerfile for name in build.get("args", ()))
    assert ("nvidia" in json.dumps(services["npast"].get("deploy"))) == ("cuda.yml" in overrides)


def test_compose_pins_the_versions_that_are_tested():
    services = composed("llama-server.yml")["services"]
    for name in ("jaeger", "collector", "prometheus", "alertmanager"):
        assert services[name]["image"].endswith(getattr(programs, name.upper()))


def test_the_engine_chooses_its_own_layers_and_cards_unless_it_is_told(monkeypatch):
    def npast():
        return composed("cuda.yml", "llama-server.yml")["services"]["npast"]

    assert npast()["environment"]["LLAMA_ARGS"] == "--ctx-size 4096"
    assert npast()["build"]["args"]["CMAKE_ARGS"].split() == ["-DGGML_CUDA=ON"]
    monkeypatch.setenv("CUDA_ARCHITECTURES", "61;86")
    assert npast()["build"]["args"]["CMAKE_ARGS"].endswith(" -DCMAKE_CUDA_ARCHITECTURES=61;86")


def test_every_address_names_a_service():
    files = [
        *CONFIG.glob("prometheus/targets/*"),
        ROOT / "dashboards/provisioning/datasources/npast.yml",
    ]
    hosts = {
        host for file in files for host in re.findall(r"\b([a-z]+):\d{4,5}\b", file.read_text())
    }
    assert {"npast", "jaeger"} <= hosts <= {"localhost", *composed()["services"]}


def test_the_alerts_pass_their_promtool_tests():
    done = subprocess.run([programs.promtool(), "test", "rules", *RULE_TESTS], capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


def test_each_alert_has_a_runbook_and_is_tested_firing_and_quiet():
    [group] = yaml.safe_load((CONFIG / "prometheus/alerts.yml").read_text())["groups"]
    tested = {
        (check["alertname"], bool(check["exp_alerts"]))
        for file in RULE_TESTS
        for test in yaml.safe_load(file.read_text())["tests"]
        for check in test["alert_rule_test"]
    }
    names = [rule["alert"] for rule in group["rules"] if "alert" in rule]
    assert tested == set(itertools.product(names, (False, True)))
    assert re.findall(r"^## (Npast\w+)", (ROOT / "docs/alerts.md").read_text(), re.M) == names


def test_the_committed_dashboards_are_current_and_use_built_in_panels():
    for path, content in rendered().items():
        assert path.read_text() == content, "run `make dashboards`"
        assert {panel["type"] for panel in json.loads(content)["panels"]} <= BUILT_IN


def test_heat_maps_take_buckets_as_they_are_and_exemplars_are_on_first_queries():
    panels = [panel for text in rendered().values() for panel in json.loads(text)["panels"]]
    assert {p["options"]["calculate"] for p in panels if p["type"] == "heatmap"} == {False}
    targets = [target for panel in panels for target in panel.get("targets", ())]
    assert {target["refId"] for target in targets if target.get("exemplar")} == {"A"}
