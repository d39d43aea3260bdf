"""Read Ollama's responses and chunks, and make tokens of what they list."""

import msgspec

from npast.protocol.chat import read_call
from npast.protocol.json_access import Json, each_mapping, mapping, mappings, natural, real, string
from npast.protocol.llama_server.answer import Answer
from npast.protocol.llama_server.entries import Entry, read_entry
from npast.protocol.llama_server.updates import MAX_TOKENS, Update, read_updates
from npast.record import Piece, Token, alternative, piece_text

_BROKEN = "\ufffd".encode()  # What Ollama makes of a part of a character.
_NO_ENTRIES = (
    "Ollama listed no tokens, so they are counted but not shown. It lists them on /api/chat, "
    "/api/generate and /v1/chat/completions."
)
_UNPLACED = (
    "Ollama did not list {} of the tokens, such as those of a stop string or of the marks around "
    "thinking. They are put at the end, so the others' indexes may be too low."
)


def read_ollama(body: Json) -> list[Update]:
    """Whatever the JSON's shape, this does not raise."""
    if "done" not in body:
        updates = read_updates(body)
        for update in updates:
            update.cached = update.cached or None  # An Ollama without that count says 0.
            if not (update.final and update.prompt_count):  # An estimate, or a stand-in 0.
                update.prompt_count = update.count = None
        return updates
    message = mapping(body.get("message"))
    calls = list(map(read_call, mappings(message.get("tool_calls"))))
    texts = {
        "reasoning": string((message or body).get("thinking")),
        "content": string(message.get("content") or body.get("response")),
        "arguments": "".join(call.arguments or "" for call in calls),
    }
    count, reason = natural(body.get("eval_count")), body.get("done_reason")
    update = Update(
        texts={kind: text for kind, text in texts.items() if text},
        calls=[(None, call) for call in calls],
        entries=list(map(read_entry, each_mapping(body.get("logprobs")))),
        final=body["done"] is True,
        count=count if count is None or count <= MAX_TOKENS else None,
        finish_reason=reason if reason in ("stop", "length") else None,
        prompt_count=natural(body.get("prompt_eval_count")),
        cached=natural(body.get("prompt_eval_cached_count")),
        load_ms=milliseconds(body.get("load_duration")),
        prompt_ms=milliseconds(body.get("prompt_eval_duration")),
        predict_ms=milliseconds(body.get("eval_duration")),
    )
    return [update]


def milliseconds(nanoseconds: object) -> float | None:
    value = real(nanoseconds)
    return value / 1e6 if value and value > 0 else None


def listed_token(entry: Entry, index: int, top_k: int | None = None) -> Token:
    piece = _piece(entry.data)
    top = tuple(alternative(_piece(other.data), other.prob) for other in entry.top[:top_k])
    return Token(text=piece.text, hex=piece.hex, index=index, prob=entry.prob, top=top)


def _piece(data: bytes) -> Piece:
    text, hex = piece_text(b"" if _BROKEN in data else data)
    return Piece(text=text or None, hex=hex)


def add_tokens(answer: Answer, update: Update, top_k: int, time_ns: int) -> None:
    generation, tokens = answer.generation, answer.generation.tokens
    live = time_ns if generation.settings.stream else None
    for at, entry in enumerate(update.entries, 1):
        token = listed_token(entry, len(tokens), top_k)
        # Tokens that were held back come together.
        token.time_ns, token.time_estimated = live, bool(live) and at < len(update.entries)
        same = [
            k for k, c in enumerate(entry.top, 1) if (c.data, c.prob) == (entry.data, entry.prob)
        ]
        token.rank = same[0] if same else None
        tokens.append(token)
        generation.prob_kind = "raw"
    if live and update.texts and not tokens:
        tokens.append(Token(index=0, missing=True, time_ns=live, time_estimated=True))


def complete_tokens(answer: Answer) -> None:
    """Add the tokens that were counted but not listed, and what the final counts imply."""
    generation, tokens = answer.generation, answer.generation.tokens
    listed, end_ns = generation.prob_kind is not None, generation.end_ns
    hidden = max((answer.count or 0) - len(tokens), 0)
    # The end token is never listed.
    placed = hidden <= (generation.finish_reason != "length") or not listed
    tokens += [
        Token(index=index, missing=True, time_ns=end_ns, time_estimated=True)
        for index in range(len(tokens), len(tokens) + hidden)
    ]
    if tokens and not listed:
        generation.notes.append(_NO_ENTRIES)
    elif not placed:
        generation.notes.append(_UNPLACED.format(hidden))
    if not (listed and placed) or any(t.text is None and not t.missing for t in tokens):
        generation.text = "\n".join(answer.texts) or None
    asked, n_ctx = generation.prompt.count, generation.runtime.n_ctx or 0
    for at, token in enumerate(tokens):
        token = tokens[at] = msgspec.structs.replace(token)
        if placed and answer.count and asked and asked + at < n_ctx:
            token.n_past = asked + at
    if not generation.settings.stream:
        answer.estimate_times(0, end_ns)
