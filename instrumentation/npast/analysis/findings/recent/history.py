"""Findings about the messages that a client sent."""

from collections import Counter
from itertools import groupby

from npast.analysis.conversations.digests import canonical_call
from npast.analysis.conversations.turn import Setting
from npast.analysis.findings.case import Case, counted, known
from npast.analysis.findings.ollama import dropped_by_server
from npast.analysis.findings.remedies import more_context
from npast.protocol.chat import Message
from npast.record import Finding

_LOOP_TURNS = 3
_MOST_RANGES = 4


def history_dropped(case: Case) -> Finding | None:
    # If both dropped some, the user is less likely to know of the server's.
    return dropped_by_server(case) or _dropped_by_client(case)


def _dropped_by_client(case: Case) -> Finding | None:
    link, generation = case.setting.link, case.generation
    if not (link and case.setting.digests and link.earlier.digests):
        return None
    detail, had, tokens = link.earlier.detail, link.earlier.digests.messages, None
    if detail and detail.digests:
        if not (gone := dropped_messages(case.setting)):
            return None
        roles = Counter(detail.digests.roles[at] for at in gone)
        kinds = ", ".join(f"{count} {role}" for role, count in roles.items())
        count, which = len(gone), f": {_ranges(gone)} of {len(detail.digests.all)} ({kinds})"
        pairs, lost = zip(detail.segments, detail.message_indices, strict=False), set(gone)
        tokens = sum(part.end - part.start for part, message in pairs if message in lost) or None
    elif link.position is not None and had - link.position > 1:
        count, which, gone = had - link.position, "", []
    else:
        return None
    size = f" They held {tokens} tokens." if tokens else ""
    return Finding(
        code="history_dropped",
        other=link.earlier.id,
        message=f"The client left out {counted(count, 'message')} that turn "
        f"{link.earlier.number} had{which}.{size} The model no longer sees them.",
        remedy="If the client trims or summarises to fit, tell it the context's real size, and "
        "have it drop much at once and seldom. " + more_context(generation.runtime, case.controls),
        evidence=known(
            messages=count,
            first_message=gone[0] if gone else None,
            last_message=gone[-1] if gone else None,
            tokens=tokens,
        ),
    )


def dropped_messages(setting: Setting) -> list[int]:
    """Their places in the last turn's request. A message that was only altered is not gone."""
    link, ours = setting.link, setting.digests
    theirs = link.earlier.detail.digests if link and link.earlier.detail else None
    if not (link and ours and theirs):
        return []
    position = len(ours.non_system) - 1 if link.position is None else link.position
    if position >= len(theirs.non_system):
        return []
    # From the end, so that of two equal messages it is the older that is gone.
    left, gone = Counter(ours.non_system[:position]), []
    for digest, place in zip(reversed(theirs.non_system), reversed(theirs.indices), strict=True):
        left[digest] -= 1
        if left[digest] < 0:
            gone.append(place)
    # An agent may end each request with a note of the moment, which it never sends again.
    last_answer = theirs.indices[theirs.answers[-1]] if theirs.answers else -1
    if link.position != 0 and all(place > last_answer for place in gone):
        return []
    return gone[::-1]


def _ranges(places: list[int]) -> str:
    runs = [
        [place + 1 for _, place in run]
        for _, run in groupby(enumerate(places), lambda pair: pair[1] - pair[0])
    ]
    words = [f"{run[0]} to {run[-1]}" if run[1:] else str(run[0]) for run in runs[:_MOST_RANGES]]
    more = " and more" if runs[_MOST_RANGES:] else ""
    return f"number{'s' * (len(places) > 1)} {', '.join(words)}{more}"


def tool_loop(case: Case) -> Finding | None:
    chat, prompt = case.setting.chat, case.generation.prompt
    if chat is None:
        return None
    turns, first, repeated = 0, 0, None
    results: list[Message] = []
    for at in reversed(range(len(chat.messages))):
        message = chat.messages[at]
        if message.role == "tool":
            results.append(message)
        elif message.role == "assistant":
            round = sorted(map(canonical_call, message.calls)), sorted(r.parts for r in results)
            if not (message.calls and results) or repeated not in (None, round):
                break
            turns, first, repeated, results = turns + 1, at, round, []
    if turns < _LOOP_TURNS:
        return None
    pairs = zip(prompt.segments, case.setting.message_indices, strict=False)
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
