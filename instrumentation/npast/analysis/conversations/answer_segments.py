"""Part an answer into its reasoning, its content and its tool calls."""

from npast.analysis.findings.case import Case
from npast.record import Segment, SegmentKind
from npast.record.markers import TOOL_CALLS, any_of

_CALL = any_of(*(start for start, _ in TOOL_CALLS))
_CALL_ENDS = dict(TOOL_CALLS)
_MOST_CALLS = 256


def answer_segments(case: Case) -> tuple[Segment, ...]:
    """None if the tokens do not show where a part that the client received begins."""
    generation, answer = case.generation, case.answer
    if not generation.tokens or answer.token_at(0) is None:
        return ()
    thought = case.reasoning_end
    calls = _calls(case, thought)
    if (case.setting.reply.reasoning and not thought) or (generation.tool_calls and not calls):
        return ()
    tokens = generation.tokens
    # The end token, and white space, belong to the part before them.
    length = len(answer.text) - (len(tokens[-1].text or "") if tokens[-1].special else 0)
    starts: list[tuple[SegmentKind, int]] = [("reasoning", 0)] if thought else []
    position = thought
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


def _calls(case: Case, position: int) -> list[tuple[int, int]]:
    text, received = case.answer.text, case.generation.tool_calls
    spans: list[tuple[int, int]] = []
    if not (received or case.generation.settings.tools):
        return spans
    while len(spans) < _MOST_CALLS and (found := _CALL.search(text, position)):
        closing = _CALL_ENDS[found[0]]
        end = text.find(closing, found.end()) if closing else -1
        position = len(text) if end < 0 else end + len(closing or "")
        spans.append((found.start(), position))
    if received and not spans and text[position:].lstrip().startswith(("{", "[")):
        return [(position, len(text))]
    return spans
