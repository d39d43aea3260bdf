"""Findings about tool calls."""

import json
import re
from itertools import islice

from npast.analysis.conversations.digests import canonical_call
from npast.analysis.findings.case import Case, counted, known
from npast.analysis.findings.schemas import find_violation
from npast.protocol.chat import Message
from npast.record import Finding, ToolCall
from npast.record.markers import TOOL_CALLS, any_of

_MARKER = any_of(*(start for start, _ in TOOL_CALLS))
_BARE_CALL = re.compile(r'\s*(?:```\w*\s*)?(?:\[\s*)?(\{)\s*"(?:name|function)"\s*:\s*"([^"]*)"')
_JSON_FOLLOWS = re.compile(r"\s*(\{|\[(?=\s*\{))")  # Some models write [name(key="value")].
_NAME_REACH = 120
_MOST_CALLS = 32
_LOOP_TURNS = 3


def tool_call_unparsed(case: Case) -> Finding | None:
    generation, chat = case.generation, case.request.chat
    if not (chat and chat.tools) or generation.settings.tool_choice == "none":
        return None
    # A call that was cut off is `length_cutoff`'s. A server whose parser fails may answer 500.
    ended = generation.outcome == "ok" or (generation.outcome == "error" and _is_whole(case))
    if case.cut_off or not ended:
        return None
    for call in generation.tool_calls[:_MOST_CALLS]:
        if (fault := _json_fault(call.arguments or "{}", whole=True)) is not None:
            start = case.answer.text.find(call.arguments or "")
            offset = start + fault if start >= 0 else _written_fault(case)
            return _unparsed(case, "bad_json", "arguments that are not JSON", offset)
    if generation.tool_calls and generation.outcome == "ok":
        return None
    if (written := _written_call(case)) is None:
        return None
    if (offset := _written_fault(case)) is not None:
        return _unparsed(case, "bad_json", "none: its JSON is broken", offset)
    return _unparsed(case, "not_parsed", "none: the server did not take it for one", written[0])


def _is_whole(case: Case) -> bool:
    """Whether the model had finished its answer before the server failed."""
    error, tokens = case.generation.error, case.generation.tokens
    return bool(tokens and tokens[-1].special) or "parse" in ((error and error.message) or "")


def _unparsed(case: Case, reason: str, got: str, offset: int | None) -> Finding:
    if offset is not None:
        offset = min(offset, len(case.answer.text) - 1)
    count = len(case.generation.tokens)
    lost = f" The answer's {counted(count, 'token')} did not lead to a call." if count else ""
    return Finding(
        code="tool_call_unparsed",
        reason=reason,
        token_index=None if offset is None else case.answer.token_at(offset),
        message=f"The model wrote a tool call, and the client got {got}.{lost}",
        remedy=f"{case.controls.tool_calls} A lower temperature, no repetition penalty and a "
        "larger quantisation make a broken call rarer.",
        evidence=known(tokens=count or None, predict_ms=case.generation.timings.predict_ms),
        excerpt=None if offset is None else case.answer.excerpt(offset - 60, offset + 40),
    )


def _written_call(case: Case) -> tuple[int, int] | None:
    """Find where a call starts in the answer, and where its marker ends."""
    text, chat = case.answer.text, case.request.chat
    names = [tool.name for tool in chat.tools] if chat else []
    start = case.answer.reasoning_end
    if (bare := _BARE_CALL.match(text, start)) and bare[2] in names:
        return bare.start(1), bare.start(1)
    # Reasoning may draft a call. It was meant only if nothing came after it.
    last = case.generation.tokens[-1] if case.generation.tokens else None
    rest = text[start:].removesuffix((last.text or "") if last and last.special else "")
    for marker in islice(_MARKER.finditer(text, start if rest.strip() else 0), _MOST_CALLS):
        at = marker.start()
        quoted = text.count("```", start, at) % 2 or text[:at].endswith("`")
        following = text[marker.end() : marker.end() + _NAME_REACH]
        opens = following.lstrip().startswith(("{", "[", "<", "call:", *names))
        if opens and not quoted:
            return at, marker.end()
    return None


def _written_fault(case: Case) -> int | None:
    """Find where the JSON of the call in the answer stops being JSON."""
    text, written = case.answer.text, _written_call(case)
    opening = _JSON_FOLLOWS.match(text, written[1]) if written else None
    fault = _json_fault(text[opening.start(1) :], whole=False) if opening else None
    return opening.start(1) + fault if opening and fault is not None else None


def _json_fault(text: str, whole: bool) -> int | None:
    """Find the offset of a syntax error. Only the standard library's parser reports one."""
    try:
        json.loads(text) if whole else json.JSONDecoder().raw_decode(text)
    except json.JSONDecodeError as error:
        return error.pos
    except (RecursionError, ValueError):  # Too deep, or a number too long, to tell.
        pass
    return None


def tool_call_invalid(case: Case) -> Finding | None:
    generation, chat = case.generation, case.request.chat
    if not (chat and chat.tools) or case.cut_off or generation.outcome != "ok":
        return None
    schemas = {tool.name: tool.schema for tool in chat.tools}
    for call in generation.tool_calls[:_MOST_CALLS]:
        if call.name not in schemas:
            said = f"names none of the {counted(len(schemas), 'tool')} that the request offered"
            return _invalid(case, call, "unknown_tool", said, None, call.name or "")
        try:
            arguments = json.loads(call.arguments or "{}")
        except (ValueError, RecursionError):
            continue
        if found := find_violation(arguments, schemas[call.name]):
            said = f"has arguments that break the `{found.keyword}` rule of the tool's schema"
            key = next((step for step in reversed(found.path) if isinstance(step, str)), None)
            where = ".".join(map(str, [call.name, *found.path]))
            return _invalid(case, call, "schema", said, key, f"{where}: {found.detail}")
    return None


def _invalid(
    case: Case, call: ToolCall, reason: str, said: str, key: str | None, excerpt: str
) -> Finding:
    text, count = case.answer.text, len(case.generation.tokens)
    offset = text.find(call.name or "", case.answer.reasoning_end)
    if key and (at := text.find(key, max(offset, 0) + len(call.name or "") * (offset >= 0))) >= 0:
        offset = at
    return Finding(
        code="tool_call_invalid",
        reason=reason,
        token_index=case.answer.token_at(offset) if offset >= 0 else None,
        message=f"The model's tool call {said}.",
        remedy="Send the error back as the tool's result, and make the tool's description plain. "
        + case.controls.tool_calls,
        evidence=known(tokens=count or None, predict_ms=case.generation.timings.predict_ms),
        excerpt=excerpt[:200].encode(errors="backslashreplace").decode() or None,
    )


def tool_loop(case: Case) -> Finding | None:
    chat, prompt = case.request.chat, case.generation.prompt
    if chat is None:
        return None
    turns, first, repeated = 0, 0, None
    results: list[Message] = []
    for at in reversed(range(len(chat.messages))):
        message = chat.messages[at]
        if message.role == "tool":
            results.append(message)
        elif message.role == "assistant":
            step = sorted(map(canonical_call, message.calls)), sorted(r.parts for r in results)
            if not (message.calls and results) or repeated not in (None, step):
                break
            turns, first, repeated, results = turns + 1, at, step, []
    if turns < _LOOP_TURNS:
        return None
    pairs = zip(prompt.segments, case.request.message_indices, strict=False)
    tokens = (
        sum(part.end - part.start for part, message in pairs if (message or 0) >= first) or None
    )
    call = chat.messages[first].calls[0]
    return Finding(
        code="tool_loop",
        message=f"The same tool call got the same result in {turns} turns running"
        + (f", which fill {tokens} tokens of the prompt." if tokens else "."),
        remedy="Have the tool say what is wrong and what to try instead, and have the client stop "
        "or warn the model after a repeat. Greedy sampling repeats a call most readily.",
        evidence=known(turns=turns, first_message=first, tokens=tokens),
        excerpt=f"{call.name} {call.arguments}"[:120],
    )
