"""Prometheus metrics. They count every request, whatever the trace sampler decides."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from npast.analysis.findings import CODES
from npast.native import gpu
from npast.pipeline import health
from npast.pipeline.forking import reset_after_fork
from npast.pipeline.sink import Sink
from npast.record import FinishReason, Generation, Operation, Outcome, Token

# From a token on a fast GPU to a long answer on a slow CPU.
_PER_TOKEN = (0.001, 0.0025, 0.005, 0.0075, 0.01, 0.015, 0.025, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5)
_PER_TOKEN_SECONDS = (*_PER_TOKEN, 1, 2.5, 10)
_SECONDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 640)
_FILLS = (0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 1)
_PROBABILITIES = (0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99, 1)

_COUNTERS = {
    "prompt_tokens": "Tokens in prompts, the cached ones included.",
    "cached_tokens": "Prompt tokens that came from the KV cache.",
    "predicted_tokens": "Tokens sampled.",
    "missing_tokens": "Sampled tokens that the source did not reveal.",
    "context_shifts": "Times that the engine discarded context.",
}
_SPLIT_COUNTERS = {
    "requests": ("Requests that ended.", "outcome", set(get_args(Outcome)) - {"running"}),
    "finishes": ("Why answers ended.", "reason", get_args(FinishReason)),
    "findings": ("Generations with a finding.", "code", CODES),
}
_HISTOGRAMS = {
    "queue_duration_seconds": ("Wait before the engine began.", _SECONDS),
    "prompt_duration_seconds": ("From there to the first token.", _SECONDS),
    "predict_duration_seconds": ("From the first token to the last.", _SECONDS),
    "token_interval_seconds": ("Gap between two tokens of one answer.", _PER_TOKEN_SECONDS),
    "context_fill_ratio": ("The most of its context that a request used.", _FILLS),
    "token_probability": ("The model's probability of each chosen token.", _PROBABILITIES),
}
_GEN_AI = {
    "request_duration_seconds": ("From arrival to the end of a request.", _SECONDS),
    "time_to_first_token_seconds": ("From arrival to the first token.", _SECONDS),
    "time_per_output_token_seconds": ("Mean gap between a request's tokens.", _PER_TOKEN_SECONDS),
}
_GEN_AI_LABELS = ("gen_ai_request_model", "gen_ai_operation_name", "gen_ai_provider_name")
_GPU = {
    "utilization_ratio": ("utilization", "Share of time that the GPU was busy."),
    "memory_used_bytes": ("memory_used", "GPU memory in use."),
    "memory_total_bytes": ("memory_total", "GPU memory installed."),
    "power_watts": ("watts", "Power that the GPU draws."),
    "temperature_celsius": ("celsius", "Temperature of the GPU."),
}

_Series = dict[str | tuple[str, str], Any]


@dataclass
class _Live:
    generation: Generation
    last: Token | None = None
    fullest: int = 0
    prompt_counted: bool = False


class MetricsSink(Sink):
    """One collector in `registry`, from now until `close`."""

    name = "metrics"

    def __init__(self, registry: CollectorRegistry) -> None:
        self._registry = registry
        self._drain: Callable[[float | None], bool] = lambda _: True
        self._families: dict[str, Counter | Histogram] = {}
        for name, text in _COUNTERS.items():
            self._families[name] = Counter(f"npast_{name}", text, ["model"], registry=None)
        for name, (text, label, _) in _SPLIT_COUNTERS.items():
            self._families[name] = Counter(f"npast_{name}", text, ["model", label], registry=None)
        for prefix, labels, table in (
            ("npast", ("model",), _HISTOGRAMS),
            ("gen_ai_server", _GEN_AI_LABELS, _GEN_AI),
        ):
            for name, (text, buckets) in table.items():
                self._families[name] = Histogram(
                    f"{prefix}_{name}", text, labels, buckets=buckets, registry=None
                )
        self._models: dict[str, _Series] = {}
        self.after_fork()
        reset_after_fork(self)
        registry.register(self)

    def after_fork(self) -> None:
        self._live: dict[str, _Live] = {}

    def attach(self, drain: Callable[[float | None], bool]) -> None:
        self._drain = drain

    def expect(self, model: str) -> None:
        self._series(model)

    def start(self, generation: Generation) -> None:
        self._live[generation.id] = _Live(generation)
        if generation.model:
            self._series(generation.model)

    def progress(self, generation: Generation, tokens: Sequence[Token]) -> None:
        live = self._live[generation.id]
        live.generation = generation
        if not tokens:
            return
        series = self._series(_model(generation))
        if live.last is None:
            if (waited := _seconds(generation.start_ns, tokens[0].time_ns)) is not None:
                _observe(series, generation, "time_to_first_token_seconds", waited)
            if generation.prompt.cached is not None:
                self._count_prompt(live, series)
        series["predicted_tokens"].inc(len(tokens))
        interval, probability = series["token_interval_seconds"], series["token_probability"]
        for token in tokens:
            if token.prob is not None and generation.prob_kind == "raw":
                probability.observe(token.prob)
            if live.last and live.last.time_ns and token.time_ns:
                interval.observe(max(token.time_ns - live.last.time_ns, 0) / 1e9)
            live.fullest = max(live.fullest, (token.n_past or -1) + 1)
            live.last = token

    def finish(self, generation: Generation) -> None:
        live = self._live.pop(generation.id)
        series = self._series(_model(generation))
        exemplar = _exemplar(generation)
        series["requests", generation.outcome].inc(exemplar=exemplar)
        if generation.finish_reason:
            series["finishes", generation.finish_reason].inc()
        for finding in generation.findings:
            if counter := series.get(("findings", finding.code)):
                counter.inc(exemplar=exemplar)
        if generation.outcome == "rejected":
            return
        self._count_prompt(live, series)
        series["missing_tokens"].inc(generation.missing)
        series["context_shifts"].inc(len(generation.shifts))
        for name, value in _measures(generation, live.fullest).items():
            _observe(series, generation, name, value)

    def close(self, timeout: float | None) -> None:
        self._registry.unregister(self)

    def collect(self) -> Iterator[Metric]:
        self._drain(1)  # So that a call that has returned is counted.
        for family in self._families.values():
            for metric in family.collect():
                # Creation times would double the counters' series, for no use here.
                metric.samples = [s for s in metric.samples if not s.name.endswith("_created")]
                yield metric
        yield from self._activity()
        yield _losses()
        yield from _gpu_readings()

    def _series(self, model: str) -> _Series:
        """All of a model's series start at zero, or `rate` would miss their first event."""
        if series := self._models.get(model):
            return series
        series = {name: self._families[name].labels(model) for name in (*_COUNTERS, *_HISTOGRAMS)}
        for name, (_, _, values) in _SPLIT_COUNTERS.items():
            for value in values:
                series[name, value] = self._families[name].labels(model, value)
        for name in _GEN_AI:
            for operation in get_args(Operation):
                series[name, operation] = self._families[name].labels(model, operation, "llama.cpp")
        self._models[model] = series
        return series

    def _count_prompt(self, live: _Live, series: _Series) -> None:
        """Its tokens and its time go in together, since alerts divide one by the other."""
        generation = live.generation
        if live.prompt_counted:
            return
        live.prompt_counted = True
        series["prompt_tokens"].inc(generation.prompt.count or 0)
        series["cached_tokens"].inc(generation.prompt.cached or 0)
        first_ns = generation.tokens[0].time_ns if generation.tokens else None
        reported = generation.timings.prompt_ms
        took = _seconds(generation.admitted_ns, first_ns) if reported is None else reported / 1000
        _observe(series, generation, "prompt_duration_seconds", took)

    def _activity(self) -> Iterator[Metric]:
        running = GaugeMetricFamily("npast_requests_running", "In the engine.", labels=["model"])
        waiting = GaugeMetricFamily("npast_requests_waiting", "In the queue.", labels=["model"])
        age = GaugeMetricFamily(
            "npast_progress_age_seconds",
            "The longest that a running request has gone without a token.",
            labels=["model", "phase"],
        )
        lives, now = list(self._live.values()), time.time_ns()
        for model in {*self._models, *(_model(live.generation) for live in lives)}:
            own = [live for live in lives if _model(live.generation) == model]
            ages: dict[str, list[int]] = {"prompt": [], "predict": []}
            for live in own:
                if live.last:
                    ages["predict"].append(now - (live.last.time_ns or now))
                elif admitted_ns := live.generation.admitted_ns:
                    ages["prompt"].append(now - admitted_ns)
            admitted = sum(map(len, ages.values()))
            running.add_metric([model], admitted)
            waiting.add_metric([model], len(own) - admitted)
            for phase, values in ages.items():
                age.add_metric([model, phase], max([0, *values]) / 1e9)
        yield from (running, waiting, age)


def _model(generation: Generation) -> str:
    return generation.model or "unknown"


def _exemplar(generation: Generation) -> dict[str, str] | None:
    """It must lead to a trace that exists."""
    return {"trace_id": generation.trace_id} if generation.sampled and generation.trace_id else None


def _observe(series: _Series, generation: Generation, name: str, value: float | None) -> None:
    if value is not None:
        key = (name, generation.operation or "text_completion") if name in _GEN_AI else name
        series[key].observe(value, _exemplar(generation))


def _seconds(start_ns: int | None, end_ns: int | None) -> float | None:
    return max(end_ns - start_ns, 0) / 1e9 if start_ns and end_ns else None


def _measures(generation: Generation, fullest: int) -> dict[str, float | None]:
    queue_ms, predict_ms = generation.timings.queue_ms, generation.timings.predict_ms
    speed, n_ctx = generation.tokens_per_second, generation.runtime.n_ctx
    return {
        "queue_duration_seconds": queue_ms and queue_ms / 1000,
        "predict_duration_seconds": predict_ms and predict_ms / 1000,
        "context_fill_ratio": min(fullest / n_ctx, 1) if fullest and n_ctx else None,
        "request_duration_seconds": _seconds(generation.start_ns, generation.end_ns),
        "time_per_output_token_seconds": speed and 1 / speed,
    }


def _losses() -> Metric:
    family = CounterMetricFamily(
        "npast_telemetry_dropped", "Telemetry that was lost.", labels=["stage", "kind"]
    )
    for labels, count in (dict.fromkeys(health.EXPECTED_LOSSES, 0) | health.dropped()).items():
        family.add_metric(labels, count)
    return family


def _gpu_readings() -> Iterator[Metric]:
    readings = gpu.read()
    for name, (field, text) in _GPU.items():
        family = GaugeMetricFamily(f"npast_gpu_{name}", text, labels=["gpu", "name"])
        for reading in readings:
            if (value := getattr(reading, field)) is not None:
                family.add_metric([str(reading.index), reading.name], value)
        if family.samples:
            yield family
