"""Write span events as OTLP protobuf.

The SDK's encoder builds a message object for every value, which takes over ten times as long.
Messages concatenate, so these bytes can be appended to its output.
"""

import struct
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import TypeVar

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import ReadableSpan

from npast.sinks.otel.attributes import Scalar, Value
from npast.sinks.otel.events import SpanEvent

K = TypeVar("K", bound=Hashable)

pack_double = struct.Struct("<d").pack
_pack_time = struct.Struct("<BQ").pack
_SHORT_VARINTS = [bytes([number]) for number in range(0x80)]


class Memo(dict[K, bytes]):
    """Remembers short encodings of values that recur, at half the cost of `lru_cache`."""

    def __init__(self, encode: Callable[[K], bytes]) -> None:
        self._encode = encode

    def __missing__(self, key: K) -> bytes:
        encoded = self._encode(key)
        if len(self) >= 1 << 16:
            self.clear()
        if len(encoded) <= 256:
            self[key] = encoded
        return encoded


def varint(number: int) -> bytes:
    """Encode a number that is not negative."""
    if number < 0x80:
        return _SHORT_VARINTS[number]
    if number < 0x4000:
        return bytes((number & 0x7F | 0x80, number >> 7))
    return bytes((number & 0x7F | 0x80, number >> 7 & 0x7F | 0x80)) + varint(number >> 14)


def _field(tag: bytes, payload: bytes) -> bytes:
    """A length-delimited field. Its tag is `number << 3 | 2`."""
    return tag + varint(len(payload)) + payload


def _any_value(value: Scalar) -> bytes:
    if isinstance(value, str):
        return _field(b"\x0a", value.encode())
    if isinstance(value, bool):
        return b"\x10\x01" if value else b"\x10\x00"
    if isinstance(value, int):
        return b"\x18" + varint(value & 0xFFFF_FFFF_FFFF_FFFF)
    return b"\x21" + pack_double(value)


def _attribute(key: str, any_value: bytes) -> bytes:
    return _field(b"\x1a", _field(b"\x0a", key.encode()) + _field(b"\x12", any_value))


def _element(value: Scalar) -> bytes:
    return _field(b"\x0a", _any_value(value))


# The bytes of an id or a text as an element of an array. `None` has no bytes.
PIECE_ELEMENTS = Memo[Scalar | None](lambda value: b"" if value is None else _element(value))
_EVENT_HEADS = Memo[int](lambda size: b"\x5a" + varint(size))


@lru_cache(maxsize=1 << 12)
def array_prefix(key: str, size: int) -> bytes:
    """Return the bytes before the elements of an array attribute, if those take `size` bytes."""
    whole = _attribute(key, _field(b"\x2a", bytes(size)))
    return whole[: len(whole) - size]


def encode_attribute(key: str, value: Value) -> bytes:
    if not isinstance(value, tuple):
        return _attribute(key, _any_value(value))
    # Ids and texts recur. Other types stay out of the memo, where `True` and 1.0 would pass for 1.
    recurs = value and type(value[0]) in (int, str)
    elements = b"".join(map(PIECE_ELEMENTS.__getitem__ if recurs else _element, value))
    return array_prefix(key, len(elements)) + elements


def event_name(name: str) -> bytes:
    return _field(b"\x12", name.encode())


def frame_event(name: bytes, time_ns: int, attributes: Sequence[bytes]) -> bytes:
    """Encode an event as a field of its span."""
    body = _pack_time(0x09, time_ns) + name + b"".join(attributes)
    return _EVENT_HEADS[len(body)] + body


def encode_event(event: SpanEvent) -> bytes:
    attributes = [encode_attribute(key, value) for key, value in event.attributes.items()]
    return frame_event(event_name(event.name), event.time_ns, attributes)


def encode_request(span: ReadableSpan, events: Sequence[bytes]) -> bytes:
    """Encode an export request for one span. Several requests can be joined into one."""
    [resource] = encode_spans([span]).resource_spans
    [scope] = resource.scope_spans
    head = scope.spans[0].SerializeToString()
    scope.ClearField("spans")
    scope_head = scope.SerializeToString()
    resource.ClearField("scope_spans")
    # The events end each message around them, so only the heads nest, and they are copied once.
    size = sum(map(len, events))
    head = scope_head + b"\x12" + varint(len(head) + size) + head
    head = resource.SerializeToString() + b"\x12" + varint(len(head) + size) + head
    return b"".join([b"\x0a", varint(len(head) + size), head, *events])
