"""Find the turn that started a sub-agent or a side request, and the compaction behind a turn."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

from npast.analysis.conversations.digests import digest_task
from npast.analysis.conversations.memory import Memory
from npast.analysis.conversations.turn import Link, Turn
from npast.protocol.chat import Chat

_TURNS_BACK = 64


def latest(memory: Memory, turn: Turn, conversation: str | None, thread: str | None) -> Turn | None:
    """Find the last ordinary turn of a thread before this one, preferably one that succeeded."""
    others = [
        other
        for other in memory.of_thread(conversation, thread)
        if other.precedes(turn) and not other.is_side
    ]
    return max(
        others, key=lambda one: (one.outcome in ("ok", "running"), one.start_ns or 0), default=None
    )


def delegating(memory: Memory, turn: Turn, chat: Chat, named: str | None) -> Turn | None:
    """Find the turn that gave a tool the very words that this request asks, as a task."""
    asked = [message for message in chat.messages[-2:] if message.role == "user"]
    tasks = {digest_task(part) for message in asked for part in message.parts[-3:]}
    others = (other for other in _recent(memory, turn) if named in (None, other.conversation))
    # A turn that was continued has had its tool's result, so the words came from elsewhere.
    return next((one for one in others if one.tasks & tasks and not one.continued), None)


def quoted(memory: Memory, turn: Turn, chat: Chat) -> Turn | None:
    """Find a turn of the one conversation that a side request quotes most."""
    text = "\n".join(message.text for message in chat.messages if message.role != "system")
    found = [
        other
        for other in _recent(memory, turn)
        if not (other.is_side or other.thread) and other.opening and other.opening in text
    ]
    counts = Counter(other.conversation for other in found).most_common(2)
    if not counts or (counts[1:] and counts[0][1] == counts[1][1]):
        return None
    return next(other for other in found if other.conversation == counts[0][0])


def compaction_before(memory: Memory, turn: Turn, chat: Chat, link: Link) -> Turn | None:
    """Find the request that wrote the summary, if this is the first turn to rest on one."""
    earlier = link.earlier
    if link.position is not None and earlier.digests and link.position == earlier.digests.messages:
        return None
    for other in reversed(memory.of_thread(earlier.conversation, earlier.thread)):
        usable = other.purpose == "compaction" and other.outcome in ("ok", "running")
        fresh = other.started_by == earlier.id or (not other.continued and other.is_quoted(chat))
        if usable and fresh and other.precedes(turn):
            return other
    return None


def _recent(memory: Memory, turn: Turn) -> Iterator[Turn]:
    others = islice(reversed(memory.turns.values()), _TURNS_BACK)
    return (other for other in others if other.client == turn.client and other.precedes(turn))
