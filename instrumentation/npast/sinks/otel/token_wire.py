"""The bytes of `events.token_event`, written straight from the token, which is several times
faster. A test holds the two to the same result for every field that a token has."""

from collections.abc import Callable
from functools import partial

from npast.record import Token
from npast.sinks.otel.attributes import MAX_TEXT
from npast.sinks.otel.events import token_event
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


def _integer(key: str) -> Callable[[int], bytes]:
    # By the length of the number's varint, which ends the attribute.
    prefixes = {n: encode_attribute(key, 1 << 7 * (n - 1))[:-n] for n in range(1, 11)}

    def encode(number: int) -> bytes:
        digits = varint(number & 0xFFFF_FFFF_FFFF_FFFF)
        return prefixes[len(digits)] + digits

    return encode


def _array(key: str) -> Memo[int]:
    """What comes before an array's elements, by their size."""
    return Memo(partial(array_prefix, key))


_NAME = event_name("token")
_INDICES = Memo(_integer("token.index"))
_n_past = _integer("token.n_past")
_IDS = Memo(_integer("token.id"))
_RANKS = Memo(_integer("token.rank"))
_TEXTS = Memo[str](lambda text: encode_attribute("token.text", text[:MAX_TEXT]))
_PROB = encode_attribute("token.prob", 0.0)[:-8]
_ENTROPY = encode_attribute("token.entropy", 0.0)[:-8]
_SAMPLER_PROB = encode_attribute("token.sampler_prob", 0.0)[:-8]
_CANDIDATES = Memo(_integer("token.candidates"))
_DISPLACERS = Memo[str](partial(encode_attribute, "token.displaced_by"))
_TOP_IDS, _TOP_TEXTS, _TOP_PROBS = (_array(f"token.top.{key}") for key in ("ids", "texts", "probs"))
_DOUBLE = b"\x0a\x09\x21"  # What comes before each double in an array.


def encode_token(token: Token, start_ns: int) -> tuple[bytes, int]:
    """Its event, and how many attributes that has."""
    rare = token.missing or token.non_finite or token.time_estimated
    if rare or not token.time_ns or token.hex is not None or token.merged_text is not None:
        event = token_event(token, start_ns)
        return encode_event(event), len(event.attributes)

    attributes = [_INDICES[token.index]]
    if token.id is not None:
        attributes.append(_IDS[token.id])
    if token.text is not None:
        attributes.append(_TEXTS[token.text])
    if token.prob is not None:
        attributes.append(_PROB + pack_double(token.prob))
    if token.rank is not None:
        attributes.append(_RANKS[token.rank])
    if token.entropy is not None:
        attributes.append(_ENTROPY + pack_double(token.entropy))
    if token.sampler_prob is not None:
        attributes.append(_SAMPLER_PROB + pack_double(token.sampler_prob))
    if token.candidates is not None:
        attributes.append(_CANDIDATES[token.candidates])
    if token.displaced_by is not None:
        attributes.append(_DISPLACERS[token.displaced_by])
    if token.n_past is not None:
        attributes.append(_n_past(token.n_past))
    if top := token.top:
        if all(elements := [PIECE_ELEMENTS[alternative.id] for alternative in top]):
            array = b"".join(elements)
            attributes.append(_TOP_IDS[len(array)] + array)
        if all(elements := [PIECE_ELEMENTS[alternative.text] for alternative in top]):
            array = b"".join(elements)
            attributes.append(_TOP_TEXTS[len(array)] + array)
        array = _DOUBLE + _DOUBLE.join([pack_double(alternative.prob) for alternative in top])
        attributes.append(_TOP_PROBS[len(array)] + array)
    return frame_event(_NAME, token.time_ns, attributes), len(attributes)
