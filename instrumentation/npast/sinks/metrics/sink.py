"""Count generations as they run and end."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from prometheus_client import CollectorRegistry, Metric
from prometheus_client.core import GaugeMetricFamily

from npast.analysis.findings.recent.cache import MISS_REASONS
from npast.pipeline.sink import Sink
from npast.record import VECTOR_OPERATIONS, Generation, LoadedModel, PastFailure, Run, Token
from npast.sinks.metrics.examples import Examples
from npast.sinks.metrics.failures import Failures
from npast.sinks.metrics.process import gpu_readings, losses
from npast.sinks.metrics.series import Families, Series, histogram_key


@dataclass(slots=True)
class _Live:
    generation: Generation
    # When it last got further, on this process's steady clock. `None` while it waits.
    moved: float | None = None
    answering: bool = False
    last_ns: int | None = None  # Of the last token, if its time was measured.
    prompt_counted: bool = False
    counted: dict[tuple[str, str], float] = field(default_factory=dict)  # So far, by series.


class MetricsSink(Sink):
    """One collector in `registry`, from now until `close`."""

    name = "metrics"
    takes = (LoadedModel, Run, PastFailure)

    def __init__(self, registry: CollectorRegistry, server_pid: int | None = None) -> None:
        """The engine is the process `server_pid` or one below it. The default is this process."""
        self._server_pid = server_pid or os.getpid()
        self._registry = registry
        self._drain: Callable[[float | None], bool] = lambda _: True
        self._families = Families()
        self._examples, self._failures = Examples(), Failures()
        self._live: dict[str, _Live] = {}
        registry.register(self)

    def attach(self, drain: Callable[[float | None], bool]) -> None:
        self._drain = drain

    def take(self, record: LoadedModel | Run | PastFailure) -> None:
        if isinstance(record, LoadedModel):
            self._families.of(record.name)
        else:
            self._failures.add(record)

    def start(self, generation: Generation) -> None:
        if generation.derived:  # An experiment is not serving.
            return
        self._live[generation.id] = _Live(generation)
        self.progress(generation, ())
        if generation.model:
            self._families.of(generation.model)

    def progress(self, generation: Generation, tokens: Sequence[Token]) -> None:
        if generation.derived:
            return
        live = self._live[generation.id]
        if (
            tokens
            or generation.prompt.processed != live.generation.prompt.processed
            or (live.moved is None and generation.admitted_ns)
        ):
            live.moved = time.monotonic()
        live.generation = generation
        if generation.model:  # A server's first request can begin before its model is known.
            self._count_account(live)
        if not tokens:
            return
        series = self._families.of(_model(generation))
        if not live.answering:
            live.answering = True
            waited = _seconds(generation.start_ns, tokens[0].time_ns)
            _observe(series, generation, "time_to_first_token_seconds", waited)
            if generation.prompt.cached is not None:
                _count_prompt(live, series)
        series["predicted_tokens"].inc(len(tokens))
        series["token_interval_seconds"].observe_all(_gaps(live, tokens))
        if generation.prob_kind == "raw":
            probabilities = [token.prob for token in tokens if token.prob is not None]
            series["token_probability"].observe_all(probabilities)

    def _count_account(self, live: _Live) -> None:
        generation, model = live.generation, _model(live.generation)
        if generation.operation in VECTOR_OPERATIONS:
            return
        if generation.time_spent:
            for part, ms in generation.time_spent.parts().items():
                if self._count_up_to(live, ("time_spent_seconds", part), ms / 1000):
                    self._examples.offer(model, part, generation.id, ms / 1000)
        if drafts := generation.drafts:
            self._count_up_to(live, ("draft_tokens", "accepted"), drafts.accepted)
            self._count_up_to(live, ("draft_tokens", "rejected"), drafts.proposed - drafts.accepted)

    def _count_up_to(self, live: _Live, key: tuple[str, str], total: float) -> bool:
        """Count what a running total has gained. It may dip for a while, and a counter must not."""
        gain = total - live.counted.get(key, 0)
        if gain > 0:
            live.counted[key] = total
            self._families.of(_model(live.generation))[key].inc(gain, _exemplar(live.generation))
        return gain > 0

    def finish(self, generation: Generation) -> None:
        if generation.derived:
            return
        live = self._live.pop(generation.id)
        live.generation = generation
        series = self._families.of(_model(generation))
        if generation.operation in VECTOR_OPERATIONS:
            _count_vectors(series, generation)
            return
        self._count_account(live)
        exemplar = _exemplar(generation)
        series["requests", generation.outcome].inc(exemplar=exemplar)
        if generation.finish_reason:
            series["finishes", generation.finish_reason].inc()
        for finding in generation.findings:
            if counter := series.get(("findings", finding.code)):
                counter.inc(exemplar=exemplar)
            if finding.code == "cache_miss" and (reason := finding.reason or "") in MISS_REASONS:
                tokens, ms = (finding.evidence.get(name, 0) for name in ("unchanged", "wasted_ms"))
                series["reprocessed_tokens", reason].inc(tokens, exemplar)
                series["reprocessed_seconds", reason].inc(ms / 1000, exemplar)
        if generation.outcome == "rejected":
            return
        _count_prompt(live, series)
        series["missing_tokens"].inc(generation.missing)
        series["context_shifts"].inc(len(generation.shifts))
        for name, value in _measures(generation).items():
            _observe(series, generation, name, value)

    def close(self, timeout: float | None) -> None:
        self._registry.unregister(self)

    def collect(self) -> Iterator[Metric]:
        self._drain(1)  # So that a call that has returned is counted.
        yield from self._families.collect()
        yield from self._activity()
        yield self._examples.collect()
        yield from self._failures.collect()
        yield losses()
        yield from gpu_readings(self._server_pid)

    def _activity(self) -> Iterator[Metric]:
        running = GaugeMetricFamily("npast_requests_running", "In the engine.", labels=["model"])
        waiting = GaugeMetricFamily("npast_requests_waiting", "In the queue.", labels=["model"])
        age = GaugeMetricFamily(
            "npast_progress_age_seconds",
            "The longest that a running request has gone without getting further.",
            labels=["model", "phase"],
        )
        lives, now = list(self._live.values()), time.monotonic()
        for model in {*self._families.models, *(_model(live.generation) for live in lives)}:
            own = [live for live in lives if _model(live.generation) == model]
            ages: dict[str, list[float]] = {"prompt": [], "predict": []}
            for live in own:
                if live.moved is not None and _shows_progress(live.generation):
                    ages["predict" if live.answering else "prompt"].append(now - live.moved)
            admitted = sum(live.moved is not None for live in own)
            running.add_metric([model], admitted)
            waiting.add_metric([model], len(own) - admitted)
            for phase, values in ages.items():
                age.add_metric([model, phase], max([0, *values]))
        yield from (running, waiting, age)


def _shows_progress(generation: Generation) -> bool:
    """Over HTTP, the tokens of an answer that is not streamed all arrive at its end."""
    return generation.capture != "http" or bool(generation.settings.stream)


def _gaps(live: _Live, tokens: Sequence[Token]) -> list[float]:
    """Only between two measured times. Estimated ones are spread evenly, and would hide a stall."""
    gaps, last_ns = [], live.last_ns
    for token in tokens:
        time_ns = None if token.time_estimated else token.time_ns
        if last_ns and time_ns:
            gaps.append((time_ns - last_ns) / 1e9 if time_ns > last_ns else 0.0)
        last_ns = time_ns
    live.last_ns = last_ns
    return gaps


def _count_prompt(live: _Live, series: Series) -> None:
    """Its tokens and its time go in together, since alerts divide one by the other."""
    if live.prompt_counted:
        return
    live.prompt_counted = True
    generation, prompt = live.generation, live.generation.prompt
    if generation.tokens:
        count, done_ns = prompt.count or 0, generation.tokens[0].time_ns
    elif generation.outcome == "ok":
        count, done_ns = prompt.count or 0, None
    elif prompt.processed:
        count, done_ns = prompt.processed, generation.end_ns
    else:
        return
    series["prompt_tokens"].inc(count)
    series["cached_tokens"].inc(min(prompt.cached or 0, count))
    reported = generation.timings.prompt_ms
    took = _seconds(generation.admitted_ns, done_ns) if reported is None else reported / 1000
    _observe(series, generation, "prompt_duration_seconds", took)


def _count_vectors(series: Series, generation: Generation) -> None:
    """Apart from the generations' series, whose ratios alerts watch."""
    if generation.outcome != "rejected":
        series["input_tokens", generation.operation or ""].inc(generation.prompt.count or 0)
        measures = _measures(generation)
        for name in ("load_duration_seconds", "request_duration_seconds"):
            _observe(series, generation, name, measures[name])


def _measures(generation: Generation) -> dict[str, float | None]:
    queue_ms, predict_ms = generation.timings.queue_ms, generation.timings.predict_ms
    speed, n_ctx = generation.tokens_per_second, generation.runtime.n_ctx
    fullest = max([token.n_past or 0 for token in generation.tokens], default=0)
    load_ms = generation.timings.load_ms
    return {
        "load_duration_seconds": load_ms and load_ms / 1000,
        "queue_duration_seconds": queue_ms and queue_ms / 1000,
        "predict_duration_seconds": predict_ms and predict_ms / 1000,
        "context_fill_ratio": min((fullest + 1) / n_ctx, 1) if fullest and n_ctx else None,
        "request_duration_seconds": _seconds(generation.start_ns, generation.end_ns),
        "time_per_output_token_seconds": speed and 1 / speed,
    }


def _model(generation: Generation) -> str:
    return generation.model or "unknown"


def _exemplar(generation: Generation) -> dict[str, str] | None:
    """It must lead to a trace that exists."""
    return {"trace_id": generation.trace_id} if generation.sampled and generation.trace_id else None


def _observe(series: Series, generation: Generation, name: str, value: float | None) -> None:
    if value is not None:
        series[histogram_key(name, generation)].observe(value, _exemplar(generation))


def _seconds(start_ns: int | None, end_ns: int | None) -> float | None:
    return max(end_ns - start_ns, 0) / 1e9 if start_ns and end_ns else None
