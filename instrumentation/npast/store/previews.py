"""The short lines by which a list tells generations apart."""

from npast.record import Generation, spell
from npast.record.markers import last_question
from npast.store.parts import Part

_CHARACTERS = 120
_TOKENS = 64


def answer_preview(generation: Generation) -> str | None:
    """Return the first tool call, or else the start of the answer."""
    if calls := generation.tool_calls:
        return _line(f"{calls[0].name or ''} {calls[0].arguments or ''}")
    if generation.text:
        return _line(generation.text)
    start = next((part.start for part in generation.segments if part.kind != "reasoning"), 0)
    # Over HTTP an end token is not always known to be special.
    end = len(generation.tokens) - (generation.stop_cause == "end_token")
    tokens = generation.tokens[start : min(start + _TOKENS, end)]
    return _line(spell(token for token in tokens if not token.special))


def prompt_preview(parts: list[Part]) -> str | None:
    """Preview a record that has no messages, such as a log's. If its prompt is a chat, use the last
    question, since chats begin with the same system prompt."""
    return _line(_last_question(parts) or _text(parts[:2]))


def _line(text: str) -> str | None:
    words = " ".join(text.lstrip()[: 4 * _CHARACTERS].split())
    return (words[: _CHARACTERS - 1] + "…" if words[_CHARACTERS:] else words) or None


def _last_question(parts: list[Part]) -> str | None:
    """Look from the end in growing steps, since the question is seldom far from there."""
    count = 4
    while not (question := last_question(_text(parts[-count:]))) and count < len(parts):
        count *= 8
    return question


def _text(parts: list[Part]) -> str:
    return b"".join(part.spelled for part in parts).decode(errors="backslashreplace")
