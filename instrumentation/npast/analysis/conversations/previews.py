"""A line that tells one turn of a chat from the others."""

import re

from npast.protocol.chat import Chat
from npast.protocol.settings import storable
from npast.record import Role
from npast.record.markers import asked_in

_LINE, _ARGUMENTS = 120, 60
# Agents wrap what they add to the user's words in tags such as <system-reminder>.
_WRAPPED = re.compile(r"\s*<([\w-]+)>")


def what_is_new(chat: Chat) -> tuple[Role, str | None]:
    """Give the last message's role and start. A tool's result is shown after its call."""
    spoken = (message for message in reversed(chat.messages) if message.role != "system")
    last = next(spoken, chat.messages[-1])
    parts = map(asked_in, last.parts) if last.role == "user" else last.parts
    text = next(filter(None, map(_without_tags, parts)), last.text)
    if last.role == "tool":
        calls = next((message.calls for message in spoken if message.role == "assistant"), ())
        if call := next((c for c in calls if c.id == last.call_id), calls[-1] if calls else None):
            text = f"{call.name} {_line(call.arguments or '', _ARGUMENTS)} → {text[: 8 * _LINE]}"
    return last.role, storable(_line(text, _LINE)) or None


def _without_tags(text: str) -> str:
    for _ in range(16):
        if not (tag := _WRAPPED.match(text)) or f"</{tag[1]}>" not in text:
            break
        text = text.partition(f"</{tag[1]}>")[2]
    return text.strip()


def _line(text: str, length: int) -> str:
    words = " ".join(text.lstrip()[: 4 * length].split())
    return words[: length - 1] + "…" if words[length:] else words
