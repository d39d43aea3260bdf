"""What a request to Ollama asks for, and what npast adds to it and takes out of the response."""

from dataclasses import dataclass
from typing import Any, ClassVar

import msgspec

from npast.protocol.json_access import Json, decode, mapping, mappings, string
from npast.protocol.llama_server.chats import as_chat, has_media
from npast.protocol.llama_server.requests import Additions
from npast.protocol.settings import read_settings
from npast.record import Operation, Settings

ROUTES: dict[str, Operation] = {
    "/api/chat": "chat",
    "/api/generate": "text_completion",
    "/v1/chat/completions": "chat",
    "/v1/completions": "text_completion",
    "/v1/responses": "chat",
    "/v1/messages": "chat",
}
_WITH_LOGPROBS = ("/api/chat", "/api/generate", "/v1/chat/completions")
_WITH_USAGE_ON_REQUEST = ("/v1/chat/completions", "/v1/completions")
_MAX_TOP = 20
_RENAMED = {"num_predict": "max_tokens", "num_keep": "n_keep"}
# With another value for one of these, Ollama loads the model again.
_LOAD_OPTIONS = ("num_ctx", "num_batch", "num_gpu", "main_gpu", "num_thread", "use_mmap")
_Fields = dict[str, msgspec.Raw]


def is_native(route: str) -> bool:
    return route.startswith("/api/")


def generates(route: str, body: Json) -> bool:
    """Without input, a request only loads or unloads its model."""
    has_input = not is_native(route) or body.get("messages") or body.get("prompt")
    return bool(has_input) and not body.get("_debug_render_only")


def full_name(model: object) -> str:
    """The one spelling of the many that Ollama takes for a model."""
    name = (string(model) or "").lower().removeprefix("registry.ollama.ai/")
    name = name.removeprefix("library/")
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"


def unloads(body: Json) -> bool:
    return str(body.get("keep_alive")).rstrip("smh") in ("0", "0.0")


def load_key(body: Json) -> str:
    """Requests with the same key can share a loaded model."""
    options = map(mapping(body.get("options")).get, _LOAD_OPTIONS)
    return repr([full_name(body.get("model")), unloads(body), body.get("shift"), *options])


def settings_of(route: str, body: Json) -> Settings:
    """Only what the request says. The model's own defaults are not known."""
    settings = Settings(stream=is_native(route))
    if is_native(route):
        options = {_RENAMED.get(key, key): v for key, v in mapping(body.get("options")).items()}
        own = {"stream": body.get("stream"), "tools": body.get("tools")}
        body = options | own | {"grammar": body.get("format")}
    read_settings(body, settings, "llama-server")
    return settings


def as_native(route: str, body: Json) -> tuple[str, Json] | None:
    """The request that Ollama makes of this one, as far as its prompt goes. `None` with images."""
    if is_native(route):
        return route, body
    if route == "/v1/completions":
        return "/api/generate", {name: body.get(name) for name in ("model", "prompt", "suffix")}
    if has_media(body):
        return None
    chat = as_chat(route, body)
    messages = list(map(_native_message, mappings(chat.get("messages"))))
    return "/api/chat", {
        "model": body.get("model"),
        "messages": messages,
        "tools": chat.get("tools"),
    }


def _native_message(message: Json) -> Json:
    content = message.get("content")
    parts = (string(part.get("text")) or "" for part in mappings(content))
    functions = [mapping(call.get("function")) for call in mappings(message.get("tool_calls"))]
    return {
        "role": message.get("role"),
        "content": string(content) or "".join(parts),
        "thinking": message.get("reasoning") or message.get("reasoning_content"),
        "tool_calls": [
            {"function": f | {"arguments": mapping(decode(string(f.get("arguments")) or ""))}}
            for f in functions
        ],
    }


@dataclass(frozen=True)
class OllamaAdditions(Additions):
    """`timings` stands for a stream's closing counts."""

    KEYS: ClassVar = {"probs": "logprobs", "timings": "stream_options"}

    @classmethod
    def wanted(cls, route: str, body: Json, probs: int) -> "OllamaAdditions":
        if not body or full_name(body.get("model")).endswith("cloud"):
            return cls()
        asked = body.get("logprobs") or body.get("top_logprobs") or route not in _WITH_LOGPROBS
        counted = mapping(body.get("stream_options")).get("include_usage")
        usage = route in _WITH_USAGE_ON_REQUEST and body.get("stream") is True and not counted
        return cls(0 if asked else min(probs, _MAX_TOP), usage)

    def add_to(self, data: bytes) -> bytes:
        fields: dict[str, Any] = msgspec.json.decode(data, type=_Fields)
        if self.probs:
            fields |= {"logprobs": True, "top_logprobs": self.probs}
        if self.timings:
            fields["stream_options"] = {"include_usage": True}
        return msgspec.json.encode(fields)

    def stripped(self, data: bytes, part: Json) -> bytes:
        """`data`, which decodes to `part`, as the client would have got it; empty if not at all."""
        if self.timings and part.get("choices") == []:
            return b""
        if self.probs and _is_only_logprobs(part):
            return b""
        fields: dict[str, Any] = msgspec.json.decode(data, type=_Fields)
        if self.timings:
            fields.pop("usage", None)
        if self.probs:
            fields.pop("logprobs", None)
        if self.probs and mappings(part.get("choices")):
            fields["choices"] = msgspec.json.decode(fields["choices"], type=list[_Fields])
            for choice in fields["choices"]:
                choice.pop("logprobs", None)
        return msgspec.json.encode(fields) + data[len(data.rstrip()) :]


def _is_only_logprobs(part: Json) -> bool:
    """Such chunks come while a parser holds text back, as for a tool call."""
    holder = [*mappings(part.get("choices")), part][0]
    message = mapping(holder.get("delta") or holder.get("message")) or holder
    said = ("content", "response", "thinking", "reasoning", "tool_calls")
    ends = holder.get("done") or holder.get("finish_reason")
    return bool(holder.get("logprobs")) and not ends and not any(map(message.get, said))
