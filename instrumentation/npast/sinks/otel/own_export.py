"""Spans for a process with no tracer provider: npast samples, encodes and sends them itself."""

import hashlib
import math
import time
from collections.abc import Iterator
from functools import partial
from importlib.metadata import version

from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, TraceFlags, TraceState

from npast.pipeline import health
from npast.pipeline.forking import reset_after_fork
from npast.pipeline.messages import weight
from npast.pipeline.options import SpanPrompt
from npast.pipeline.worker import Worker
from npast.record import Generation, Run
from npast.sinks.otel import attributes, runs, transport, wire
from npast.sinks.otel.events import finding_event
from npast.sinks.otel.span_tree import CHILD_NAME, Budget, SpanTree

SCOPE = InstrumentationScope("npast", version("npast"))
# How many tokens may wait for a slow endpoint: about 70 MB of records.
QUEUE_TOKENS = 100_000
# At exit, how long one batch may go unanswered. Docker kills a container after 10 seconds.
_EXIT_PATIENCE_SECONDS = 3

_Item = tuple[Generation | Run, TraceState | None, attributes.Attributes]


class OwnExport:
    def __init__(self, budget: Budget, extent: SpanPrompt, lossless: bool) -> None:
        self._extent = extent
        self._budget = budget
        self._lossless = lossless
        self._resource = _resource()
        self._enabled = transport.is_configured()
        self._transport = transport.open_transport() if self._enabled else None
        self._worker: Worker[_Item] = Worker("otlp", self._export, QUEUE_TOKENS, lossless)
        self._given_up = False
        self._sending_since = math.inf
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._transport = None  # Its connection is the parent's.

    def finish(
        self, record: Generation | Run, trace_state: TraceState | None, chat: attributes.Attributes
    ) -> None:
        if not self._enabled or not record.sampled:
            return
        size = 10 if isinstance(record, Run) else weight(record)
        if not self._worker.put((record, trace_state, chat), size):
            _lost(1, "is not keeping up")

    def close(self, timeout: float | None) -> None:
        if not self._drain(timeout):
            self._given_up = True
            _lost(self._worker.pending, "did not answer before exit")
        if self._transport is not None:
            self._transport.close()

    def _drain(self, timeout: float | None) -> bool:
        """Wait for an endpoint that answers, but not for a hung one. False if some is left."""
        if timeout is None:
            return self._worker.close(None)
        began = time.monotonic()
        while not self._worker.close(0.05):
            now = time.monotonic()
            hung = now > max(began, self._sending_since) + _EXIT_PATIENCE_SECONDS
            if hung or now > began + timeout:
                return False
        return True

    def _export(self, items: list[_Item]) -> None:
        batch: list[bytes] = []
        size = 0
        for record, trace_state, chat in items:
            with health.guard("otlp"):
                requests = (
                    [self._run_request(record)]
                    if isinstance(record, Run)
                    else self._requests(record, trace_state, chat)
                )
                for request in requests:
                    if batch and size + len(request) > self._budget.max_bytes:
                        self._send(batch)
                        batch, size = [], 0
                    batch.append(request)
                    size += len(request)
        if batch:
            self._send(batch)

    def _send(self, batch: list[bytes]) -> None:
        if self._given_up:
            health.drop("otlp", "spans", len(batch))
            return
        self._transport = self._transport or transport.open_transport()
        self._sending_since = time.monotonic()
        try:
            if rejected := self._transport.send(b"".join(batch)):
                _lost(min(rejected, len(batch)), "rejected part of a batch")
        except transport.Undelivered as error:
            _lost(len(batch), str(error))
            # A command that waits for every batch would otherwise time out on each in turn.
            self._given_up = self._given_up or self._lossless
        finally:
            self._sending_since = math.inf

    def _run_request(self, run: Run) -> bytes:
        start_ns, end_ns = runs.run_times(run)
        span = ReadableSpan(
            " ".join(filter(None, ("run", run.model))),
            context=_context(run, run.span_id, None),
            resource=self._resource,
            instrumentation_scope=SCOPE,
            attributes=runs.run_attributes(run),
            status=runs.run_status(run),
            start_time=start_ns,
            end_time=end_ns,
        )
        events = (finding_event(finding, end_ns) for finding in run.findings)
        return wire.encode_request(span, list(map(wire.encode_event, events)))

    def _requests(
        self, generation: Generation, state: TraceState | None, chat: attributes.Attributes
    ) -> Iterator[bytes]:
        """Yield an export request for each span, the parent first: a tail sampler decides on it."""
        tree = SpanTree(generation, self._extent, self._budget, chat)
        context = _context(generation, generation.span_id, state)
        make_span = partial(ReadableSpan, resource=self._resource, instrumentation_scope=SCOPE)
        span = make_span(
            attributes.span_name(generation),
            context=context,
            parent=_context(generation, generation.parent_span_id, None),
            attributes=tree.attributes(),
            kind=attributes.span_kind(generation),
            status=attributes.span_status(generation),
            start_time=tree.start_ns,
            end_time=tree.end_ns,
        )
        yield wire.encode_request(span, tree.main.encoded)
        for number, child in enumerate(tree.children):
            span = make_span(
                CHILD_NAME,
                context=_context(generation, _child_id(generation, number), state),
                parent=context,
                attributes=child.attributes,
                start_time=child.start_ns,
                end_time=child.end_ns,
            )
            yield wire.encode_request(span, child.group.encoded)


def _child_id(generation: Generation, number: int) -> str:
    """The id is the same each time, so a generation that is sent again gains no children."""
    return hashlib.blake2b(f"{generation.span_id} {number}".encode(), digest_size=8).hexdigest()


def _lost(spans: int, reason: str) -> None:
    health.drop("otlp", "spans", spans)
    health.warn_once(
        reason,
        f"the OTLP endpoint {reason}, so spans were dropped; `npast resend` sends stored ones",
    )


def _resource() -> Resource:
    resource = Resource.create()
    if str(resource.attributes.get(SERVICE_NAME)).startswith("unknown_service"):
        return resource.merge(Resource({SERVICE_NAME: "npast"}))
    return resource


def _context(
    record: Generation | Run, span_id: str | None, trace_state: TraceState | None
) -> SpanContext | None:
    if record.trace_id is None or span_id is None:
        return None
    flags = TraceFlags(TraceFlags.SAMPLED)
    return SpanContext(int(record.trace_id, 16), int(span_id, 16), False, flags, trace_state)
