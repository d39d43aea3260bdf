"""Find messages that a client left out since the turn before."""

from collections import Counter
from itertools import groupby

from npast.analysis.conversations.turn import RequestFacts, Turn
from npast.analysis.findings.case import Case, counted, known
from npast.analysis.findings.recent.window import Window
from npast.analysis.findings.remedies import Remedy
from npast.analysis.findings.room import more_room, tell_window
from npast.record import Finding

_MOST_RANGES = 4
_RESERVE = 36_000  # Agents keep up to 33,000 tokens free for the answer and the summary.
_TOOL_NS = 60 * 10**9


def history_dropped(case: Case, window: Window) -> Finding | None:
    link, generation = case.request.link, case.generation
    if case.request.compaction:
        return _early_compaction(case, case.request.compaction, case.request.before_compaction)
    if not (link and case.request.digests and link.earlier.digests):
        return None
    detail, had, tokens = link.earlier.detail, link.earlier.digests.messages, None
    if detail and detail.digests:
        if not (gone := dropped_messages(case.request)):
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
    remedy = "If the client trims to fit, tell it the context's real size, and have it drop much "
    remedy += "at once and seldom."
    # A larger context helps only a client that was running out of it.
    if 2 * link.earlier.size >= (generation.runtime.n_ctx or 0):
        remedy += f" {more_room(case).text}"
    return Finding(
        code="history_dropped",
        other=link.earlier.id,
        message=f"The client left out {counted(count, 'message')} that turn "
        f"{link.earlier.number} had{which}.{size} The model no longer sees them.",
        remedy=remedy,
        evidence=known(
            messages=count,
            first_message=gone[0] if gone else None,
            last_message=gone[-1] if gone else None,
            tokens=tokens,
        ),
    )


def _early_compaction(case: Case, compaction: Turn, before: Turn | None) -> Finding | None:
    """A person may ask for a compaction at any size, but not between a tool and its result."""
    n_ctx, left = case.generation.runtime.n_ctx, case.generation.prompt.count
    if not (before and n_ctx and left):
        return None
    soon = (compaction.start_ns or 0) - (before.end_ns or 0) < _TOOL_NS
    size = max(before.size, compaction.size)
    if not (before.called_tools and soon) or n_ctx - size < max(_RESERVE, n_ctx / 2):
        return None
    remedy = tell_window(case, n_ctx) or Remedy(f"Tell the client that its window is {n_ctx}.")
    took_ms = ((compaction.end_ns or 0) - (compaction.start_ns or 0)) / 1e6
    return Finding(
        code="history_dropped",
        reason="early_compaction",
        other=compaction.id,
        message=f"The client compacted its history in the middle of a task, from about {size} "
        f"tokens to {left}, though the context holds {n_ctx}.",
        remedy=remedy.text,
        change=remedy.change,
        evidence=known(
            from_tokens=size,
            to_tokens=left,
            n_ctx=n_ctx,
            wasted_ms=took_ms if took_ms > 0 else None,
        ),
    )


def dropped_messages(request: RequestFacts) -> list[int]:
    """List their indices in the last turn's request. An altered message does not count."""
    link, ours = request.link, request.digests
    theirs = link.earlier.detail.digests if link and link.earlier.detail else None
    if not (link and ours and theirs):
        return []
    position = len(ours.non_system) - 1 if link.position is None else link.position
    if position >= len(theirs.non_system):
        return []
    # From the end, so that of two equal messages it is the older that is gone.
    # Some clients move messages, such as those with open files, to behind the history.
    left, gone = Counter(ours.non_system[:position] + ours.non_system[position + 1 : -1]), []
    for digest, index in zip(reversed(theirs.non_system), reversed(theirs.indices), strict=True):
        left[digest] -= 1
        if left[digest] < 0:
            gone.append(index)
    # An agent may end each request with a note of the moment, which it never sends again.
    last_answer = theirs.indices[theirs.answers[-1]] if theirs.answers else -1
    if link.position != 0 and all(index > last_answer for index in gone):
        return []
    return gone[::-1]


def _ranges(indices: list[int]) -> str:
    runs = [
        [index + 1 for _, index in run]
        for _, run in groupby(enumerate(indices), lambda pair: pair[1] - pair[0])
    ]
    words = [f"{run[0]} to {run[-1]}" if run[1:] else str(run[0]) for run in runs[:_MOST_RANGES]]
    more = " and more" if runs[_MOST_RANGES:] else ""
    return f"number{'s' * (len(indices) > 1)} {', '.join(words)}{more}"
