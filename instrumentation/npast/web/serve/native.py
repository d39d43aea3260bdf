"""llama-server's `/completion`, in its own shape, with an entry for every sampled token."""

from collections.abc import Iterator, Sequence

import msgspec
from llama_cpp.server.model import LlamaProxy

from npast.protocol.json_access import Json
from npast.record import Generation, Token
from npast.sources.python.call import Call
from npast.web.serve.openai import entry, parts
from npast.web.serve.requests import NativeCompletion

_STOP_TYPES = {"end_token": "eos", "stop_string": "word"}


def answer(body: NativeCompletion, proxy: LlamaProxy, call: Call) -> Iterator[Json]:
    generation, sent, text = call.generation, 0, ""
    for part in parts(call, body, proxy):
        content, tokens = part["choices"][0]["text"], generation.tokens[sent:]
        text += content
        if body.stream and (content or tokens):
            sent += len(tokens)
            yield _chunk(body, generation, content, tokens) | {"stop": False}
    whole = ("", ()) if body.stream else (text, generation.tokens)
    yield _chunk(body, generation, *whole) | _ending(generation, text)


def _chunk(
    body: NativeCompletion, generation: Generation, content: str, tokens: Sequence[Token]
) -> Json:
    chunk: Json = {
        "index": 0,
        "content": content,
        "tokens": [token.id for token in tokens] if body.stream or body.return_tokens else [],
        "id_slot": 0,
        "tokens_predicted": len(generation.tokens),
        "tokens_evaluated": generation.prompt.count,
    }
    if body.n_probs and tokens:
        chunk["completion_probabilities"] = [
            {"id": token.id, **entry(token)}
            | {"top_logprobs": [{"id": top.id, **entry(top)} for top in token.top[: body.n_probs]]}
            for token in tokens
        ]
    return chunk


def _ending(generation: Generation, text: str) -> Json:
    settings, spelled = generation.settings, generation.answer_text
    stopped = generation.stop_cause == "stop_string"
    return {
        "stop": True,
        "model": generation.model,
        "generation_settings": msgspec.to_builtins(settings)
        | {"n_predict": settings.max_tokens or -1},
        "prompt": generation.prompt_text,
        "has_new_line": "\n" in text,
        "truncated": generation.stop_cause == "context_full",
        "stop_type": _STOP_TYPES.get(generation.stop_cause or "", "limit"),
        "stopping_word": next((stop for stop in settings.stop if stopped and stop in spelled), ""),
        "tokens_cached": generation.tokens[-1].n_past,
        "timings": _timings(generation),
    } | ({"runtime": generation.runtime} if generation.derived else {})


def _timings(generation: Generation) -> Json:
    prompt, tokens = generation.prompt, generation.tokens
    first, last = tokens[0].time_ns or 0, tokens[-1].time_ns or 0
    evaluated = (prompt.count or 0) - (prompt.cached or 0)
    prompt_ms = (first - (generation.admitted_ns or first)) / 1e6
    return (
        {"cache_n": prompt.cached, "prompt_n": evaluated, "predicted_n": len(tokens)}
        | _rates("prompt", prompt_ms, evaluated)
        # The first token is the prompt's work.
        | _rates("predicted", (last - first) / 1e6, len(tokens) - 1)
    )


def _rates(phase: str, milliseconds: float, steps: int) -> Json:
    known = steps > 0 and milliseconds > 0
    return {
        f"{phase}_ms": milliseconds,
        f"{phase}_per_token_ms": milliseconds / steps if known else None,
        f"{phase}_per_second": 1000 * steps / milliseconds if known else None,
    }
