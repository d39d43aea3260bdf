"""Find each of a request's messages in the prompt that its template made of them.

The messages say what is there. Markers only place a boundary within the few tokens between two.
"""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from msgspec.structs import replace

from npast.analysis.conversations.digests import without_reasoning
from npast.analysis.conversations.turn import MessageIndices
from npast.protocol.chat import Chat, Message, Tool
from npast.record import Pieces, Segment, SegmentKind
from npast.record.markers import END_TEXTS, FAMILIES, GEMMA_4, HARMONY, TOOL_CALLS

_MOST_TEMPLATE_BYTES = 8192  # More than any template writes between two messages, its tools aside.
_SHORT_BYTES = 32


def _any_of(markers: Iterator[str] | Sequence[str]) -> bytes:
    return b"|".join(re.escape(marker.encode()) for marker in markers)


_KNOWN = (*FAMILIES, HARMONY, GEMMA_4)
_PART_ENDS = ("<|END_RESPONSE|>", "<tool_response|>", "[/TOOL_RESULTS]", "<｜tool▁output▁end｜>")
_ENDS = [*END_TEXTS, *_PART_ENDS, *(end for family in _KNOWN for end in family.ends)]
_END = re.compile(b"(?:%b)\\s*" % _any_of(_ENDS))
_ROLE = re.compile(_any_of(role for family in _KNOWN for role in family.roles))
_CALL_END = re.compile(b"(?:%b)\\s*" % _any_of([end for _, end in TOOL_CALLS if end]))
# Not <function=name>, which is how some templates name a tool.
_MARKER = re.compile(rb"<[^\s<>=]{1,40}>|\[/?[A-Z_]{1,24}\]")
_WORD = re.compile(rb"\w")


class _Span(NamedTuple):
    """Where a message's own text lies, in bytes."""

    kind: SegmentKind
    message: int | None  # Its index in the request.
    start: int
    end: int


def prompt_segments(
    chat: Chat, prompt: Pieces, known: Sequence[Segment], indices: MessageIndices
) -> tuple[tuple[Segment, ...], MessageIndices]:
    """Give the segments and the message in each, or none unless every message is found.

    `known` are segments that hold for this prompt too, so only what follows them is read.
    """
    first = known[-1].end if known else 0
    begin = max(
        (index + 1 for index in indices if index is not None),
        default=0,
    )
    parts = prompt[first:].parts()
    text, ends = b"".join(parts), list(accumulate(map(len, parts)))
    tools = [] if any(segment.kind == "tools" for segment in known) else chat.tools
    spans = _locate(text, chat.messages, begin, tools)
    if not spans:  # Some templates write the words that go with a call after its result.
        wordless = [replace(m, parts=()) if m.calls else m for m in chat.messages]
        spans = _locate(text, wordless, begin, tools)
    if not spans:
        return (), []
    segments, indices = list(known), list(indices)
    cuts = _cuts(text, spans, tools, leading=not known)
    offsets = [*(offset for _, _, offset in cuts[1:]), len(text)]
    for (kind, index, _), offset in zip(cuts, offsets, strict=True):
        start, end = segments[-1].end if segments else 0, first + bisect_right(ends, offset)
        if end > start:
            segments.append(Segment(kind=kind, start=start, end=end))
            indices.append(index)
    return tuple(segments), indices


def _locate(
    text: bytes, messages: list[Message], begin: int, tools: list[Tool]
) -> list[_Span] | None:
    # Some templates put the system prompt into the last question: such a prompt has no segments.
    reach = _MOST_TEMPLATE_BYTES + (len(text) if tools else 0)
    spans, position = [], 0
    for index in range(begin, len(messages)):
        message, places = messages[index], []
        # A template may leave these out, or write them in its own way.
        slack = 2 * sum(len(call.arguments or "") for call in message.calls)
        slack += 4 * (len(message.reasoning) + sum(map(len, message.parts)))
        for needed, piece in _texts(message):
            if found := _find(text, piece, position, reach + slack):
                places.append(found)
                position = found[1]
            elif needed:
                return None
        if places:
            spans.append(_Span(message.role, index, places[0][0], position))
            reach = _MOST_TEMPLATE_BYTES + slack + (len(text) if tools else 0)
    return spans


def _texts(message: Message) -> Iterator[tuple[bool, str]]:
    """Yield the message's texts in order, each with whether every template writes it."""
    answer = message.role == "assistant"
    for part in message.parts:
        if part := without_reasoning(part) if answer else part.strip():
            yield not message.calls, part
    for call in message.calls:
        if call.name:
            yield False, call.name


def _find(text: bytes, piece: str, start: int, reach: int) -> tuple[int, int] | None:
    wanted = piece.encode(errors="surrogatepass")
    found = _find_bytes(text, wanted, start, reach)
    if found is None:  # Some templates write a tool's result as a JSON string.
        escaped = json.dumps(piece, ensure_ascii=False)[1:-1].encode(errors="surrogatepass")
        found = _find_bytes(text, escaped, start, reach) if escaped != wanted else None
    return found


def _find_bytes(text: bytes, wanted: bytes, start: int, reach: int) -> tuple[int, int] | None:
    limit = start + reach + len(wanted)
    for _ in range(1000):
        if (at := text.find(wanted, start, limit)) < 0:
            break
        if len(wanted) >= _SHORT_BYTES or _stands_alone(text, at, at + len(wanted)):
            return at, at + len(wanted)
        start = at + 1
    return None


def _stands_alone(text: bytes, start: int, end: int) -> bool:
    """Whether a match is not merely a part of a word or of a marker."""
    if start and _WORD.match(text, start - 1) and _WORD.match(text, start):
        return False
    if _WORD.match(text, end - 1) and _WORD.match(text, end):
        return False
    markers = _MARKER.finditer(text, max(start - 42, 0), end + 42)
    return not any(marker.start() < start < marker.end() for marker in markers)


def _cuts(
    text: bytes, spans: list[_Span], tools: list[Tool], leading: bool
) -> list[tuple[SegmentKind, int | None, int]]:
    """List each segment's kind, its message and its first byte."""
    cuts: list[tuple[SegmentKind, int | None, int]] = []
    previous: _Span | None = None
    for span in [*spans, _Span("assistant", None, len(text), len(text))]:
        after = previous.end if previous else 0
        listed = _tools_in(text, after, span, tools) if tools else None
        before_answers = previous.kind in ("system", "user") if previous else leading
        if not before_answers and span.kind != "user":
            listed = None  # These are calls.
        cut = _cut(text, listed[1] if listed else after, span.start, span.kind == "tool")
        if listed:
            own_turn = _END.search(text, after, listed[0])
            cuts.append(("tools", None, own_turn.end() if own_turn and previous else after))
            tools = []
        elif previous is None:
            # The template's own system prompt, in a turn of its own.
            if leading and span.kind != "system" and _END.search(text, 0, span.start):
                cuts.append(("system", None, 0))
            else:
                cut = 0
        unopened = previous and previous.kind == "assistant" and span.message is None
        if not unopened or _END.search(text, after):  # Or the model goes on with that message.
            cuts.append((span.kind, span.message, cut))
        previous = span
    return cuts


def _tools_in(text: bytes, start: int, before: _Span, tools: list[Tool]) -> tuple[int, int] | None:
    """Find the span from the first tool's name to the last one's, if it is before that message."""
    names = (tool.name.encode(errors="surrogatepass") for tool in (tools[0], tools[-1]))
    first, last = (_find_bytes(text[start : before.start], name, 0, len(text)) for name in names)
    return (start + min(first + last), start + max(first + last)) if first and last else None


def _cut(text: bytes, start: int, end: int, after_call: bool) -> int:
    """Find where one message's closing markers end and the next one's opening markers begin."""
    closings = [found.end() for found in _END.finditer(text, start, end)]
    openings = [found.start() for found in _ROLE.finditer(text, start, end)]
    if closings:
        return closings[-1]
    if openings:
        return openings[-1]
    if after_call and (calls := [found.end() for found in _CALL_END.finditer(text, start, end)]):
        return calls[-1]
    # A plain transcript names the next speaker on a new line.
    line = text.rfind(b"\n", start, start + len(text[start:end].rstrip()))
    return start if line < 0 else line + 1
