"""A branch's kept tokens go to the server as prompt. This does what it would do for an answer."""

import codecs

from npast.experiments.rescore import next_token
from npast.experiments.target import BadRequest, Target
from npast.protocol.json_access import Json
from npast.record import Derived, Generation, Piece, StopCause, piece_text, spell

_CANDIDATES = 200


async def whole_characters(
    target: Target, origin: Generation, ids: list[int], given: list[Piece]
) -> list[Piece]:
    """Go on with the model's favourites until the last character is whole. The server refuses an
    answer that begins inside one. `ids` are the prompt's."""
    given = given.copy()
    words = (one.id for one in origin.prompt.tokens if one.text and not (one.hex or one.special))
    while (begun := _unfinished(b"".join(one.data for one in given[-4:]))) and (
        word := next(words, None)
    ):
        entry = await next_token(
            target, origin, [*ids, *(one.id or 0 for one in given)], word, _CANDIDATES
        )
        fitting = (one for one in (entry.top if entry else ()) if _goes_on(begun, one.data))
        if (best := next(fitting, None)) is None:
            break
        text, hex = piece_text(best.data)
        given.append(Piece(id=best.id, text=text, hex=hex))
    return given


def _unfinished(data: bytes) -> bytes:
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    decoder.decode(data)
    return decoder.getstate()[0]


def _goes_on(begun: bytes, data: bytes) -> bool:
    try:
        codecs.getincrementaldecoder("utf-8")().decode(begun + data)
    except UnicodeDecodeError:
        return False
    return bool(data)


async def ending(
    target: Target, origin: Generation, given: list[Piece], body: Json
) -> StopCause | None:
    """Say why the answer ends with these tokens, if it does."""
    last = given[-1]
    if (last.special or not last.text) and await target.is_end_token(last.id or 0, _step(origin)):
        return "end_token"
    before, text = spell(given[:-1]), spell(given)
    stops = [body["stop"]] if isinstance(body.get("stop"), str) else body.get("stop") or ()
    if any(isinstance(stop, str) and stop in text and stop not in before for stop in stops):
        return "stop_string"
    return "max_tokens" if body["n_predict"] == 0 else None


async def grammar_after(
    target: Target, origin: Generation, given: list[Piece], grammar: Json
) -> Json:
    """Give the fields that hold the rest of the answer to its grammar, if the server can do that.

    llama-server leads a tool's or a schema's grammar through `generation_prompt` first.
    """
    text = spell(given)
    # An end token that a grammar does not expect would abort the server.
    if not grammar or target.engine != "llama-server" or await target.has_special_tokens(text):
        return {}
    fields = grammar | {"generation_prompt": text, "grammar_type": "tool_calls"}
    try:
        probe = {"prompt": [given[-1].id], "n_predict": 0, "cache_prompt": False}
        await target.complete(fields | probe, _step(origin))
    except BadRequest:  # The token that was put in breaks the grammar.
        return {}
    return fields


def _step(origin: Generation) -> Derived:
    """A server under npast does not record a step of a rescoring."""
    return Derived(kind="rescore", origin=origin.id)
