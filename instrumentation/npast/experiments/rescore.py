"""Force a stored answer through another model, one request for each token.

Each prompt is the last one and a token more, so the server's cache leaves one token to evaluate.
"""

import time
from collections.abc import Callable
from itertools import chain

import msgspec
from msgspec.structs import replace

from npast.errors import UserError
from npast.experiments import origins, responses
from npast.experiments.responses import TOP_K
from npast.experiments.target import Target
from npast.protocol.json_access import Json, mapping, mappings, natural
from npast.protocol.llama_server.entries import Entry, read_entry
from npast.record import MAX_TOP_K, Derived, Generation, Runtime, Token, model_name

# A bias picks the token and leaves the reported probabilities alone. A grammar of ids would do
# too, but can abort the server.
_FORCE = 1000
_STEP: Json = {
    "n_predict": 1,
    "cache_prompt": True,
    "temperature": 0,
    "samplers": ["top_k"],
    "top_k": 1,
    "mirostat": 0,
    "ignore_eos": False,
    "post_sampling_probs": False,
    "backend_sampling": False,
    # Or each response would spell out the whole prompt.
    "response_fields": ["completion_probabilities", "id_slot", "timings", "model"],
}


def scorable(origin: Generation) -> int:
    """Count the tokens that can be scored. Raises `UserError` if none can."""
    origins.prompt_ids(origin)
    unshifted = min((shift.token_index or 0 for shift in origin.shifts), default=len(origin.tokens))
    if not (count := len(origins.answer_ids(origin, unshifted))):
        raise UserError(f"{origin.id} has no token ids for its answer; `npast run` records them")
    return count


async def rescore(target: Target, origin: Generation, step_done: Callable[[], None]) -> Generation:
    tokens, ids = origin.tokens[: scorable(origin)], origins.prompt_ids(origin)
    await target.check_vocabulary(origin)
    if (n_ctx := target.facts.runtime.n_ctx) and len(ids) + len(tokens) > n_ctx:
        needed = len(ids) + len(tokens)
        raise UserError(f"{origin.id} needs a context of {needed:,}, and the server has {n_ctx:,}")
    record = responses.new_record(
        target, origin.prompt.tokens, Derived(kind="rescore", origin=origin.id)
    )
    record.operation, record.settings = origin.operation, replace(origin.settings)
    known = {one.id: one for token in tokens for one in token.top if one.id is not None}
    for token in tokens:
        entry = await _entry(target, record, ids, token)
        record.tokens.append(responses.scored(token, token.index, entry, known, TOP_K))
        record.tokens[-1].n_past = len(ids)
        ids.append(token.id or 0)
        step_done()
    if len(tokens) < len(origin.tokens):
        why = "the context shifted" if origin.shifts else "the source did not reveal a token"
        record.notes.append(f"Only the first {len(tokens):,} tokens are scored: then {why}.")
    if unknown := sum(token.prob is None for token in record.tokens):
        record.notes.append(f"The server gave no probability for {unknown:,} of the tokens.")
    record.outcome, record.end_ns = "ok", time.time_ns()
    return record


async def next_token(
    target: Target, origin: Generation, ids: list[int], word: int, count: int
) -> Entry | None:
    """Give the model's candidates after `ids`. `word` is any token that is whole text."""
    record = Generation(capture="http", derived=Derived(kind="rescore", origin=origin.id))
    return await _step(target, record, ids, word, count)


async def _entry(target: Target, record: Generation, ids: list[int], token: Token) -> Entry | None:
    if not token.hex:
        return await _step(target, record, ids, token.id, TOP_K)
    # A server reports nothing for part of a character, so it is looked up among the alternatives
    # to a whole one.
    known = chain(token.top, record.prompt.tokens)
    words = (one.id for one in known if one.text and not (one.hex or one.special))
    if (word := next(words, None)) is None:
        return None
    entry = await _step(target, record, ids, word, MAX_TOP_K)
    n_vocab = target.facts.runtime.n_vocab
    if entry and n_vocab and all(candidate.id != token.id for candidate in entry.top):
        entry = await _step(target, record, ids, word, n_vocab, token.id)
    return entry


async def _step(
    target: Target,
    record: Generation,
    ids: list[int],
    forced: int | None,
    n_probs: int,
    wanted: int | None = None,
) -> Entry | None:
    assert record.derived
    body = _STEP | {"prompt": ids, "logit_bias": [[forced, _FORCE]], "n_probs": n_probs}
    if record.slot is not None:
        body["id_slot"] = record.slot
    response, _ = await target.complete(body, record.derived)
    if record.slot is None:
        record.slot = natural(response.get("id_slot"))
        record.prompt.cached = natural(mapping(response.get("timings")).get("cache_n"))
        record.model = record.model or model_name(str(response.get("model") or "")) or None
        if "runtime" in response:  # From `npast serve`, which has no /props.
            record.runtime = msgspec.convert(response["runtime"], Runtime)
    if not (entries := mappings(response.get("completion_probabilities"))):
        return None
    entry = read_entry(entries[0])
    for other in mappings(entries[0].get("top_logprobs")) if wanted is not None else ():
        if other.get("id") == wanted:
            return replace(entry, id=wanted, prob=read_entry(other | {"top_logprobs": []}).prob)
    return entry
