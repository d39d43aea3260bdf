"""Find the turn that a chat request continues, from its messages."""

from itertools import islice

from npast.analysis.conversations.digests import ChatDigests
from npast.analysis.conversations.memory import Memory, keys_of
from npast.analysis.conversations.turn import Link, Turn
from npast.protocol.chat import Chat
from npast.record import TurnDigests

# A client may add answers of its own, or have got some from another server.
_ANSWERS_BACK = 8
_SUMMARY_TURNS_BACK = 64
_RETRY_NS = 600 * 10**9
# What two turns have in common, from the strongest evidence to the weakest.
_ALL, _BUT_NOTES, _HISTORY_SO_FAR, _EXCHANGE, _HISTORY, _ANSWER, _TAIL, _NOTHING = range(7, -1, -1)


def by_messages(
    memory: Memory, turn: Turn, digests: ChatDigests, named: str | None, thread: str | None
) -> Link | None:
    """Find the known turn that wrote one of these answers, trying the last answer first."""
    for at in islice(reversed(digests.answers), _ANSWERS_BACK):
        wanted = digests.of_turn_that_wrote(at)
        # An answer that several conversations got, such as a refusal, points to none of them.
        shared_answer = len({other.conversation for other in memory.having(wanted.answer)}) > 1
        ranked = [
            (strength, other)
            for other in dict.fromkeys(t for key in keys_of(wanted) for t in memory.having(key))
            if _may_precede(other, turn, named)
            and not other.is_side
            and thread in (None, other.thread)
            and (
                strength := _strength(
                    other, wanted, digests.is_distinctive(at) and not shared_answer
                )
            )
            and (strength >= _EXCHANGE or other.client == turn.client)
        ]
        if ranked and at:
            most = max(strength for strength, _ in ranked)
            equals = [other for strength, other in ranked if strength == most]
            return Link(_likeliest(equals, turn, digests), at, weak=most < _HISTORY)
    return None


def by_summary(memory: Memory, turn: Turn, chat: Chat, digests: ChatDigests) -> Link | None:
    """Find the turn whose answer is a summary that this request has in place of the history."""
    first = [chat.messages[at].text for at in range(min(len(chat.messages), 3))]
    for other in islice(reversed(memory.turns.values()), _SUMMARY_TURNS_BACK):
        before = memory.turns.get(other.continues or other.started_by or "")
        if not (before and other.quotes and other.precedes(turn)):
            continue
        if other.is_side:
            if (
                other.purpose == "compaction"
                and other.client == turn.client
                and other.is_quoted(chat)
            ):
                return Link(before, 0)
            continue
        # A request for a title quotes an answer too, but with its question or for another task.
        same_task = turn.system in (other.system, before.system) and digests.roles[0] == "system"
        quoting = [text for text in first if any(quote in text for quote in other.quotes)]
        if same_task and quoting and other.question not in quoting[0]:
            return Link(other, 0, related=turn.system == other.system, summarised=True)
    return None


def by_name(last: Turn, digests: ChatDigests | None) -> Link:
    """Link to the last turn of the thread that the client named."""
    # An agent's side requests bear the same name, and have nothing else in common with it.
    theirs = last.detail.digests if last.detail else None
    shared = set(digests.non_system) & set(theirs.non_system) if digests and theirs else ()
    return Link(last, None, related=bool(shared))


def opens_again(last: Turn, turn: Turn, digests: ChatDigests) -> bool:
    """Whether a request under the name of `last` is its first message, as edited."""
    same_task = last.system in (None, turn.system)
    return (
        same_task and not digests.answers and len(digests.non_system) <= (last.first_messages or 1)
    )


def repeated_turn(memory: Memory, turn: Turn, link: Link | None, named: str | None) -> Turn | None:
    """Find the latest generation that this one is a retry of."""
    for other in reversed(memory.having(turn.digests.history if turn.digests else None)):
        if not _may_precede(other, turn, named) or other.client != turn.client:
            continue
        if (other.is_side or turn.is_side) and other.purpose != turn.purpose:
            continue
        if other.thread != turn.thread and not link:
            continue
        failed = other.outcome not in ("ok", "running")
        over = failed or (other.end_ns or 2**63) <= (turn.start_ns or 0)
        if link and other.continues == link.earlier.id and over:
            return other
        # Two users may well open with the same words, so there it takes a failure or a name.
        soon = (turn.start_ns or 0) - (other.end_ns or 0) < _RETRY_NS
        if not link and other.system == turn.system and over and (named or (failed and soon)):
            return other
    return None


def _may_precede(other: Turn, turn: Turn, named: str | None) -> bool:
    return other.precedes(turn) and named in (None, other.conversation)


def _strength(other: Turn, wanted: TurnDigests, distinctive: bool) -> int:
    had = other.digests
    assert had is not None
    same_answer = wanted.answer is not None and had.answer == wanted.answer
    if had.history == wanted.history:
        if other.outcome == "running":  # Its client can have the answer before npast does.
            return _HISTORY_SO_FAR
        return _ALL if same_answer else _HISTORY
    if wanted.onward and wanted.onward[0] in had.onward:
        return _BUT_NOTES
    if wanted.exchange and had.exchange == wanted.exchange:
        return _EXCHANGE
    if same_answer and distinctive:
        return _ANSWER
    return _TAIL if wanted.tail and had.tail == wanted.tail else _NOTHING


def _likeliest(equals: list[Turn], turn: Turn, digests: ChatDigests) -> Turn:
    """Choose among turns that fit equally, such as retries, or those of users who wrote alike."""
    own = set(digests.non_system) if equals[1:] else set()
    # By conversation, or a retry would move on to a try that the client had discarded.
    continued = {other.conversation for other in equals if other.continued}

    def preference(other: Turn) -> tuple[int, ...]:
        theirs = other.detail.digests if other.detail else None
        return (
            other.client == turn.client,
            other.outcome in ("ok", "running"),
            other.system == turn.system,
            other.conversation not in continued,
            len(own.intersection(theirs.non_system)) if theirs else 0,
            other.start_ns or 0,
        )

    return max(equals, key=preference)
