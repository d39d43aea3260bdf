"""Spans under the application's own tracer provider, whose limits were not made for tokens."""

import contextlib
import dataclasses
import threading
import time
from collections.abc import Callable

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, TracerProvider

from npast.pipeline import health
from npast.pipeline.forking import reset_after_fork
from npast.pipeline.messages import weight
from npast.pipeline.options import SpanPrompt
from npast.pipeline.worker import Worker
from npast.record import Generation
from npast.sinks.otel import attributes, sdk_spans
from npast.sinks.otel.flushing import SETTLE_SECONDS, Flushing
from npast.sinks.otel.own_export import QUEUE_TOKENS, SCOPE
from npast.sinks.otel.span_tree import CHILD_NAME, Budget, EventGroup, SpanTree

_SPAN_BYTES = 4096  # A span without its events.
_SHORT_TOKENS = 256


def is_short(generation: Generation) -> bool:
    """Programs read a short call's span as soon as it returns. A long one's would hold them up."""
    return len(generation.tokens) <= _SHORT_TOKENS


class ApplicationExport:
    """Batch processors count spans, not bytes, and an oversized batch is lost whole. So this
    flushes the provider before npast's spans add up to more than the budget.

    A short generation's span ends in `finish`, unless it has to wait for such a flush. All others
    end in the background, and the application's own flush, shutdown and exit wait for them.
    """

    def __init__(
        self,
        provider: TracerProvider,
        budget: Budget,
        extent: SpanPrompt,
        lossless: bool,
        drain: Callable[[float | None], bool],
    ) -> None:
        self.tracer = provider.get_tracer(SCOPE.name, SCOPE.version)
        self._budget = budget
        self._extent = extent
        self._drain = drain
        self._worker: Worker[Callable[[], None]] = Worker("spans", _run, QUEUE_TOKENS, lossless)
        self._flushing = Flushing(provider, self._settle)
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._lock = threading.RLock()
        self._unflushed = 0  # Bytes that the provider holds, or that are about to reach it.

    def finish(self, generation: Generation, span: Span, chat: attributes.Attributes) -> None:
        if not span.is_recording():
            span.end(attributes.span_times(generation)[1])
        elif is_short(generation) and self._export_now(generation, span, chat):
            if self._is_filling() and not self._worker.pending:
                self._worker.put(self._flush, 0)
        elif not self._worker.put(
            lambda: self._export_later(generation, span, chat), weight(generation)
        ):
            _lost(1, "the tracer provider is not keeping up")

    def hold_exit(self) -> None:
        """Keep the interpreter alive until the spans of all calls so far have ended.

        It waits for a thread before it runs any exit handler, such as the provider's own. So does
        a process of `multiprocessing`, which runs no exit handlers at all.
        """
        with contextlib.suppress(RuntimeError):  # It is exiting already, and `close` will wait.
            threading.Thread(target=self._settle, name="npast-exit", daemon=False).start()

    def close(self, timeout: float | None) -> None:
        if not self._worker.close(timeout):
            _lost(self._worker.pending, "the tracer provider did not finish before exit")
        self._flushing.close()

    def _settle(self, timeout: float = SETTLE_SECONDS) -> bool:
        deadline = time.monotonic() + timeout
        return self._drain(timeout) and self._worker.flush(max(deadline - time.monotonic(), 0))

    def _tree(self, generation: Generation, span: Span, chat: attributes.Attributes) -> SpanTree:
        budget = dataclasses.replace(self._budget, max_events=sdk_spans.most_events(span))
        return SpanTree(generation, self._extent, budget, chat)

    def _export_now(self, generation: Generation, span: Span, chat: attributes.Attributes) -> bool:
        """False if the provider's batch has no room."""
        tree = self._tree(generation, span, chat)
        size = sum(map(_size, [tree.main, *(child.group for child in tree.children)]))
        with self._lock:  # Held to the end, so that no flush is thought to cover these spans.
            if self._unflushed + size > self._budget.max_bytes:
                return False
            self._unflushed += size
            for one, group, end_ns in self._spans(generation, span, tree):
                sdk_spans.add_events(one, tree.events(group))
                one.end(end_ns)
        return True

    def _export_later(
        self, generation: Generation, span: Span, chat: attributes.Attributes
    ) -> None:
        tree = self._tree(generation, span, chat)
        for one, group, end_ns in self._spans(generation, span, tree):
            sdk_spans.add_events(one, tree.events(group))
            with self._lock:
                before = self._unflushed
                self._unflushed += _size(group)
            if before + _size(group) > self._budget.max_bytes:
                self._flush(before)
            one.end(end_ns)
        if self._is_filling():
            self._flush()

    def _spans(
        self, generation: Generation, span: Span, tree: SpanTree
    ) -> list[tuple[Span, EventGroup, int]]:
        """Each with its events and its end. A tail sampler decides on the first."""
        spans = [(span, tree.main, tree.end_ns)]
        under = trace.set_span_in_context(span, Context())
        for child in tree.children:
            opened = self.tracer.start_span(
                CHILD_NAME, under, attributes=child.attributes, start_time=child.start_ns
            )
            spans.append((opened, child.group, child.end_ns))
            if not opened.is_recording():  # The sampler does not follow the parent.
                tree.lose(child)
        span.update_name(attributes.span_name(generation))
        span.set_attributes(tree.attributes())
        span.set_status(attributes.span_status(generation))
        return spans

    def _is_filling(self) -> bool:
        """Time for an early flush, so that the next short span rarely has to wait."""
        return self._unflushed > self._budget.max_bytes // 4

    def _flush(self, covered: int | None = None) -> None:
        with self._lock:
            covered = self._unflushed if covered is None else covered
        with health.guard("spans"):
            self._flushing.flush_provider()
        with self._lock:
            self._unflushed -= covered


def _size(group: EventGroup) -> int:
    return group.size + _SPAN_BYTES


def _run(jobs: list[Callable[[], None]]) -> None:
    for job in jobs:
        with health.guard("spans"):
            job()


def _lost(spans: int, reason: str) -> None:
    health.drop("otlp", "spans", spans)
    health.warn_once(reason, f"{reason}, so spans were dropped")
