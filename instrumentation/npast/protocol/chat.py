"""A chat's messages and tools in one shape, whichever API they came through."""

from typing import Any

import msgspec
from msgspec import Struct

from npast.protocol.json_access import Json, mapping, mappings, string
from npast.protocol.llama_server.chats import as_chat
from npast.protocol.settings import storable
from npast.record import Role, ToolCall

_ROLES: dict[str | None, Role] = {
    "system": "system",
    "developer": "system",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}


class Message(Struct, gc=False):
    role: Role
    parts: tuple[str, ...] = ()  # Its texts, which each server joins in its own way.
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()
    call_id: str | None = None  # The id of the call whose result this is.

    @property
    def text(self) -> str:
        return "\n".join(self.parts)


class Tool(Struct):
    name: str
    description: str
    schema: Any


class Chat(Struct):
    messages: list[Message]
    tools: list[Tool]


class Reply(Struct, frozen=True):
    """What the client received, which its tokens do not show. It is never stored."""

    content: str = ""
    reasoning: str = ""
    # When the client left or had it all. An engine goes on until it sees that the client left.
    ended_ns: int | None = None


NO_REPLY = Reply()


def read_chat(route: str, body: Json) -> Chat | None:
    """`None` if it has no messages. Whatever the body's shape, this does not raise."""
    try:
        chat = as_chat(route, body)
    except RecursionError:
        return None
    functions = [mapping(tool.get("function")) for tool in mappings(chat.get("tools"))]
    tools = [
        Tool(name, string(function.get("description")) or "", function.get("parameters"))
        for function in functions + mappings(chat.get("functions"))
        if (name := string(function.get("name")))
    ]
    messages = list(map(_message, mappings(chat.get("messages"))))
    return Chat(messages, tools) if messages else None


def read_call(call: Json) -> ToolCall:
    """Read a call in OpenAI's shape, or in Ollama's, whose arguments are an object."""
    function = mapping(call.get("function"))
    name, id = string(function.get("name")), string(call.get("id"))
    return ToolCall(
        name=name and storable(name),
        arguments=_as_text(function.get("arguments")),
        id=id and storable(id),
    )


def _message(message: Json) -> Message:
    content, calls = message.get("content"), message.get("tool_calls")
    if isinstance(content, str):
        parts: tuple[str, ...] = (content,)
    else:
        parts = tuple(filter(None, (string(part.get("text")) for part in mappings(content))))
    return Message(
        _ROLES.get(string(message.get("role")), "user"),
        parts,
        string(message.get("reasoning_content") or message.get("thinking")) or "",
        tuple(map(read_call, mappings(calls))) if calls else (),
        string(message.get("tool_call_id")),
    )


def _as_text(arguments: object) -> str | None:
    if isinstance(arguments, str):
        return storable(arguments)
    try:
        return None if arguments is None else msgspec.json.encode(arguments).decode()
    except (TypeError, ValueError, RecursionError):  # In process, it can be any object.
        return None
