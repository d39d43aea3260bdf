"""OpenAI's responses, as llama-cpp-python makes them, with `logprobs` from the capture."""

import codecs
import math
from collections.abc import Iterator
from typing import Any

from llama_cpp.server.model import LlamaProxy

from npast.protocol.json_access import Json
from npast.record import Alternative, Generation, Token
from npast.sources.python.call import Call
from npast.web.serve.requests import ChatRequest, Completion

_IMPOSSIBLE = -9999.0  # OpenAI's stand-in for the logarithm of zero.


def logprob(piece: Token | Alternative) -> float | None:
    return None if piece.prob is None else math.log(piece.prob) if piece.prob else _IMPOSSIBLE


def entry(piece: Token | Alternative) -> Json:
    return {"token": piece.text, "bytes": list(piece.data), "logprob": logprob(piece)}


class Cursor:
    """Which tokens a response's text has covered. Text is held back, so it lags behind them."""

    def __init__(self, generation: Generation) -> None:
        self._generation = generation
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="ignore")  # As the library's.
        self._next = self._offset = self._sent = 0

    def take(self, text: str, last: bool) -> list[tuple[Token, int]]:
        """Those that start within `text`, each with its offset in the whole answer."""
        self._sent += len(text)
        tokens, cause = self._generation.tokens, self._generation.stop_cause
        rest = last and cause != "stop_string"
        taken = []
        while self._next < len(tokens) - (cause == "end_token") and (
            rest or self._offset < self._sent
        ):
            token = tokens[self._next]
            taken.append((token, self._offset))
            self._offset += 0 if token.special else len(self._decoder.decode(token.data))
            self._next += 1
        return taken


def parts(call: Call, body: Completion | ChatRequest, proxy: LlamaProxy) -> Iterator[Json]:
    """The library's response, or each of its chunks."""
    llama = call.llama
    create: Any = (
        llama.create_chat_completion if isinstance(body, ChatRequest) else llama.create_completion
    )
    result = create(**body.arguments(proxy))
    for part in result if body.stream else [result]:
        call.answered(part)
        yield part


def answer(body: Completion | ChatRequest, proxy: LlamaProxy, call: Call) -> Iterator[Json]:
    generation, count = call.generation, body.alternatives
    cursor, part = Cursor(generation), {}
    for part in parts(call, body, proxy):
        choice = part["choices"][0]
        if count is not None:
            taken = cursor.take(_text(choice), last=bool(choice["finish_reason"]))
            if isinstance(body, ChatRequest):
                choice["logprobs"] = _chat_logprobs(taken, count)
            else:
                start = len(body.prompt) if isinstance(body.prompt, str) else 0
                choice["logprobs"] = _completion_logprobs(taken, count, start)
        if not body.stream:
            part["usage"] = _usage(generation)
        yield part
    if body.stream and body.stream_options.include_usage:
        yield part | {"choices": [], "usage": _usage(generation)}


def _text(choice: Json) -> str:
    message = choice.get("message") or choice.get("delta") or {}
    calls = (call["function"].get("arguments") or "" for call in message.get("tool_calls") or ())
    return choice.get("text") or message.get("content") or "".join(calls)


def _chat_logprobs(taken: list[tuple[Token, int]], count: int) -> Json:
    content = [entry(t) | {"top_logprobs": list(map(entry, t.top[:count]))} for t, _ in taken]
    return {"content": content, "refusal": None}


def _completion_logprobs(taken: list[tuple[Token, int]], count: int, start: int) -> Json:
    return {
        "tokens": [token.text for token, _ in taken],
        "text_offset": [start + offset for _, offset in taken],
        "token_logprobs": [logprob(token) for token, _ in taken],
        "top_logprobs": [
            {other.text: logprob(other) for other in token.top[:count]}
            | {token.text: logprob(token)}
            for token, _ in taken
        ],
    }


def _usage(generation: Generation) -> Json:
    """Every sampled token counts, as in the span, the metrics and llama-server."""
    asked, answered = generation.prompt.count or 0, len(generation.tokens)
    return {
        "prompt_tokens": asked,
        "completion_tokens": answered,
        "total_tokens": asked + answered,
        "prompt_tokens_details": {"cached_tokens": generation.prompt.cached or 0},
    }
