"""The entries of a response's list of probabilities, in today's shape and that of 2023."""

import math
import re

from msgspec import Struct

from npast.protocol.json_access import Json, each_mapping, mapping, mappings, natural, octets, real
from npast.record import MAX_TOP_K

_OLD_BYTE = re.compile(r"byte: \\x([0-9a-fA-F]{2})")


class Candidate(Struct, gc=False):
    id: int | None
    data: bytes  # Empty for a special token.
    prob: float


class Entry(Struct, gc=False):
    id: int | None
    # What was sent to the client at this step, which need not be this token's own piece.
    data: bytes
    prob: float | None = None
    top: tuple[Candidate, ...] = ()
    sampled: bool = False  # The probabilities are the sampler's.


def read_entry(entry: Json) -> Entry:
    if "probs" in entry:
        top = _candidates(entry["probs"])
        data = old_piece(entry.get("content"))
        # These builds give a probability only for a chosen token that is among the listed.
        return Entry(None, data, next((c.prob for c in top if c.data == data), None), top, True)
    listed = entry.get("top_logprobs", entry.get("top_probs"))
    top, prob = _candidates(listed), _probability(entry)
    # Under speculative decoding, a token for which nothing was computed claims to be certain.
    if not top and prob == 1:
        prob = None
    return Entry(natural(entry.get("id")), _piece(entry), prob, top, "prob" in entry)


def read_logprobs(logprobs: Json) -> list[Entry]:
    """Read a choice's `logprobs`: a list of entries or, in OpenAI's completions, parallel lists."""
    columns = [logprobs.get(name) for name in ("tokens", "token_logprobs", "top_logprobs")]
    if not all(isinstance(column, list) for column in columns):
        return list(map(read_entry, each_mapping(logprobs.get("content"))))
    entries = []
    for token, logprob, top in zip(*columns, strict=False):
        listed = [{"token": text, "logprob": value} for text, value in mapping(top).items()]
        entries.append(read_entry({"token": token, "logprob": logprob, "top_logprobs": listed}))
    return entries


def _candidates(listed: object) -> tuple[Candidate, ...]:
    return tuple(
        [
            Candidate(natural(candidate.get("id")), _piece(candidate), prob)
            for candidate in mappings(listed)[:MAX_TOP_K]
            if (prob := _probability(candidate)) is not None
        ]
    )


def _piece(entry: Json) -> bytes:
    if "tok_str" in entry:
        return old_piece(entry["tok_str"])
    return octets(entry.get("bytes")) or octets(entry.get("token")) or b""


def old_piece(text: object) -> bytes:
    if isinstance(text, str) and (byte := _OLD_BYTE.fullmatch(text)):
        return bytes.fromhex(byte[1])
    return octets(text) or b""


def _probability(entry: Json) -> float | None:
    if (logprob := real(entry.get("logprob"))) is not None:
        return math.exp(min(logprob, 0))
    prob = real(entry.get("prob"))
    return prob if prob is not None and 0 <= prob <= 1 else None
