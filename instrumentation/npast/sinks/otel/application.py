"""Spans under the application's own tracer provider, whose limits were not made for tokens."""

import threading
from collections.abc import Iterable

from opentelemetry.sdk import trace as sdk
from opentelemetry.sdk.util import BoundedList
from opentelemetry.trace import Span, TracerProvider

from npast.pipeline import health
from npast.pipeline.forking import reset_after_fork
from npast.pipeline.worker import Worker
from npast.record import Generation
from npast.sinks.otel import attributes
from npast.sinks.otel.budget import Budget, Fit
from npast.sinks.otel.events import Event
from npast.sinks.otel.own import SCOPE, count_shed

_SPAN_BYTES = 4096  # A span without its events.
_WAITING_BYTES = 32_000_000

_Ending = tuple[Span, int, int]  # A span, its end time and its size.


class ApplicationExport:
    """Batch processors count spans, not bytes, and an oversized batch is lost whole. So this
    flushes the provider before npast's spans add up to more than the budget. A span that has to
    wait for such a flush is ended in the background; all others end before the call returns."""

    def __init__(self, provider: TracerProvider, budget: Budget) -> None:
        self.provider = provider
        self.tracer = provider.get_tracer(SCOPE.name, SCOPE.version)
        self._budget = budget
        self._worker: Worker[_Ending | None] = Worker("spans", self._drain, _WAITING_BYTES)
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._lock = threading.RLock()
        self._unflushed = 0
        self._waiting = 0

    def finish(self, generation: Generation, span: Span) -> None:
        start_ns, end_ns = attributes.span_times(generation)
        if not span.is_recording():
            span.end(end_ns)
            return
        fit = Fit(generation, start_ns, self._budget)
        count_shed(fit)
        span.update_name(attributes.span_name(generation))
        span.set_attributes({**attributes.span_attributes(generation), **fit.shed_attributes()})
        span.set_status(attributes.span_status(generation))
        _add_events(span, fit.events(), fit.dropped_events)

        size = fit.size + _SPAN_BYTES
        with self._lock:
            fits = not self._waiting and self._unflushed + size <= self._budget.max_bytes
            if fits:
                self._unflushed += size
            elif self._worker.put((span, end_ns, size), size):
                self._waiting += 1
            else:
                health.drop("otlp", "spans")
                health.warn_once("provider", "the tracer provider is not keeping up; spans dropped")
        if fits:
            span.end(end_ns)
            # Flush early, so that the next span rarely has to wait.
            if self._unflushed > self._budget.max_bytes // 4 and not self._worker.pending:
                self._worker.put(None, 0)

    def close(self, timeout: float | None) -> None:
        self._worker.close(timeout)

    def _drain(self, endings: list[_Ending | None]) -> None:
        for ending in endings:
            if ending is None or self._unflushed + ending[2] > self._budget.max_bytes:
                self._flush()
            if ending is not None:
                span, end_ns, size = ending
                with health.guard("spans"):
                    span.end(end_ns)
                with self._lock:
                    self._unflushed += size
                    self._waiting -= 1

    def _flush(self) -> None:
        covered = self._unflushed
        if flush := getattr(self.provider, "force_flush", None):
            with health.guard("spans"):
                flush()
        with self._lock:
            self._unflushed -= covered


def _add_events(span: Span, events: Iterable[Event], dropped: int) -> None:
    if not isinstance(span, sdk.Span):
        for event in events:
            span.add_event(event.name, event.attributes, event.time_ns)
        return
    # The SDK keeps a span's last 128 events, and has no public way to lift that for one span.
    unlimited: BoundedList[sdk.Event] = BoundedList(None)
    unlimited.extend(span.events)
    unlimited.extend([sdk.Event(event.name, event.attributes, event.time_ns) for event in events])
    unlimited.dropped = dropped
    span._events = unlimited
