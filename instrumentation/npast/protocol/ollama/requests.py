"""What a request to Ollama asks for, and what npast adds to it and takes out of the response."""

from dataclasses import dataclass
from typing import Any, ClassVar

import msgspec

from npast.protocol.json_access import Json, decode, decode_lazily, mapping, mappings, string
from npast.protocol.llama_server.chats import as_chat, has_media
from npast.protocol.llama_server.requests import Additions
from npast.protocol.routes import Route

_Fields = dict[str, msgspec.Raw]


def full_name(model: object) -> str:
    """Return one spelling for all the names that Ollama takes for a model."""
    name = (string(model) or "").lower().removeprefix("registry.ollama.ai/")
    name = name.removeprefix("library/")
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"


def unloads(body: Json) -> bool:
    return str(body.get("keep_alive")).rstrip("smh") in ("0", "0.0")


def as_native(route: Route, body: Json) -> Json | None:
    """Return the native request that has the same prompt, or `None` if it has images."""
    if route.api == "native":
        return body
    if route.operation == "text_completion":
        return {name: body.get(name) for name in ("model", "prompt", "suffix")}
    if has_media(body):
        return None
    chat = as_chat(route.name, body)
    messages = list(map(_native_message, mappings(chat.get("messages"))))
    return {"model": body.get("model"), "messages": messages, "tools": chat.get("tools")}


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
    """For Ollama, `timings` asks for the counts at the end of a stream."""

    KEYS: ClassVar = {"probs": "logprobs", "timings": "stream_options"}

    def add_to(self, data: bytes) -> bytes:
        fields: dict[str, Any] = msgspec.json.decode(data, type=_Fields)
        if self.probs:
            fields |= {"logprobs": True, "top_logprobs": self.probs}
        if self.timings:
            fields["stream_options"] = {"include_usage": True}
        return msgspec.json.encode(fields)

    def strip(self, data: bytes) -> bytes:
        """Return no bytes for a chunk that the client would not have got at all."""
        if not isinstance(part := decode_lazily(data), dict):
            return data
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
