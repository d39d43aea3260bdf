"""What is remembered of a generation, for the sake of the turns that follow it."""

from array import array
from dataclasses import dataclass, field

from npast.analysis.conversations.digests import ChatDigests
from npast.analysis.divergence import comparable, reached_cache, read_whole_prompt
from npast.protocol.chat import NO_REPLY, Chat, Reply
from npast.record import Generation, Outcome, Pieces, Role, Segment, TurnDigests, spell

# For each segment of a prompt, the index of the message that it holds, if it holds one.
MessageIndices = list[int | None]

_QUOTE_LENGTH = 80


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
    transcript: tuple[int, str, str] | None = None  # See `transcripts.py`.
    detail: Detail | None = None

    def update(self, generation: Generation) -> None:
        self.outcome, self.end_ns = generation.outcome, generation.end_ns
        if self.outcome == "running" and self.end_ns and not generation.finish_reason:
            self.outcome = "cancelled"  # Its client has left, and the engine has yet to notice.
        self.model, self.slot = generation.model, generation.slot
        if reached_cache(generation):
            self.admitted_ns = generation.admitted_ns or generation.start_ns

    def quote(self, question: str, answer: str) -> None:
        """Keep two quotes from within the answer: a client may cut a summary's start and end."""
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


@dataclass(slots=True)
class RequestFacts:
    """What the linker learns about a generation that its record does not hold."""

    turn: Turn
    named: str | None = None  # The name that the client gave the conversation.
    cache_off: bool = False  # It had `cache_prompt: false`.
    chat: Chat | None = None
    digests: ChatDigests | None = None
    preview: tuple[Role | None, str | None] = None, None  # Its last message's role and start.
    # The rest is known only once it has ended.
    reply: Reply = NO_REPLY
    link: Link | None = None
    message_indices: MessageIndices = field(default_factory=list)
    checked_tokens: int = 0  # So much of the prompt's start passed the checks in the turn before.
    retried_by: str | None = None  # The id of a later generation with the same messages.
    awaited_seconds: float = 0  # How long npast waited for such a retry.
