"""What is remembered of a generation, for the sake of the turns that follow it."""

from array import array
from dataclasses import dataclass, field

from npast.analysis.conversations.digests import ChatDigests
from npast.analysis.divergence import comparable, reached_cache, read_whole_prompt
from npast.protocol.callers import Caller
from npast.protocol.chat import NO_REPLY, Chat, Message, Reply
from npast.record import Generation, Outcome, Pieces, Purpose, Role, Segment, TurnDigests, spell

# For each segment of a prompt, the index of the message that it holds, if it holds one.
MessageIndices = list[int | None]

_QUOTE_LENGTH, _SHORTEST_OPENING = 80, 12
_SUMMARY_WITHIN = 16  # An agent's own opening messages may come before it.


@dataclass(slots=True)
class Detail:
    """The tokens of a turn. They are large, so only the newest turns keep them."""

    id: str
    prompt: Pieces  # As far as the engine got.
    answer: Pieces  # As far as its ids are known.
    segments: tuple[Segment, ...]
    digests: ChatDigests | None = None
    message_indices: MessageIndices = field(default_factory=list)

    @staticmethod
    def of(generation: Generation) -> "Detail":
        prompt, ids, table = generation.prompt, array("i"), {}
        for token in generation.tokens:
            if token.id is None or not 0 <= token.id < 2**31:
                break
            ids.append(token.id)
            table[token.id] = token
        tokens = comparable(prompt)
        return Detail(
            generation.id,
            tokens if read_whole_prompt(generation) else tokens[: prompt.processed or 0],
            Pieces(ids, table),
            prompt.segments,
        )

    @property
    def size(self) -> int:
        """An estimate of its memory, in bytes."""
        messages = len(self.digests.all) if self.digests else 0
        return 4 * len(self.prompt) + 700 * len(self.answer.table) + 200 * messages

    def text_from(self, index: int, count: int) -> str:
        """Spell `count` tokens from `index` on, counting the answer as part of the prompt."""
        within = max(index - len(self.prompt), 0)
        pieces = [*self.prompt[index : index + count], *self.answer[within : within + count]]
        return spell(pieces[:count])


@dataclass(slots=True, eq=False)
class Turn:
    id: str
    client: str | None = None
    start_ns: int | None = None
    conversation: str | None = None
    agent: str | None = None
    purpose: Purpose | None = None
    thread: str | None = None
    started_by: str | None = None
    compacted_by: str | None = None
    number: int = 1
    continues: str | None = None
    retries: str | None = None
    attempt: int = 1
    continued: bool = False
    passed_checks: bool = False  # No fault was found in the answers that its prompt held.
    digests: TurnDigests | None = None
    system: str | None = None  # A digest of its system prompt.
    outcome: Outcome = "running"
    model: str | None = None
    slot: int | None = None
    admitted_ns: int | None = None
    end_ns: int | None = None
    from_store: bool = False  # An earlier process recorded it.
    sizes: tuple[int, ...] = ()  # For one that was stored without content: see `sizes.py`.
    quotes: tuple[str, ...] = ()  # From a long answer, which may be a summary.
    question: str = ""  # The start of the message that it answered.
    opening: str = ""  # The start of its question, or else of its answer.
    tasks: frozenset[bytes] = frozenset()  # See `digests.tasks_in`.
    first_messages: int = 0  # How many its thread's first turn had, besides the system's.
    called_tools: bool = False
    size: int = 0  # The tokens of its prompt and its answer.
    # The number and the size of the first turn since the last compaction.
    base: tuple[int, int] | None = None
    transcript: tuple[int, str, str] | None = None  # See `transcripts.py`.
    detail: Detail | None = None

    @property
    def is_side(self) -> bool:
        """Whether it is a request about its conversation, and no turn of it."""
        return self.purpose in ("title", "compaction")

    def precedes(self, turn: "Turn") -> bool:
        earlier = self.from_store or (self.start_ns or 0) < (turn.start_ns or 2**63)
        return earlier and self is not turn

    def growth(self, size: int) -> int:
        """How many tokens a turn has added on average, on the way to `size`. 0 if unknown."""
        number, start = self.base or (self.number, size)
        return max(size - start, 0) // (self.number - number) if self.number > number else 0

    def is_quoted(self, chat: Chat) -> bool:
        texts = (message.text for message in chat.messages[:_SUMMARY_WITHIN])
        return any(quote in text for text in texts for quote in self.quotes)

    def update(self, generation: Generation) -> None:
        self.outcome, self.end_ns = generation.outcome, generation.end_ns
        if self.outcome == "running" and self.end_ns and not generation.finish_reason:
            self.outcome = "cancelled"  # Its client has left, and the engine has yet to notice.
        self.model, self.slot = generation.model, generation.slot
        self.called_tools = bool(generation.tool_calls)
        self.size = (generation.prompt.count or 0) + len(generation.tokens)
        if reached_cache(generation):
            self.admitted_ns = generation.admitted_ns or generation.start_ns

    def quote(self, asked: Message, answer: str) -> None:
        """Keep two quotes from within the answer: a client may cut a summary's start and end."""
        question = asked.text
        words = asked.parts[-1] if asked.role == "user" and asked.parts else answer
        opening = words.strip()[:_QUOTE_LENGTH].partition("\n")[0]
        self.opening = opening if len(opening) >= _SHORTEST_OPENING else ""
        if len(answer) >= 2 * _QUOTE_LENGTH:
            self.question = question.strip()[:_QUOTE_LENGTH]
            starts = ((len(answer) - _QUOTE_LENGTH) * share // 8 for share in (4, 7))
            self.quotes = tuple(answer[start : start + _QUOTE_LENGTH] for start in starts)


@dataclass(slots=True)
class Link:
    """The turn that a request continues, and how well the two fit."""

    earlier: Turn
    # How many non-system messages come before that turn's answer, if that is known.
    position: int | None = None
    related: bool = True  # If not, only a name joins the two, and they are not compared.
    weak: bool = False  # It rests on one or two messages.
    summarised: bool = False  # That turn's answer is a summary, which replaces the history.


@dataclass(slots=True)
class RequestFacts:
    """What the linker learns about a generation that its record does not hold."""

    turn: Turn
    caller: Caller = field(default_factory=Caller)
    cache_off: bool = False  # It had `cache_prompt: false`.
    constraints: dict[str, str] = field(default_factory=dict)
    chat: Chat | None = None
    digests: ChatDigests | None = None
    preview: tuple[Role | None, str | None] = None, None  # Its last message's role and start.
    # The rest is known only once it has ended.
    reply: Reply = NO_REPLY
    link: Link | None = None
    compaction: Turn | None = None  # The request that has just summarised its history.
    before_compaction: Turn | None = None
    # For a first turn: the latest of another conversation that had the same client and tools.
    predecessor: Turn | None = None
    message_indices: MessageIndices = field(default_factory=list)
    checked_tokens: int = 0  # So much of the prompt's start passed the checks in the turn before.
    retried_by: str | None = None  # The id of a later generation with the same messages.
    awaited_seconds: float = 0  # How long npast waited for such a retry.

    @property
    def named(self) -> str | None:
        """The name that the client gave the conversation."""
        return self.caller.conversation
