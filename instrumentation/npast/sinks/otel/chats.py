"""A chat's messages as the GenAI conventions write them, for back ends that show the chat."""

from collections.abc import Iterator

from npast.pipeline.options import SpanPrompt
from npast.protocol.chat import Chat, Message, Reply
from npast.protocol.json_access import Json, decode
from npast.protocol.settings import storable
from npast.record import Generation, to_json
from npast.sinks.otel.attributes import MAX_TEXT, Attributes

# The size of one attribute. Badger takes 65,000 bytes, counted as JSON, which can double it.
_MOST_BYTES = 28_000


def chat_attributes(
    generation: Generation, chat: Chat, reply: Reply, extent: SpanPrompt
) -> Attributes:
    """Return the answer, and as many of the newest messages as fit, as attributes."""
    values: Attributes = {}
    kept: list[bytes] = []
    room = _MOST_BYTES
    for message in reversed(chat.messages if extent != "none" else []):
        if extent == "new" and kept and message.role == "assistant":
            break
        written = _written(message, {})
        if (room := room - _size(written) - 1) < 0:
            break
        kept.append(written)
    if kept:
        values["gen_ai.input.messages"] = f"[{b','.join(reversed(kept)).decode()}]"
    if omitted := len(chat.messages) - len(kept):
        values["npast.input.messages_omitted"] = omitted
    if reply.content or reply.reasoning or generation.tool_calls:
        answer = Message("assistant", (reply.content,), reply.reasoning, generation.tool_calls)
        reason = generation.finish_reason or ("stop" if generation.outcome == "ok" else "error")
        ending = {"finish_reason": "tool_call" if reason == "tool_calls" else reason}
        values["gen_ai.output.messages"] = f"[{_written(answer, ending).decode()}]"
    return values


def _written(message: Message, more: Json) -> bytes:
    """Return the message as JSON, with its texts cut until it fits."""
    limit = MAX_TEXT
    while True:
        parts = list(_parts(message, limit))[: max(limit // 8, 1)]
        written = to_json({"role": message.role, "parts": parts} | more)
        if _size(written) < _MOST_BYTES - 2:
            return written
        limit //= 4


def _size(written: bytes) -> int:
    """Count as Jaeger does, whose JSON writes each of `<`, `>` and `&` as six bytes."""
    return len(written) + 2 * sum(map(written.count, (b"<", b">", b"&")))


def _parts(message: Message, limit: int) -> Iterator[Json]:
    def cut(text: str | None) -> str | None:
        return text and storable(text[:limit] + "…" * (len(text) > limit))

    if message.reasoning:
        yield {"type": "reasoning", "content": cut(message.reasoning)}
    if message.role == "tool":
        id, response = cut(message.call_id), cut(message.text)
        yield {"type": "tool_call_response", "id": id, "response": response}
    elif message.text:
        yield {"type": "text", "content": cut(message.text)}
    for call in message.calls:
        text = cut(call.arguments)
        parsed = decode(text or "")
        arguments = text if parsed is None else parsed
        yield {
            "type": "tool_call",
            "id": cut(call.id),
            "name": cut(call.name),
            "arguments": arguments,
        }
