"""Encode a token's event straight from the token, which is several times faster than by way of
`events.token_event`. A test holds the two to the same bytes for every field of a token."""

import struct
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any, get_args, get_type_hints

from npast.record import Token
from npast.sinks.otel.attributes import MAX_TEXT
from npast.sinks.otel.events import TOKEN_FIELDS, token_event
from npast.sinks.otel.wire import (
    PIECE_ELEMENTS,
    Memo,
    array_prefix,
    encode_attribute,
    encode_event,
    event_name,
    frame_event,
    pack_double,
    varint,
)


def _array(key: str) -> Memo[int]:
    """Map the size of an array's elements to the bytes that come before them."""
    return Memo(partial(array_prefix, key))


def _seldom_recurring(key: str) -> Callable[[int], bytes]:
    """Encode whole numbers that would fill a memo. What precedes one depends only on its size."""
    largest = [(1 << 7 * size) - 1 for size in range(1, 10)] + [-1]
    heads = {size: encode_attribute(key, n)[:-size] for size, n in enumerate(largest, 1)}
    return lambda number: heads[len(data := varint(number & 0xFFFF_FFFF_FFFF_FFFF))] + data


def _encoder(name: str) -> Callable[[Any], bytes]:
    key, types = f"token.{name}", (_TYPES[name], *get_args(_TYPES[name]))
    if float in types:
        prefix = encode_attribute(key, 0.0)[:-8]
        return partial(struct.Struct(f"<{len(prefix)}sd").pack, prefix)
    if name == "step_us":
        return _seldom_recurring(key)
    if int in types:
        return Memo[int](partial(encode_attribute, key)).__getitem__
    return Memo[str](lambda text: encode_attribute(key, text[:MAX_TEXT])).__getitem__


_NAME = event_name("token")
_TYPES = get_type_hints(Token)
_ENCODERS = list(map(_encoder, TOKEN_FIELDS))
_values = attrgetter(*TOKEN_FIELDS)
_TOP_IDS, _TOP_TEXTS, _TOP_PROBS = (_array(f"token.top.{key}") for key in ("ids", "texts", "probs"))
_DOUBLE = b"\x0a\x09\x21"  # What comes before each double in an array.


def encode_token(token: Token, start_ns: int) -> tuple[bytes, int]:
    """Return the token's event, and how many attributes that has."""
    if token.missing or token.non_finite or token.time_estimated or not token.time_ns:
        event = token_event(token, start_ns)
        return encode_event(event), len(event.attributes)

    attributes = [
        _ENCODERS[at](value) for at, value in enumerate(_values(token)) if value is not None
    ]
    if token.top:
        ids, texts, probs = [], [], []
        for other in token.top:
            ids.append(PIECE_ELEMENTS[other.id])
            texts.append(PIECE_ELEMENTS[other.text])
            probs.append(pack_double(other.prob))
        if all(ids):
            array = b"".join(ids)
            attributes.append(_TOP_IDS[len(array)] + array)
        if all(texts):
            array = b"".join(texts)
            attributes.append(_TOP_TEXTS[len(array)] + array)
        array = _DOUBLE + _DOUBLE.join(probs)
        attributes.append(_TOP_PROBS[len(array)] + array)
    return frame_event(_NAME, token.time_ns, attributes), len(attributes)
