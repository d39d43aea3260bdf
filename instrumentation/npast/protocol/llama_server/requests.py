"""What a request asks for, what npast adds to it, and how that is taken out of the response."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import msgspec

from npast.protocol.json_access import Json, first_natural, mapping, mappings
from npast.record import Operation

# Each path that generates, and the usual name of its route.
ROUTES = {
    "/completion": "/completion",
    "/completions": "/completion",
    "/infill": "/infill",
    "/v1/completions": "/v1/completions",
    "/v1/chat/completions": "/v1/chat/completions",
    "/chat/completions": "/v1/chat/completions",
    "/api/chat": "/v1/chat/completions",
    "/v1/responses": "/v1/responses",
    "/responses": "/v1/responses",
    "/v1/messages": "/v1/messages",
}
_WITHOUT_ENTRIES = ("/v1/responses", "/v1/messages")
MAX_ANSWERS = 1024


def operation(route: str) -> Operation:
    return "text_completion" if route in ("/completion", "/infill", "/v1/completions") else "chat"


def prompts(route: str, body: Json) -> list[Any]:
    """A completion's prompts: each a string, or a list of ids and strings."""
    prompt = body.get("prompt") if route in ("/completion", "/v1/completions") else None
    if isinstance(prompt, list) and prompt and not any(type(part) is int for part in prompt):
        return prompt
    return [prompt]


def answers_per_prompt(body: Json) -> int:
    return first_natural(body.get("n_cmpl"), body.get("n")) or 1


@dataclass(frozen=True)
class Additions:
    probs: int = 0
    timings: bool = False
    # The client's `response_fields`. The server is asked for all, and npast picks these.
    fields: tuple[str, ...] = ()

    # The key of the request that each of the above changes.
    KEYS: ClassVar = {
        "probs": "n_probs",
        "timings": "timings_per_token",
        "fields": "response_fields",
    }

    @classmethod
    def wanted(cls, route: str, body: Json, probs: int) -> "Additions":
        """A client that asks for probabilities itself gets just what it asked for."""
        if route in _WITHOUT_ENTRIES or not body:
            return cls()
        # n_probs, since `logprobs` is refused together with tools in a stream.
        asked = body.get("n_probs") or body.get("logprobs")
        timings = body.get("stream") is True and not body.get("timings_per_token")
        # The server's own routes put a running count on each chunk anyway.
        timings = timings and route.startswith("/v1/")
        return cls(0 if asked else probs, timings, response_fields(route, body))

    def __bool__(self) -> bool:
        return bool(self.probs or self.timings or self.fields)

    @property
    def keys(self) -> set[str]:
        return {key for name, key in self.KEYS.items() if getattr(self, name)}

    def without(self, keys: Collection[str]) -> Self:
        unset = {name: getattr(Additions(), name) for name, key in self.KEYS.items() if key in keys}
        return replace(self, **unset)

    def add_to(self, data: bytes) -> bytes:
        """The other values keep their bytes. Their order counts too: it shapes a grammar."""
        fields: dict[str, Any] = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
        if self.probs:
            fields["n_probs"] = self.probs
        if self.timings:
            fields["timings_per_token"] = True
        if self.fields:
            del fields["response_fields"]
        return msgspec.json.encode(fields)

    def remove_from(self, response: Any) -> None:
        for body in mappings(response if isinstance(response, list) else [response]):
            choices, settings = (
                mappings(body.get("choices")),
                mapping(body.get("generation_settings")),
            )
            if self.probs:
                body.pop("completion_probabilities", None)
                for choice in choices:
                    if "text" in choice:
                        choice["logprobs"] = None
                    else:
                        choice.pop("logprobs", None)
                if "n_probs" in settings:
                    settings["n_probs"] = 0
            if self.timings:
                ongoing = choices and not any(choice.get("finish_reason") for choice in choices)
                if ongoing or body.get("stop") is False:
                    body.pop("timings", None)
                if "timings_per_token" in settings:
                    settings["timings_per_token"] = False
            if "__verbose" in body:
                self.remove_from(body["__verbose"])
            if self.fields and body.get("stop") is True:
                picked = _pick(body, self.fields)
                body.clear()
                body.update(picked)


def response_fields(route: str, body: Json) -> tuple[str, ...]:
    """The paths that a client wants of the last chunk; empty for all of it."""
    paths = body.get("response_fields") if route in ("/completion", "/infill") else None
    valid = isinstance(paths, list) and all(isinstance(path, str) for path in paths)
    return tuple(paths or ()) if valid else ()


def _pick(body: Json, paths: tuple[str, ...]) -> Json:
    picked = {}
    for path in paths:
        *parents, name = path.split("/")
        holder = body
        for parent in parents:
            holder = mapping(holder.get(parent))
        if name in holder:
            picked[path] = holder[name]
    return picked


def read_request(data: bytes) -> Json:
    """Empty for a body that is no JSON object, which the server will refuse in its own words.
    Raises `RecursionError` for one that is nested too deeply."""
    try:
        return msgspec.json.decode(data, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeError):
        return {}
