"""A Responses or Anthropic request as the chat request that the server makes of it.

Only chat requests can go to `/apply-template`. The result is trusted only if its length is the one
that the server reports.
"""

import json
from typing import Any

from npast.protocol.json_access import Json, mapping, mappings, string
from npast.protocol.llama_server.routes import ROUTES

_MEDIA = ("image", "image_url", "input_image", "input_audio")


def as_chat(path: str, body: Json) -> Json:
    api = ROUTES[path].api if path in ROUTES else None
    if api == "anthropic":
        return _from_anthropic(body)
    return _from_responses(body) if api == "responses" else body


def has_media(body: Json) -> bool:
    """Whether a message, or a tool's result within one, holds an image or audio."""
    messages = mappings(body.get("messages") or body.get("input"))
    parts = [part for message in messages for part in mappings(message.get("content"))]
    parts += [inner for part in parts for inner in mappings(part.get("content"))]
    return any(string(part.get("type")) in _MEDIA for part in parts)


def _text(content: object) -> str:
    return string(content) or "".join(string(part.get("text")) or "" for part in mappings(content))


def _call(id: object, name: object, arguments: object) -> Json:
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _chat(body: Json, messages: list[Json], functions: list[Json]) -> Json:
    chat: Json = {name: body[name] for name in ("model", "chat_template_kwargs") if name in body}
    if functions:
        chat["tools"] = [{"type": "function", "function": function} for function in functions]
    return chat | {"messages": messages}


def _from_anthropic(body: Json) -> Json:
    messages: list[Json] = (
        [{"role": "system", "content": _text(body["system"])}] if body.get("system") else []
    )
    for message in mappings(body.get("messages")):
        blocks = mappings(message.get("content"))
        if not blocks:
            messages.append(message)
            continue
        turn: Json = {"role": message.get("role")}
        parts = [block for block in blocks if block.get("type") == "text"]
        if calls := [
            _call(block.get("id"), block.get("name"), _compact(block.get("input")))
            for block in blocks
            if block.get("type") == "tool_use"
        ]:
            turn["tool_calls"] = calls
        if thought := "".join(string(block.get("thinking")) or "" for block in blocks):
            turn["reasoning_content"] = thought
        if parts or calls or thought:
            messages.append(turn | {"content": parts or ""})
        messages += [
            {
                "role": "tool",
                "tool_call_id": b.get("tool_use_id"),
                "content": _text(b.get("content")),
            }
            for b in blocks
            if b.get("type") == "tool_result"
        ]
    functions = [
        {
            "name": tool.get("name"),
            "description": tool.get("description", ""),
            "parameters": mapping(tool.get("input_schema")),
        }
        for tool in mappings(body.get("tools"))
    ]
    return _chat(body, messages, functions)


def _compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _from_responses(body: Json) -> Json:
    messages: list[Json] = (
        [{"role": "system", "content": body["instructions"]}] if body.get("instructions") else []
    )
    if isinstance(body.get("input"), str):
        messages.append({"role": "user", "content": body["input"]})
    for item in mappings(body.get("input")):
        if item.get("type") == "function_call":
            call = _call(item.get("call_id"), item.get("name"), item.get("arguments"))
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant"})
            messages[-1].setdefault("tool_calls", []).append(call)
        elif item.get("type") == "function_call_output":
            output = _text(item.get("output"))
            messages.append(
                {"role": "tool", "tool_call_id": item.get("call_id"), "content": output}
            )
        elif "role" in item:
            parts = [{"type": "text", "text": p.get("text")} for p in mappings(item.get("content"))]
            messages.append({"role": item["role"], "content": parts or _text(item.get("content"))})
    functions = [
        {name: value for name, value in tool.items() if name != "type"}
        | {"strict": tool.get("strict", True)}
        for tool in mappings(body.get("tools"))
    ]
    return _chat(body, messages, functions)
