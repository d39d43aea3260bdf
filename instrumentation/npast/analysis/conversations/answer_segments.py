"""Split an answer into its reasoning, its content and its tool calls."""

from npast.analysis.text import AnswerText
from npast.record import Generation, Segment, SegmentKind
from npast.record.markers import TOOL_CALLS, any_of

_CALL = any_of(*(start for start, _ in TOOL_CALLS))
_CALL_ENDS = dict(TOOL_CALLS)
_MOST_CALLS = 256


def answer_segments(
    generation: Generation, answer: AnswerText, reasoning: str
) -> tuple[Segment, ...]:
    """The result is empty if the tokens do not show a part that the client received, such as
    its `reasoning`."""
    if not generation.tokens or answer.token_at(0) is None:
        return ()
    reasoning_end = answer.reasoning_end
    calls = _calls(generation, answer.text, reasoning_end)
    if (reasoning and not reasoning_end) or (generation.tool_calls and not calls):
        return ()
    tokens = generation.tokens
    # The end token, and white space, belong to the part before them.
    length = len(answer.text) - (len(tokens[-1].text or "") if tokens[-1].special else 0)
    starts: list[tuple[SegmentKind, int]] = [("reasoning", 0)] if reasoning_end else []
    position = reasoning_end
    for start, end in [*calls, (length, length)]:
        if answer.text[position:start].strip():
            starts.append(("content", position))
        if end > start:
            starts.append(("tool_call", start))
        position = end
    starts = starts or [("content", 0)]
    indices = [0, *(answer.token_at(offset) or 0 for _, offset in starts[1:]), len(tokens)]
    if any(tokens[index].missing or tokens[index - 1].missing for index in indices[1:-1]):
        return ()
    return tuple(
        Segment(kind=kind, start=start, end=end)
        for (kind, _), start, end in zip(starts, indices, indices[1:], strict=False)
        if end > start
    )


def _calls(generation: Generation, text: str, position: int) -> list[tuple[int, int]]:
    received = generation.tool_calls
    spans: list[tuple[int, int]] = []
    if not (received or generation.settings.tools):
        return spans
    while len(spans) < _MOST_CALLS and (found := _CALL.search(text, position)):
        closing = _CALL_ENDS[found[0]]
        end = text.find(closing, found.end()) if closing else -1
        position = len(text) if end < 0 else end + len(closing or "")
        spans.append((found.start(), position))
    if received and not spans and text[position:].lstrip().startswith(("{", "[")):
        return [(position, len(text))]
    return spans
