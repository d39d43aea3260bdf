import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from prometheus_client import CollectorRegistry, Histogram, generate_latest
from prometheus_client.openmetrics.exposition import generate_latest as openmetrics

from npast.assembly import build_recorder
from npast.native import gpu
from npast.pipeline import health
from npast.pipeline.options import Options
from npast.record import Drafts, Failure, Generation, Prompt, TimeSpent, Timings
from npast.sinks.metrics.series import Families
from npast.sinks.metrics.sink import MetricsSink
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


def test_parts_and_drafts_count_once_as_they_grow_and_never_fall(registry, metric):
    def counts():
        parts = [metric("npast_time_spent_seconds_total", part=p) for p in ("decode", "others")]
        drafts = [metric("npast_draft_tokens_total", result=r) for r in ("accepted", "rejected")]
        return parts + drafts

    sink, generation = MetricsSink(registry), make_generation(0, trace_id="a" * 32, sampled=True)
    sink.start(generation)
    for decode, others, drafts, expected in [
        (500, None, Drafts(proposed=8, accepted=2), [0.5, 0, 2, 6]),
        (250, 2000, Drafts(proposed=16, accepted=3), [0.5, 2, 3, 13]),
    ]:
        spent = TimeSpent(decode=decode, others=others)
        sink.progress(generation := replace(generation, time_spent=spent, drafts=drafts), [])
        assert counts() == expected
    sink.finish(replace(generation, time_spent=TimeSpent(decode=750, others=2000, server=250)))
    assert counts() == [0.75, 2, 3, 13]
    assert metric("npast_time_spent_seconds_total") == 3
    line = f'part="others"}} 2.0 # {{trace_id="{generation.trace_id}"}}'
    assert line.encode() in openmetrics(registry)


def test_parts_wait_for_the_name_of_their_model(registry, metric):
    sink, generation = MetricsSink(registry), make_generation(time_spent=TimeSpent(prompt=500))
    sink.start(replace(generation, model=None))
    sink.finish(generation)
    assert metric("npast_time_spent_seconds_total", model="test-model") == 0.5
    assert metric("npast_time_spent_seconds_total") == 0.5


def test_a_parts_example_is_the_request_that_lately_spent_most_on_it(registry, metric, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr("npast.sinks.metrics.examples.time", clock)
    sink, now = MetricsSink(registry), 0

    def examples_after(id, **parts):
        sink.start(make_generation(id=id * 16, time_spent=TimeSpent(**parts)))
        found = (metric("npast_time_spent_example", part=part) for part in parts)
        return [f"{int(number):08x}" for number in found]

    assert examples_after("a", decode=100, sampling=9000) == ["aaaaaaaa", "aaaaaaaa"]
    now += 60
    assert examples_after("b", decode=90, sampling=5) == ["bbbbbbbb", "aaaaaaaa"]
    now += 600
    assert examples_after("c", decode=90, sampling=5) == ["cccccccc", "cccccccc"]


@pytest.mark.parametrize("stream", [True, False])
def test_over_http_only_a_stream_can_be_seen_to_stall(recorder, metric, stream):
    generation = Generation(capture="http", model="m")
    generation.settings.stream = stream
    recorder.start(generation).admit()
    eventually(lambda: metric("npast_requests_running") == 1)
    assert (metric("npast_progress_age_seconds", phase="prompt") > 0) == stream


def test_a_rejected_request_counts_but_has_no_latency(recorder, metric):
    recorder.start(make_generation(0)).finish("rejected")
    assert metric("npast_requests_total", outcome="rejected") == 1
    assert metric("gen_ai_server_request_duration_seconds_count") == 0
    assert metric("npast_prompt_tokens_total") == 0


def test_estimated_times_are_no_token_gaps(recorder, metric):
    generation = make_generation(6)
    generation.tokens[2].time_estimated = True
    recorder.start(generation).finish()
    assert metric("npast_token_interval_seconds_count") == 3
    assert metric("npast_token_interval_seconds_sum") == pytest.approx(0.015)


@given(st.lists(st.lists(st.floats(0, 1) | st.sampled_from([0.01, 0.5, 0.99]), max_size=9)))
def test_batches_give_the_samples_that_the_librarys_histogram_would(batches):
    families = Families()
    series = families.of("m")
    bounds = (0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99, 1)
    plain = Histogram("npast_token_probability", "", ["model"], buckets=bounds, registry=None)
    plain.labels("m")
    for values in batches:
        series["token_probability"].observe_all(values)
        for value in values:
            plain.labels("m").observe(value)
    [expected] = plain.collect()
    [ours] = [metric for metric in families.collect() if metric.name == expected.name]
    assert [(s.name, s.labels, pytest.approx(s.value)) for s in ours.samples] == [
        sample[:3] for sample in expected.samples if not sample.name.endswith("_created")
    ]


@pytest.mark.parametrize(
    ("outcome", "failure", "label"),
    [
        ("ok", None, {}),
        ("cancelled", None, {"error_type": "cancelled"}),
        ("interrupted", None, {"error_type": "interrupted"}),
        ("error", Failure(type="upstream_error"), {"error_type": "upstream_error"}),
        ("error", Failure(type="words from a request"), {"error_type": "server_error"}),
    ],
)
def test_a_duration_says_how_it_failed(recorder, registry, metric, outcome, failure, label):
    recorder.start(make_generation()).finish(outcome, failure)
    name = "gen_ai_server_request_duration_seconds_count"
    labels = {
        "gen_ai_request_model": "test-model",
        "gen_ai_operation_name": "text_completion",
        "gen_ai_provider_name": "llama.cpp",
    }
    assert registry.get_sample_value(name, labels | label) == metric(name) == 1


@pytest.mark.parametrize(
    ("outcome", "processed", "expected"),
    [
        ("cancelled", 18_432, (18_432, 1000, 0.005)),
        ("error", 18_432, (18_432, 1000, 0.005)),
        ("cancelled", None, (0, 0, 0)),
    ],
)
def test_a_prompt_counts_as_far_as_the_engine_got(recorder, metric, outcome, processed, expected):
    prompt = Prompt(count=50_000, cached=1000, processed=processed)
    recorder.start(make_generation(0, prompt=prompt, timings=Timings())).finish(outcome)
    names = "prompt_tokens_total", "cached_tokens_total", "prompt_duration_seconds_sum"
    assert [metric(f"npast_{name}") for name in names] == pytest.approx(expected)


def test_an_age_starts_again_with_any_progress_whatever_the_records_clock_says(
    registry, metric, monkeypatch
):
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr("npast.sinks.metrics.sink.time", clock)
    sink, generation, now = MetricsSink(registry), make_generation(0), 100

    def ages():
        return [metric("npast_progress_age_seconds", phase=p) for p in ("prompt", "predict")]

    sink.start(generation)
    now += 700
    assert ages() == [700, 0]
    for age in (30, 60):  # The second report is no further than the first.
        sink.progress(replace(generation, prompt=Prompt(count=50_000, processed=2048)), [])
        now += 30
        assert ages() == [age, 0]
    sink.progress(generation, [make_token(0)])
    now += 2
    assert ages() == [0, 2]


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
    lost = {"stage": "pipeline", "kind": "generations"}
    assert registry.get_sample_value("npast_telemetry_dropped_total", lost) == 0
    health.drop("otlp", "spans", 3)
    assert metric("npast_telemetry_dropped_total", stage="otlp") == 3


def test_gpu_series_are_there_only_with_a_gpu(recorder, registry):
    assert (b"npast_gpu_" in generate_latest(registry)) == bool(gpu.names())


def scraped_with(gpu_environment, server_pid=None):
    program = (
        "import prometheus_client as p, npast.sinks.metrics.sink as m;"
        f"m.MetricsSink(p.REGISTRY, {server_pid}); print(p.generate_latest().decode())"
    )
    env = os.environ | gpu_environment
    return subprocess.check_output([sys.executable, "-c", program], env=env, text=True)


def test_gpu_readings_are_in_base_units(tmp_path):
    text = scraped_with(fake_nvml(tmp_path))
    assert total(text, "npast_gpu_utilization_ratio", gpu="0", name="Fake GPU") == 0.87
    assert total(text, "npast_gpu_memory_used_bytes") == 6e9
    assert total(text, "npast_gpu_memory_total_bytes") == 24e9
    assert total(text, "npast_gpu_temperature_celsius") == 61
    assert total(text, "npast_gpu_power_watts") == 250.5


def test_a_card_without_a_name_or_memory_beside_a_denied_one_is_still_a_gpu(tmp_path):
    text = scraped_with(fake_nvml(tmp_path, awkward=True))
    assert total(text, "npast_gpu_utilization_ratio", gpu="1", name="NVIDIA GPU") == 0.87
    assert "npast_gpu_memory" not in text


@pytest.mark.parametrize(
    ("awkward", "reasons"), [(False, {"power_cap"}), (True, {"thermal", "hardware"})]
)
def test_a_throttled_gpu_says_why_with_a_new_driver_or_an_old(tmp_path, awkward, reasons):
    text = scraped_with(fake_nvml(tmp_path, awkward))
    assert total(text, "npast_gpu_throttled") == len(reasons)
    assert all(total(text, "npast_gpu_throttled", reason=reason) for reason in reasons)


def test_other_programs_memory_is_known_only_where_the_engine_is_seen_on_the_gpu(tmp_path):
    env = fake_nvml(tmp_path) | {"FAKE_NVML_ENGINE": str(os.getpid())}
    for server in (os.getpid(), os.getppid()):
        assert total(scraped_with(env, server), "npast_gpu_memory_others_bytes") == 2e9
    assert "npast_gpu_memory_others_bytes" not in scraped_with(env)
