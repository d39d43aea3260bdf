"""What a request had beside its prompt: all that constrained the answer, and the tools' sizes."""

from contextlib import suppress
from typing import Any

import msgspec

from npast.protocol.chat import Chat
from npast.protocol.json_access import Json, mapping
from npast.protocol.settings import storable
from npast.record import Prompt

_LONGEST = 2**16  # Characters of one constraint. A longer one is not kept.
_MOST_TOOLS = 256


def constraints_in(body: Json, chat: Chat | None) -> dict[str, str]:
    """Give the grammar as it is, and the others as JSON, by the names that llama-server takes."""
    shape = mapping(body.get("response_format"))
    schema = mapping(shape.get("json_schema")).get("schema") or shape.get("schema")
    found = {
        "json_schema": body.get("json_schema") or schema,
        "logit_bias": body.get("logit_bias"),
    }
    if shape.get("type") == "json_object" and not found["json_schema"]:
        found["json_schema"] = {"type": "object"}
    texts = {"grammar": storable(body["grammar"])} if isinstance(body.get("grammar"), str) else {}
    # In process a value can be any object, and anywhere it can be nested too deeply.
    with suppress(TypeError, ValueError, RecursionError):
        if chat and chat.tools:
            found["tools"] = [
                {"name": tool.name, "parameters": _undescribed(tool.schema)} for tool in chat.tools
            ]
        texts |= {name: msgspec.json.encode(one).decode() for name, one in found.items() if one}
    return {name: text for name, text in texts.items() if 0 < len(text) <= _LONGEST}


def _undescribed(schema: Any) -> Any:
    """Descriptions are most of a schema, and no part of its grammar."""
    if isinstance(schema, dict):
        kept = (
            pair for pair in schema.items() if pair[0] != "description" or type(pair[1]) is not str
        )
        return {key: _undescribed(value) for key, value in kept}
    return list(map(_undescribed, schema)) if isinstance(schema, list) else schema


def tool_tokens(chat: Chat | None, prompt: Prompt) -> dict[str, int]:
    """Share the tokens of the prompt's list of tools out among them, by their lengths."""
    tokens = prompt.segment_tokens().get("tools")
    if not (chat and tokens and 0 < len(chat.tools) <= _MOST_TOOLS):
        return {}
    lengths = {
        storable(tool.name[:128]): len(tool.name) + len(tool.description) + len(str(tool.schema))
        for tool in chat.tools
    }
    total = sum(lengths.values())
    return {name: tokens * length // total for name, length in lengths.items()}
