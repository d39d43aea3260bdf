import os
import subprocess
import sys

import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.openmetrics.exposition import generate_latest as openmetrics

from npast.assembly import build_recorder
from npast.native import gpu
from npast.pipeline import health
from npast.pipeline.options import Options
from npast.record import Generation
from tests.support.fake_nvml import fake_nvml
from tests.support.processes import eventually
from tests.support.records import make_generation, make_token
from tests.support.servers import total


@pytest.fixture
def registry():
    return CollectorRegistry()


@pytest.fixture
def recorder(registry):
    recorder = build_recorder(Options(), registry)
    yield recorder
    recorder.close()


@pytest.fixture
def metric(registry):
    return lambda name, **labels: total(generate_latest(registry).decode(), name, **labels)


def test_one_generation_gives_every_figure(recorder, metric):
    generation = make_generation(11, prompt_count=30)
    generation.prompt.cached = 10
    recorder.start(generation).finish()
    expected = {
        "npast_requests_total": 1,
        "npast_finishes_total": 1,
        "npast_prompt_tokens_total": 30,
        "npast_cached_tokens_total": 10,
        "npast_predicted_tokens_total": 11,
        "npast_queue_duration_seconds_sum": 0.005,
        "npast_prompt_duration_seconds_sum": 0.005,
        "npast_predict_duration_seconds_sum": 0.05,
        "npast_token_interval_seconds_count": 10,
        "npast_token_interval_seconds_sum": 0.05,
        "npast_token_probability_sum": 5.5,
        "npast_context_fill_ratio_sum": 41 / 4096,
        "gen_ai_server_time_to_first_token_seconds_sum": 0.01,
        "gen_ai_server_time_per_output_token_seconds_sum": 0.005,
        "gen_ai_server_request_duration_seconds_sum": 0.065,
    }
    assert {name: metric(name) for name in expected} == pytest.approx(expected)


def test_gauges_and_token_counters_move_while_a_generation_runs(recorder, metric):
    def counts():
        return metric("npast_requests_waiting"), metric("npast_requests_running")

    recording = recorder.start(Generation(capture="engine", model="m"))
    assert counts() == (1, 0)
    recording.admit()
    eventually(lambda: counts() == (0, 1))
    assert metric("npast_progress_age_seconds", phase="prompt") > 0
    recording.generation.tokens += [make_token(0), make_token(1)]
    eventually(lambda: metric("npast_predicted_tokens_total") == 2)
    recording.finish("cancelled")
    assert counts() == (0, 0)
    assert metric("npast_predicted_tokens_total") == 2
    assert metric("npast_requests_total", outcome="cancelled") == 1


def test_a_rejected_request_counts_but_has_no_latency(recorder, metric):
    recorder.start(make_generation(0)).finish("rejected")
    assert metric("npast_requests_total", outcome="rejected") == 1
    assert metric("gen_ai_server_request_duration_seconds_count") == 0
    assert metric("npast_prompt_tokens_total") == 0


def test_exemplars_carry_the_trace_id_of_sampled_requests_only(recorder, registry):
    unsampled = {"traceparent": f"00-{'a' * 32}-{'b' * 16}-00"}
    recorder.start(make_generation(), unsampled).finish()
    assert b"trace_id" not in openmetrics(registry)
    generation = make_generation()
    recorder.start(generation).finish()
    assert f'# {{trace_id="{generation.trace_id}"}}'.encode() in openmetrics(registry)


def test_series_exist_before_their_first_event(recorder, registry, metric):
    recorder.expect("m")
    assert (
        registry.get_sample_value("npast_requests_total", {"model": "m", "outcome": "error"}) == 0
    )
    health.drop("otlp", "spans", 3)
    assert metric("npast_telemetry_dropped_total", stage="otlp") == 3


def test_gpu_series_are_there_only_with_a_gpu(recorder, registry):
    assert (b"npast_gpu_" in generate_latest(registry)) == bool(gpu.names())


def test_gpu_readings_are_in_base_units_without_what_the_card_lacks(tmp_path):
    program = (
        "import prometheus_client as p, npast.sinks.metrics as m;"
        "m.MetricsSink(p.REGISTRY); print(p.generate_latest().decode())"
    )
    env = os.environ | fake_nvml(tmp_path, power=False)
    text = subprocess.check_output([sys.executable, "-c", program], env=env, text=True)
    assert total(text, "npast_gpu_utilization_ratio", gpu="0", name="Fake GPU") == 0.87
    assert total(text, "npast_gpu_memory_used_bytes") == 6e9
    assert total(text, "npast_gpu_memory_total_bytes") == 24e9
    assert total(text, "npast_gpu_temperature_celsius") == 61
    assert "npast_gpu_power_watts" not in text
