"""Make a record from `/completion`'s responses, for a server that does not make one itself."""

import codecs
import time
from collections.abc import Mapping

from msgspec.structs import replace

from npast.experiments.target import Target, client_name
from npast.protocol.json_access import Json, natural
from npast.protocol.llama_server.answer import Answer
from npast.protocol.llama_server.entries import Entry
from npast.protocol.llama_server.positions import fill_positions
from npast.protocol.llama_server.updates import read_updates
from npast.record import Derived, Generation, Piece, Pieces, Prompt, Token, piece_text
from npast.record.tokens import alternative, sampled_token

TOP_K = 5


def new_record(target: Target, prompt: Pieces, derived: Derived) -> Generation:
    return Generation(
        capture="http",
        engine=target.engine,
        model=target.facts.name,
        operation="text_completion",
        route="/completion",
        derived=derived,
        client=client_name(derived),
        start_ns=time.time_ns(),
        runtime=replace(target.facts.runtime),
        prob_kind="raw",
        prompt=Prompt(tokens=prompt, count=len(prompt)),
    )


def returned_ids(response: Json) -> list[int]:
    listed = response.get("tokens")
    return [id for id in listed if natural(id) is not None] if isinstance(listed, list) else []


def fill(generation: Generation, response: Json, pieces: Mapping[int, Piece], top_k: int) -> None:
    """Add the tokens. `return_tokens` gives every id, but a part of a character has no entry."""
    answer, entries = Answer(generation), []
    for update in read_updates(response):
        answer.add(update)
        entries += update.entries
    ids, used = returned_ids(response), 0
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    for id in ids:
        piece = pieces.get(id)
        decoder.decode(piece.data if piece else b"")
        hidden = len(entries) < len(ids) and decoder.getstate()[0]
        entry = None
        if not hidden and used < len(entries) and entries[used].id == id:
            entry, used = entries[used], used + 1
        piece = piece or _piece(id, entry.data if entry else b"")
        generation.tokens.append(scored(piece, len(generation.tokens), entry, pieces, top_k))
    fill_positions(generation, answer.details, range(0))
    generation.outcome, generation.end_ns = "ok", time.time_ns()
    answer.explain_ending()


def scored(
    piece: Piece, index: int, entry: Entry | None, pieces: Mapping[int, Piece], top_k: int
) -> Token:
    """Make a token with the probabilities in `entry`, which may have sampled another token."""
    token = sampled_token(piece, index)
    if entry is None:
        return token
    for rank, candidate in enumerate(entry.top, 1):
        if candidate.id == piece.id:
            token.rank, token.prob = rank, candidate.prob
            token.special = token.special or not candidate.data
    if entry.id == piece.id:
        token.prob = entry.prob
    token.top = tuple(
        alternative(pieces.get(one.id or 0) or _piece(one.id, one.data), one.prob)
        for one in entry.top[:top_k]
    )
    return token


def _piece(id: int | None, data: bytes) -> Piece:
    text, hex = piece_text(data)
    return Piece(id=id, text=text or None, hex=hex, special=not data)
