"""Put tool calls together from the fragments that responses and their chunks hold."""

from msgspec.structs import replace

from npast.protocol.chat import read_call
from npast.protocol.json_access import Json, mapping, mappings, natural
from npast.record import ToolCall

# Which call of the answer, and its name, its id or some more of its arguments.
# A call that comes whole needs no number.
CallFragment = tuple[int | None, ToolCall]


class Calls:
    def __init__(self) -> None:
        self._fragments: dict[int, list[ToolCall]] = {}

    def add(self, fragments: list[CallFragment]) -> None:
        for index, fragment in fragments:
            at = len(self._fragments) if index is None else index
            self._fragments.setdefault(at, []).append(fragment)

    def whole(self) -> tuple[ToolCall, ...]:
        return tuple(
            ToolCall(
                name=next((fragment.name for fragment in fragments if fragment.name), None),
                arguments="".join(fragment.arguments or "" for fragment in fragments),
                id=next((fragment.id for fragment in fragments if fragment.id), None),
            )
            for fragments in self._fragments.values()
        )


def openai_calls(message: Json) -> list[CallFragment]:
    """Read the calls of a message, or of a stream's delta."""
    return [
        (at if (index := natural(call.get("index"))) is None else index, read_call(call))
        for at, call in enumerate(mappings(message.get("tool_calls")))
    ]


def anthropic_calls(body: Json) -> list[CallFragment]:
    """Read the calls of a message, or of a stream's event."""
    index = natural(body.get("index")) or 0
    if (more := mapping(body.get("delta")).get("partial_json")) is not None:
        return [(index, _call(None, None, more))]
    if (block := mapping(body.get("content_block"))).get("type") == "tool_use":
        # Its `input` only holds the place of what the deltas bring.
        return [(index, replace(_block_call(block), arguments=None))]
    blocks = enumerate(mappings(body.get("content")))
    return [(at, _block_call(block)) for at, block in blocks if block.get("type") == "tool_use"]


def responses_calls(response: Json) -> list[CallFragment]:
    """Read the calls of a finished response, which a stream's last event holds too."""
    return [
        (at, _call(item.get("call_id"), item.get("name"), item.get("arguments")))
        for at, item in enumerate(mappings(response.get("output")))
        if item.get("type") == "function_call"
    ]


def _block_call(block: Json) -> ToolCall:
    return _call(block.get("id"), block.get("name"), block.get("input"))


def _call(id: object, name: object, arguments: object) -> ToolCall:
    return read_call({"id": id, "function": {"name": name, "arguments": arguments}})
