"""npast's own protobuf, against the library's."""

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from npast.record import Alternative, Piece, Prompt, Token
from npast.sinks.otel import wire
from npast.sinks.otel.events import SpanEvent, token_event
from npast.sinks.otel.prompts import prompt_events
from npast.sinks.otel.token_wire import encode_token
from tests.support import otlp as receivers
from tests.support.records import make_generation, make_token

SCALARS = {
    str: st.text(),
    bool: st.booleans(),
    int: st.integers(-(2**63), 2**63 - 1),
    float: st.floats(allow_nan=False),
}
ARRAYS = [st.lists(scalar, min_size=1).map(tuple) for scalar in SCALARS.values()]
VALUES = st.one_of(*SCALARS.values(), *ARRAYS)


@given(st.dictionaries(st.text(min_size=1), VALUES), st.integers(0, 2**64 - 1))
def test_protobuf_reads_back_what_the_event_encoder_writes(attributes, time_ns):
    message = Span.FromString(wire.encode_event(SpanEvent("e", time_ns, attributes)))
    [decoded] = receivers.Span(message, message).events("e")
    expected = {k: list(v) if isinstance(v, tuple) else v for k, v in attributes.items()}
    assert repr(decoded) == repr(expected)
    assert message.events[0].time_unix_nano == time_ns


ALTERNATIVES = st.builds(
    Alternative, id=st.none() | SCALARS[int], text=st.none() | st.text(), prob=SCALARS[float]
)
# By the declared types, so that a field that is added to tokens is tried too.
FIELDS = {field.name: st.from_type(field.type) for field in msgspec.structs.fields(Token)} | {
    "index": st.integers(0, 2**32),
    "time_ns": st.none() | st.integers(0, 2**63 - 1),
    "top": st.lists(ALTERNATIVES, max_size=12).map(tuple),
}
CHANGES = st.one_of(*(st.tuples(st.just(name), values) for name, values in FIELDS.items()))


@settings(max_examples=400)
@given(st.lists(CHANGES, max_size=3))
def test_a_token_is_written_as_its_event_would_be(changes):
    token = msgspec.structs.replace(make_token(7), **dict(changes))
    event = token_event(token, 1000)
    assert encode_token(token, 1000) == (wire.encode_event(event), len(event.attributes))


TEXTS = st.none() | st.text() | st.just("long" * 1500)
PIECES = st.lists(st.builds(Piece, id=st.none() | st.integers(-1, 9), text=TEXTS), min_size=1)


@given(PIECES)
def test_a_prompts_events_hold_each_piece_at_its_offset(pieces):
    events = prompt_events(make_generation(0, prompt=Prompt(tokens=pieces)), 0, "full")
    offsets = [event.attributes["prompt.offset"] for event in events]
    assert offsets[0] == 0
    for event, start, end in zip(events, offsets, [*offsets[1:], len(pieces)], strict=True):
        for key, field in (("prompt.ids", "id"), ("prompt.texts", "text")):
            values = tuple(getattr(piece, field) for piece in pieces[start:end])
            assert event.attributes.get(key) == (None if None in values else values)
