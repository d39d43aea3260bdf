"""The path from a source to the sinks, the same for live and imported generations.

A source only appends to its record. A timer thread passes new tokens on, so the thread that
decodes does no sink's work until its generation ends.
"""

import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from opentelemetry import context, propagate

from npast.analysis.divergence import diverge
from npast.analysis.findings import diagnose
from npast.pipeline import health
from npast.pipeline.forking import reset_after_fork
from npast.pipeline.pacing import breathe
from npast.pipeline.redact import redact, redact_token
from npast.pipeline.sink import Sink
from npast.record import Failure, Generation, Outcome, Piece, Token

TICK_SECONDS = 0.2


class Recording:
    """A generation in progress. The source fills `generation`, appends to its `tokens` in order,
    and calls `finish`. No method raises."""

    def __init__(self, recorder: "Recorder", generation: Generation) -> None:
        self.generation = generation
        self._recorder = recorder
        # Reentrant, because the collector can finalise an abandoned stream inside a tick.
        self._lock = threading.RLock()
        self._finished = False
        self._passed: list[Token] = []

    def admit(self) -> None:
        """The request left the queue and the engine began on it."""
        if self.generation.admitted_ns is None:
            self.generation.admitted_ns = time.time_ns()

    def finish(self, outcome: Outcome = "ok", error: Failure | None = None) -> None:
        """End the generation. Only the first call counts."""
        with self._lock:
            if self._finished:
                return
            self._finished = True
        generation = self.generation
        generation.outcome = outcome
        generation.error = error
        generation.end_ns = generation.end_ns or time.time_ns()
        _fill_timings(generation)
        if self._recorder.release(self):
            self._deliver()

    def _start(self) -> None:
        view = self._view()
        for sink in self._recorder.sinks:
            with health.guard(sink.name):
                sink.start(view)
        # The span sink names the trace, and with content off it was given a copy.
        for name in ("trace_id", "span_id", "parent_span_id", "sampled"):
            setattr(self.generation, name, getattr(view, name))

    def _tick(self) -> None:
        with self._lock:
            if not self._finished:
                self._progress()

    def _progress(self) -> None:
        tokens = self.generation.tokens[len(self._passed) :]
        if not self._recorder.content:
            tokens = [redact_token(token) for token in tokens]
        self._passed += tokens
        view = self._view()
        for sink in self._recorder.sinks:
            with health.guard(sink.name):
                sink.progress(view, tokens)

    def _deliver(self) -> None:
        with health.guard("findings"):
            self._recorder.compare_prompt(self.generation)
            # An imported export keeps its findings: without content they cannot be found again.
            self.generation.findings = self.generation.findings or diagnose(self.generation)
        self._progress()
        if not self._recorder.content and self.generation.capture == "http":
            self._passed = [redact_token(token) for token in self.generation.tokens]
        view = self._view()
        for sink in self._recorder.sinks:
            with health.guard(sink.name):
                sink.finish(view)

    def _view(self) -> Generation:
        if self._recorder.content:
            return self.generation
        return redact(self.generation, self._passed)


class Recorder:
    """Hands generations to the sinks. `top_k` tells sources how many alternatives to capture."""

    def __init__(self, sinks: Sequence[Sink], *, content: bool = True, top_k: int = 5) -> None:
        self.sinks = tuple(sinks)
        self.content = content
        self.top_k = top_k
        self._prompts: dict[tuple[str | None, int | None], Sequence[Piece]] = {}
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        # What was running is the parent's to finish.
        self._running: dict[Recording, None] = {}
        self._changed = threading.Condition()
        self._ticker: threading.Thread | None = None
        self._closed = False

    def expect(self, model: str) -> None:
        for sink in self.sinks:
            sink.expect(model)

    def start(self, generation: Generation, headers: Mapping[str, str] | None = None) -> Recording:
        """Begin a live generation, under the `traceparent` in `headers` or else the current span.

        Its `trace_id` is set on return. Header names must be lower case or case-insensitive.
        """
        generation.start_ns = generation.start_ns or time.time_ns()
        recording = Recording(self, generation)
        with _trace_context(headers):
            recording._start()
        with self._changed:
            self._running[recording] = None
            if self._ticker is None:
                self._ticker = threading.Thread(target=self._tick, name="npast", daemon=True)
                self._ticker.start()
            self._changed.notify()
        return recording

    def replay(self, generation: Generation) -> None:
        """Pass on a generation that is already over. No time is made up for it."""
        recording = Recording(self, generation)
        recording._start()
        recording._deliver()

    def release(self, recording: Recording) -> bool:
        """Stop ticking for a recording. False if it belongs to the process that forked this one."""
        with self._changed:
            return self._running.pop(recording, False) is None

    def compare_prompt(self, generation: Generation) -> None:
        prompt = generation.prompt
        if not prompt.tokens or prompt.tokens[0].id is None or generation.outcome == "rejected":
            return
        key = (generation.model, generation.slot)
        previous, self._prompts[key] = self._prompts.get(key), prompt.tokens
        if previous and prompt.divergence is None:
            prompt.divergence = diverge(previous, prompt.tokens)

    def flush(self, timeout: float | None = None) -> None:
        for sink in self.sinks:
            sink.flush(timeout)

    def close(self, timeout: float | None = 10) -> None:
        """End what still runs as cancelled, and give each sink `timeout` seconds to flush."""
        with self._changed:
            if self._closed:
                return
            self._closed = True
            self._changed.notify()
        for recording in list(self._running):
            recording.finish("cancelled")
        for sink in self.sinks:
            with health.guard(sink.name):
                sink.close(timeout)

    def _tick(self) -> None:
        while not self._closed:
            with self._changed:
                self._changed.wait_for(lambda: self._running or self._closed)
            time.sleep(TICK_SECONDS)
            for recording in list(self._running):
                breathe()
                recording._tick()


@contextmanager
def _trace_context(headers: Mapping[str, str] | None) -> Iterator[None]:
    token = context.attach(propagate.extract(headers or {}, context.get_current()))
    try:
        yield
    finally:
        context.detach(token)


def _fill_timings(generation: Generation) -> None:
    """Work out from the clock those durations that the source did not report."""
    timings, tokens = generation.timings, generation.tokens
    first, last = (tokens[0].time_ns, tokens[-1].time_ns) if tokens else (None, None)
    if timings.queue_ms is None:
        timings.queue_ms = _milliseconds(generation.start_ns, generation.admitted_ns)
    if timings.prompt_ms is None:
        timings.prompt_ms = _milliseconds(generation.admitted_ns, first)
    if timings.predict_ms is None:
        timings.predict_ms = _milliseconds(first, last)


def _milliseconds(start_ns: int | None, end_ns: int | None) -> float | None:
    return None if start_ns is None or end_ns is None else max(end_ns - start_ns, 0) / 1e6
