"""The one way from a source to the sinks, the same for live and imported generations.

A source is any code that makes a `Generation`, gives it to `Recorder.start`, appends tokens to it
and calls `Recording.finish`; or that gives a whole one to `Recorder.replay`. The recorder assigns
its ids and queues snapshots of it. All other work is done beyond that queue.
"""

import threading
import time
from collections.abc import Callable, Mapping

from npast.pipeline import health
from npast.pipeline.clock import TICK_SECONDS, epoch_ns
from npast.pipeline.forking import reset_after_fork
from npast.pipeline.messages import (
    BodyRead,
    Finished,
    Grew,
    Replayed,
    Started,
    Whole,
    snapshot,
    weight,
)
from npast.pipeline.pipeline import Pipeline
from npast.pipeline.sink import SpanIds, Tracing
from npast.protocol.callers import caller_in_headers, client_of
from npast.protocol.chat import NO_REPLY, Reply
from npast.protocol.derived import is_step, read_derived
from npast.protocol.json_access import Json
from npast.record import Failure, Generation, LoadedModel, Outcome, Run

_AWAITED_SECONDS = 2
# A request's body stays in memory until its end is handled. Parsed, it is several times its size.
_BODY_BYTES_A_TOKEN = 100


class Recording:
    """A generation in progress. No method raises."""

    def __init__(self, recorder: "Recorder", generation: Generation) -> None:
        self.generation = generation
        self.has_body = False
        self._body_bytes = 0
        # For a source that puts off work on its tokens: this appends those that it still owes.
        self.deferred: Callable[[], None] | None = None
        self._recorder = recorder
        self.epoch_ns = epoch_ns()
        # Reentrant, because the collector can finalise an abandoned stream inside a tick.
        self._lock = threading.RLock()
        self._finished = False

    def now_ns(self) -> int:
        """The Unix time to give to anything in this record."""
        return self.epoch_ns + time.monotonic_ns()

    def admit(self) -> None:
        """The request left the queue and the engine began on it."""
        if self.generation.admitted_ns is None:
            self.generation.admitted_ns = self.now_ns()

    def add_body(self, body: Json, size: int = 0) -> None:
        """Give the request's body, of `size` bytes, if `Recorder.start` did not get it."""
        with self._lock:
            self.has_body, self._body_bytes = True, size
            if self in self._recorder._running:
                self._recorder.pipeline.send(BodyRead(snapshot(self.generation), body), 1)

    def catch_up(self) -> None:
        """Run `deferred`, from any thread. It also runs before each snapshot."""
        if self.deferred:
            with self._lock, health.guard("capture"):
                self.deferred()

    def finish(
        self, outcome: Outcome = "ok", error: Failure | None = None, reply: Reply = NO_REPLY
    ) -> None:
        """End the generation. Only the first call counts."""
        with self._lock:
            if self._finished:
                return
            self._finished = True
        self.catch_up()
        generation = self.generation
        generation.outcome = outcome
        generation.error = error
        generation.end_ns = generation.end_ns or self.now_ns()
        _fill_timings(generation)
        self._recorder._finish(self, reply)

    def wait_for_span(self) -> None:
        """For a source that runs on the application's thread, after `finish`."""
        tracing = self._recorder.tracing
        if tracing and tracing.is_awaited(self.generation):
            self._recorder.pipeline.drain(_AWAITED_SECONDS)

    def _tick(self) -> None:
        with self._lock:
            self.catch_up()
            grown = snapshot(self.generation)
            if not self._finished:
                self._recorder.pipeline.send(Grew(grown), 1)


class Recorder:
    """Hands generations to a pipeline. `top_k` tells sources how many alternatives to capture.

    With `ticks`, a thread calls `tick` while any generation runs. Without, its owner must.
    """

    def __init__(
        self, pipeline: Pipeline, tracing: Tracing | None = None, top_k: int = 5, ticks: bool = True
    ) -> None:
        self._ticks = ticks
        self.pipeline = pipeline
        self.tracing = tracing
        self.top_k = top_k
        self.after_fork()
        reset_after_fork(self)
        if tracing:
            tracing.attach(pipeline.drain)

    def after_fork(self) -> None:
        # What was running is the parent's to finish.
        self._running: dict[Recording, None] = {}
        self._changed = threading.Condition()
        self._ticker: threading.Thread | None = None
        self._closed = False

    def expect(self, model: str) -> None:
        self.pipeline.send(Whole(LoadedModel(name=model)), 1)

    def record_run(self, run: Run, only: str | None = None) -> None:
        """Pass on a run as it is now, findings included. A later call replaces what this said."""
        if run.sampled is None and self.tracing:
            # The trace sampler decides on it as on a generation, and may give it ids.
            stand_in = Generation(id=run.id, capture=run.capture, model=run.model)
            stand_in.trace_id, stand_in.span_id = run.trace_id, run.span_id
            self._identify(stand_in, {})
            self.tracing.discard_span(run.id)
            run.trace_id, run.span_id = stand_in.trace_id, stand_in.span_id
            run.sampled = stand_in.sampled
        self.pipeline.send(Whole(run, only), 10)

    def start(
        self,
        generation: Generation,
        headers: Mapping[str, str] | None = None,
        body: Json | None = None,
        body_bytes: int = 0,
        span: SpanIds | None = None,
    ) -> Recording:
        """Begin a live generation, under the `traceparent` in `headers` or else the current span.

        `span` is given if the relay has opened it already. The generation's `trace_id` is set on
        return. Header names must be lower case or case-insensitive.
        The request's `body` is read later, on another thread, so nobody may change it.
        """
        recording = Recording(self, generation)
        generation.start_ns = generation.start_ns or recording.now_ns()
        generation.derived = read_derived(headers)
        if is_step(headers):
            return recording
        recording.has_body, recording._body_bytes = body is not None, body_bytes
        if headers:
            generation.client = client_of(headers)
        span = self._identify(generation, headers or {}, span)
        started = Started(snapshot(generation), caller_in_headers(headers or {}), body, span)
        if not self._begin(started, 1):
            return recording
        with self._changed:
            self._running[recording] = None
            if self._ticks and self._ticker is None:
                self._ticker = threading.Thread(
                    target=self._keep_ticking, name="npast", daemon=True
                )
                self._ticker.start()
            self._changed.notify()
        return recording

    def replay(
        self, generation: Generation, *, analysed: bool = False, only: str | None = None
    ) -> None:
        """Pass on a generation that is already over. No time is made up for it.

        One that is `analysed`, as a stored one is, gets no new findings. `only` names one sink.
        """
        span = self._identify(generation, {}) if only is None else None
        self._begin(Replayed(snapshot(generation), analysed, only, span), weight(generation))

    def tick(self) -> None:
        """Pass on what the running generations have gained."""
        if self._running and self.pipeline.is_idle:  # Or snapshots would pile up behind a sink.
            for recording in list(self._running):
                recording._tick()

    def close(self, timeout: float | None = 10) -> None:
        """End what still runs as cancelled, and give each stage `timeout` seconds to flush."""
        with self._changed:
            if self._closed:
                return
            self._closed = True
            self._changed.notify()
        for recording in list(self._running):
            recording.finish("cancelled")
        self.pipeline.close(timeout)
        if self.tracing:
            with health.guard("spans"):
                self.tracing.close(timeout)

    def _identify(
        self, generation: Generation, headers: Mapping[str, str], span: SpanIds | None = None
    ) -> SpanIds | None:
        with health.guard("spans"):
            span = span or (self.tracing.open_span(generation, headers) if self.tracing else None)
        if span:
            generation.trace_id, generation.span_id = span.trace_id, span.span_id
            generation.parent_span_id, generation.sampled = span.parent_span_id, span.sampled
        return span

    def _begin(self, message: Started | Replayed, weight: int) -> bool:
        accepted = self.pipeline.begin(message, weight)
        if self.tracing and not accepted:
            self.tracing.discard_span(message.generation.id)
        return accepted

    def _finish(self, recording: Recording, reply: Reply) -> None:
        with self._changed:
            # If not, it was refused at its start, or belongs to the process that forked this one.
            if recording not in self._running:
                return
            del self._running[recording]
        generation = recording.generation
        body = recording._body_bytes // _BODY_BYTES_A_TOKEN
        self.pipeline.send(Finished(snapshot(generation), reply), weight(generation) + body)

    def _keep_ticking(self) -> None:
        while not self._closed:
            with self._changed:
                self._changed.wait_for(lambda: self._running or self._closed)
            time.sleep(TICK_SECONDS)
            self.tick()


def _fill_timings(generation: Generation) -> None:
    """Work out from the clock those durations that the source did not report."""
    timings, tokens = generation.timings, generation.tokens
    first, last = (tokens[0].time_ns, tokens[-1].time_ns) if tokens else (None, None)
    if timings.queue_ms is None:
        waited = _milliseconds(generation.start_ns, generation.admitted_ns)
        timings.queue_ms = waited and max(waited - (timings.load_ms or 0), 0)
    if timings.prompt_ms is None:
        timings.prompt_ms = _milliseconds(generation.admitted_ns, first)
    if timings.predict_ms is None:
        timings.predict_ms = _milliseconds(first, last)


def _milliseconds(start_ns: int | None, end_ns: int | None) -> float | None:
    return None if start_ns is None or end_ns is None else max(end_ns - start_ns, 0) / 1e6
