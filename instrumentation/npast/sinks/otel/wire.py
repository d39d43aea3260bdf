"""Write span events as OTLP protobuf.

The SDK's encoder builds a message object for every value, which takes over ten times as long,
all of it with the GIL held. Messages concatenate, so these bytes can be appended to its output.
"""

import struct
from collections.abc import Sequence
from functools import lru_cache

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import ReadableSpan

from npast.sinks.otel.attributes import Attributes, Scalar
from npast.sinks.otel.events import Event

_pack_double = struct.Struct("<d").pack
_pack_time = struct.Struct("<BQ").pack
_SHORT_VARINTS = [bytes([number]) for number in range(0x80)]


def _varint(number: int) -> bytes:
    if number < 0x80:
        return _SHORT_VARINTS[number]
    if number < 0x4000:
        return bytes((number & 0x7F | 0x80, number >> 7))
    return bytes((number & 0x7F | 0x80,)) + _varint(number >> 7)


def _field(tag: bytes, payload: bytes) -> bytes:
    """A length-delimited field. Its tag is `number << 3 | 2`."""
    return tag + _varint(len(payload)) + payload


def _any_value(value: Scalar) -> bytes:
    if isinstance(value, str):
        return _field(b"\x0a", value.encode())
    if isinstance(value, bool):
        return b"\x10\x01" if value else b"\x10\x00"
    if isinstance(value, int):
        return b"\x18" + _varint(value & 0xFFFF_FFFF_FFFF_FFFF)
    return b"\x21" + _pack_double(value)


def _attribute(key: str, any_value: bytes) -> bytes:
    return _field(b"\x1a", _field(b"\x0a", key.encode()) + _field(b"\x12", any_value))


# Ids and pieces recur, so their encodings are kept. Long strings are not, to bound the memory.
@lru_cache(maxsize=1 << 15, typed=True)
def _scalar_attribute(key: str, value: Scalar) -> bytes:
    return _attribute(key, _any_value(value))


@lru_cache(maxsize=1 << 15, typed=True)
def _element(value: Scalar) -> bytes:
    return _field(b"\x0a", _any_value(value))


@lru_cache(maxsize=256)
def _double_prefix(key: str) -> bytes:
    return _attribute(key, _any_value(0.0))[:-8]


@lru_cache(maxsize=1 << 12)
def _array_prefix(key: str, size: int) -> bytes:
    whole = _attribute(key, _field(b"\x2a", bytes(size)))
    return whole[: len(whole) - size]


def encode_attributes(attributes: Attributes) -> bytes:
    """Part of the body of an event."""
    parts = []
    for key, value in attributes.items():
        if type(value) is float:
            parts.append(_double_prefix(key) + _pack_double(value))
        elif isinstance(value, tuple):
            if value and type(value[0]) is float:
                elements = b"\x0a\x09\x21" + b"\x0a\x09\x21".join(map(_pack_double, value))
            else:
                elements = b"".join(map(_element, value))
            parts.append(_array_prefix(key, len(elements)) + elements)
        elif isinstance(value, str) and len(value) > 256:
            parts.append(_attribute(key, _any_value(value)))
        else:
            parts.append(_scalar_attribute(key, value))
    return b"".join(parts)


def encode_body(event: Event) -> bytes:
    name = _field(b"\x12", event.name.encode())
    return _pack_time(0x09, event.time_ns) + name + encode_attributes(event.attributes)


def frame_event(body: bytes) -> bytes:
    return _field(b"\x5a", body)


def encode_request(span: ReadableSpan, events: Sequence[bytes], dropped_events: int) -> bytes:
    """An export request for one span and its framed events. Several requests concatenate too."""
    [resource] = encode_spans([span]).resource_spans
    [scope] = resource.scope_spans
    scope.spans[0].dropped_events_count = dropped_events
    body = b"".join([scope.spans[0].SerializeToString(), *events])
    scope.ClearField("spans")
    scope_body = scope.SerializeToString() + _field(b"\x12", body)
    resource.ClearField("scope_spans")
    return _field(b"\x0a", resource.SerializeToString() + _field(b"\x12", scope_body))
