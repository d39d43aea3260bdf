"""What a record holds as one turn of a conversation."""

from typing import Literal

from msgspec import Struct

from npast.record.safe import Safe

Role = Literal["system", "user", "assistant", "tool"]
Purpose = Literal["title", "subagent", "compaction"]
SegmentKind = Literal[
    "system", "tools", "user", "assistant", "tool", "reasoning", "content", "tool_call"
]


class Segment(Struct, kw_only=True, omit_defaults=True, frozen=True, gc=False):
    """A range of token indices, the end left out. Segments are in order and leave no gap.

    A prompt has one for each message, with the template's markers around it, and one for the
    tools. Its last, of the kind `assistant`, is where the template opens the answer, if it does.
    """

    kind: Safe[SegmentKind]
    start: Safe[int]
    end: Safe[int]


class ToolCall(Struct, kw_only=True, omit_defaults=True):
    """A tool call as the client received it. With content off, all of its fields are absent."""

    name: str | None = None
    arguments: str | None = None  # Meant to be JSON.
    id: str | None = None


class TurnDigests(Struct, kw_only=True, omit_defaults=True):
    """Digests by which a later process recognises the request that continues this turn.

    They are content, since a guess can be checked against them.
    """

    history: str  # Of all messages but the system's.
    messages: int  # How many those are.
    tail: str | None = None  # Of the last two.
    answer: str | None = None
    exchange: str | None = None  # Of the last message and the answer, if those are distinctive.
    # Of the messages and the answer; then again without each of an agent's closing reminders.
    onward: tuple[str, ...] = ()
