"""The bytes of `events.token_event`, written straight from the token, which is several times
faster. A test holds the two to the same result for every field that a token has."""

from collections.abc import Callable

from npast.record import Token
from npast.sinks.otel.attributes import MAX_TEXT
from npast.sinks.otel.events import token_event
from npast.sinks.otel.wire import (
    Memo,
    array_prefix,
    doubles,
    encode_attribute,
    encode_event,
    frame_event,
    pack_double,
    piece_element,
    varint,
)


def _integer(key: str) -> Callable[[int], bytes]:
    # By the length of the number's varint, which ends the attribute.
    prefixes = {n: encode_attribute(key, 1 << 7 * (n - 1))[:-n] for n in range(1, 11)}

    def encode(number: int) -> bytes:
        digits = varint(number & 0xFFFF_FFFF_FFFF_FFFF)
        return prefixes[len(digits)] + digits

    return encode


_index = _integer("token.index")
_n_past = _integer("token.n_past")
_IDS = Memo(_integer("token.id"))
_RANKS = Memo(_integer("token.rank"))
_TEXTS = Memo[str](lambda text: encode_attribute("token.text", text[:MAX_TEXT]))
_PROB = encode_attribute("token.prob", 0.0)[:-8]
_ENTROPY = encode_attribute("token.entropy", 0.0)[:-8]


def encode_token(token: Token, start_ns: int) -> tuple[bytes, int]:
    """Its event, and how many attributes that has."""
    rare = token.missing or token.non_finite or token.time_estimated
    if rare or not token.time_ns or token.hex is not None or token.merged_text is not None:
        event = token_event(token, start_ns)
        return encode_event(event), len(event.attributes)

    attributes = [_index(token.index)]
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
    if token.n_past is not None:
        attributes.append(_n_past(token.n_past))
    if top := token.top:
        if None not in (ids := [alternative.id for alternative in top]):
            elements = b"".join(map(piece_element, ids))
            attributes.append(array_prefix("token.top.ids", len(elements)) + elements)
        if None not in (texts := [alternative.text for alternative in top]):
            elements = b"".join(map(piece_element, texts))
            attributes.append(array_prefix("token.top.texts", len(elements)) + elements)
        elements = doubles([alternative.prob for alternative in top])
        attributes.append(array_prefix("token.top.probs", len(elements)) + elements)
    return frame_event(b"token", token.time_ns, attributes), len(attributes)
