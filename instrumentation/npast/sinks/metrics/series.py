"""The counters and histograms that each model has."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate, product
from typing import Any, get_args

from prometheus_client import Counter, Histogram, Metric
from prometheus_client.core import HistogramMetricFamily

from npast.analysis.findings import CODES
from npast.analysis.findings.recent.cache import MISS_REASONS
from npast.record import TIME_PARTS, VECTOR_OPERATIONS, FinishReason, Generation, Operation, Outcome

# From a token on a fast GPU to a long answer on a slow CPU.
_PER_TOKEN = (0.001, 0.0025, 0.005, 0.0075, 0.01, 0.015, 0.025, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5)
_PER_TOKEN_SECONDS = (*_PER_TOKEN, 1, 2.5, 10)
_SECONDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 640)
_FILLS = (0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 1)
_PROBABILITIES = (0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99, 1)

_COUNTERS = {
    "prompt_tokens": "Prompt tokens that the engine got through, the cached ones included.",
    "cached_tokens": "Prompt tokens that came from the KV cache.",
    "predicted_tokens": "Tokens sampled.",
    "missing_tokens": "Sampled tokens that the source did not reveal.",
    "context_shifts": "Times that the engine discarded context.",
}
_SPLIT_COUNTERS = {
    "requests": ("Requests that ended.", "outcome", set(get_args(Outcome)) - {"running"}),
    "finishes": ("Why answers ended.", "reason", get_args(FinishReason)),
    "input_tokens": ("Tokens read for embeddings or reranking.", "operation", VECTOR_OPERATIONS),
    "findings": ("Generations with a finding.", "code", CODES),
    "reprocessed_tokens": ("Prompt tokens that a cache miss cost.", "reason", MISS_REASONS),
    "reprocessed_seconds": ("Their share of the prompt's time.", "reason", MISS_REASONS),
    "time_spent_seconds": ("What requests were waiting for.", "part", TIME_PARTS),
    "draft_tokens": ("Tokens that were guessed ahead.", "result", ("accepted", "rejected")),
}
_HISTOGRAMS = {
    "load_duration_seconds": ("Wait for the model to be loaded.", _SECONDS),
    "queue_duration_seconds": ("Wait before the engine began.", _SECONDS),
    "prompt_duration_seconds": ("From there to the first token.", _SECONDS),
    "predict_duration_seconds": ("From the first token to the last.", _SECONDS),
    "context_fill_ratio": ("The most of its context that a request used.", _FILLS),
}
_TOKEN_HISTOGRAMS = {
    "token_interval_seconds": ("Measured gap between two tokens of an answer.", _PER_TOKEN_SECONDS),
    "token_probability": ("The model's probability of each chosen token.", _PROBABILITIES),
}
_GEN_AI = {
    "request_duration_seconds": ("From arrival to the end of a request.", _SECONDS),
    "time_to_first_token_seconds": ("From arrival to the first token.", _SECONDS),
    "time_per_output_token_seconds": ("Mean gap between a request's tokens.", _PER_TOKEN_SECONDS),
}
_GEN_AI_LABELS = ("gen_ai_request_model", "gen_ai_operation_name", "gen_ai_provider_name")
_ERROR_TYPES = ("", "cancelled", "interrupted", "server_error", "upstream_error")

# By a metric's name, and the values of its labels other than the model where it has any.
Series = dict[str | tuple[str, ...], Any]


class TokenHistogram:
    """Takes a batch at a time. The library's takes two locks and a linear search for each value."""

    def __init__(self, bounds: Sequence[float]) -> None:
        self._bounds = [float(bound) for bound in bounds]
        self._state = [0] * (len(bounds) + 1), 0.0

    def observe_all(self, values: list[float]) -> None:
        counts, total = self._state
        counts, bounds = counts.copy(), self._bounds
        for value in values:
            counts[bisect_left(bounds, value)] += 1
        self._state = counts, total + sum(values)  # In one step, for a scrape on another thread.

    def add_to(self, family: HistogramMetricFamily, model: str) -> None:
        counts, total = self._state
        names = [*map(str, self._bounds), "+Inf"]
        family.add_metric([model], list(zip(names, accumulate(counts), strict=True)), total)


class Families:
    def __init__(self) -> None:
        self.models: dict[str, Series] = {}
        self._families: dict[str, Counter | Histogram] = {}
        for name, text in _COUNTERS.items():
            self._families[name] = Counter(f"npast_{name}", text, ["model"], registry=None)
        for name, (text, label, _) in _SPLIT_COUNTERS.items():
            self._families[name] = Counter(f"npast_{name}", text, ["model", label], registry=None)
        for name, (text, buckets) in _HISTOGRAMS.items():
            self._families[name] = Histogram(
                f"npast_{name}", text, ["model"], buckets=buckets, registry=None
            )
        for name, (text, buckets) in _GEN_AI.items():
            labels = (*_GEN_AI_LABELS, "error_type")
            self._families[name] = Histogram(
                f"gen_ai_server_{name}", text, labels, buckets=buckets, registry=None
            )

    def of(self, model: str) -> Series:
        """All of a model's series start at zero, or `rate` would miss their first event."""
        if series := self.models.get(model):
            return series
        series = {name: self._families[name].labels(model) for name in (*_COUNTERS, *_HISTOGRAMS)}
        for name, (_, bounds) in _TOKEN_HISTOGRAMS.items():
            series[name] = TokenHistogram(bounds)
        for name, (_, _, values) in _SPLIT_COUNTERS.items():
            for value in values:
                series[name, value] = self._families[name].labels(model, value)
        for name, operation in product(_GEN_AI, get_args(Operation)):
            if operation in VECTOR_OPERATIONS and name != "request_duration_seconds":
                continue
            for error in _ERROR_TYPES if name == "request_duration_seconds" else [""]:
                labels = model, operation, "llama.cpp", error
                series[name, operation, error] = self._families[name].labels(*labels)
        # Two threads can meet a new model at once, and both must get the series that are scraped.
        return self.models.setdefault(model, series)

    def collect(self) -> Iterator[Metric]:
        for family in self._families.values():
            for metric in family.collect():
                # Creation times would double the counters' series, for no use here.
                metric.samples = [s for s in metric.samples if not s.name.endswith("_created")]
                for sample in metric.samples:
                    if sample.labels.get("error_type") == "":
                        del sample.labels["error_type"]
                yield metric
        for name, (text, _) in _TOKEN_HISTOGRAMS.items():
            histograms = HistogramMetricFamily(f"npast_{name}", text, labels=["model"])
            for model, series in list(self.models.items()):
                series[name].add_to(histograms, model)
            yield histograms


def histogram_key(name: str, generation: Generation) -> str | tuple[str, ...]:
    if name not in _GEN_AI:
        return name
    error = _error_type(generation) if name == "request_duration_seconds" else ""
    return name, generation.operation or "text_completion", error


def _error_type(generation: Generation) -> str:
    """Not the failure's own type, which is whatever the server or an exception called it."""
    if generation.outcome == "error":
        unreached = generation.error and generation.error.type == "upstream_error"
        return "upstream_error" if unreached else "server_error"
    return generation.outcome if generation.outcome in _ERROR_TYPES else ""
