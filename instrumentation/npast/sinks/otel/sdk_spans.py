"""Give an application's span more events than the SDK would let it keep.

This uses the SDK's private state, so pyproject.toml has an upper bound on its version.
"""

import sys
from collections.abc import Iterable

from opentelemetry.sdk import trace as sdk
from opentelemetry.sdk.util import BoundedList
from opentelemetry.trace import Span

from npast.sinks.otel.events import SpanEvent


def most_events(span: Span) -> int:
    """Return how many events the span can hold. If its limit cannot be lifted, assume the SDK's."""
    return sys.maxsize if _sdk_span(span) else sdk.SpanLimits().max_events or sys.maxsize


def add_events(span: Span, events: Iterable[SpanEvent]) -> None:
    if not span.is_recording():
        return
    unlimited: BoundedList[sdk.Event] = BoundedList(None)
    if inner := _sdk_span(span):
        # The SDK keeps a span's last 128 events, and has no public way to lift that for one span.
        unlimited.extend(inner.events)
        inner._events = unlimited
    for event in events:
        if inner:  # `add_event` would check every value again.
            unlimited.append(sdk.Event(event.name, event.attributes, event.time_ns))
        else:
            span.add_event(event.name, event.attributes, event.time_ns)


def _sdk_span(span: Span, depth: int = 3) -> sdk.Span | None:
    """Return the SDK's span, which this one may wrap, as logfire's do."""
    if isinstance(span, sdk.Span):
        return span if isinstance(getattr(span, "_events", None), BoundedList) else None
    for held in getattr(span, "__dict__", {}).values() if depth else ():
        same = isinstance(held, Span) and held.get_span_context() == span.get_span_context()
        if same and (inner := _sdk_span(held, depth - 1)):
            return inner
    return None
