"""What is remembered of a generation, for the sake of the turns that follow it."""

from array import array
from dataclasses import dataclass, field

from npast.analysis.conversations.digests import ChatDigests
from npast.analysis.divergence import comparable
from npast.protocol.chat import NO_REPLY, Chat, Reply
from npast.record import Generation, Outcome, Pieces, Segment, TurnDigests, spell

_QUOTE_LENGTH = 80


@dataclass(slots=True)
class Detail:
    """The large part, which only the latest turns keep."""

    id: str
    prompt: Pieces  # As far as the engine got.
    answer: Pieces  # As far as its ids are known.
    segments: tuple[Segment, ...]
    digests: ChatDigests | None = None
    message_indices: list[int | None] = field(default_factory=list)  # The message in each segment.

    @staticmethod
    def of(generation: Generation) -> "Detail":
        prompt, ids, table = generation.prompt, array("i"), {}
        for token in generation.tokens:
            if token.id is None or not 0 <= token.id < 2**31:
                break
            ids.append(token.id)
            table[token.id] = token
        tokens, read = comparable(prompt), generation.tokens or generation.outcome == "ok"
        return Detail(
            generation.id,
            tokens if read else tokens[: prompt.processed or 0],
            Pieces(ids, table),
            prompt.segments,
        )

    @property
    def size(self) -> int:
        """Roughly, in bytes."""
        messages = len(self.digests.all) if self.digests else 0
        return 4 * len(self.prompt) + 700 * len(self.answer.table) + 200 * messages

    def text_from(self, index: int, count: int) -> str:
        """Of the prompt and the answer as one."""
        within = max(index - len(self.prompt), 0)
        pieces = [*self.prompt[index : index + count], *self.answer[within : within + count]]
        return spell(pieces[:count])


@dataclass(slots=True, eq=False)
class Turn:
    id: str
    client: str | None
    start_ns: int | None
    conversation: str | None = None
    number: int = 1
    continues: str | None = None
    retries: str | None = None
    attempt: int = 1
    continued: bool = False
    sound: bool = False  # The checks found no fault in the answers that its prompt held.
    digests: TurnDigests | None = None
    system: str | None = None  # A digest of its system prompt.
    outcome: Outcome = "running"
    model: str | None = None
    slot: int | None = None
    ran: bool = False  # It changed what the engine has cached.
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
        self.model, self.slot = generation.model, generation.slot
        if generation.tokens or generation.prompt.processed:
            self.ran, self.admitted_ns = True, generation.admitted_ns or generation.start_ns

    def quote(self, question: str, answer: str) -> None:
        """Clients cut a summary's start and end, so these come from within."""
        if len(answer) >= 2 * _QUOTE_LENGTH:
            self.question = question.strip()[:_QUOTE_LENGTH]
            starts = ((len(answer) - _QUOTE_LENGTH) * share // 8 for share in (4, 7))
            self.quotes = tuple(answer[start : start + _QUOTE_LENGTH] for start in starts)


@dataclass(slots=True)
class Link:
    earlier: Turn
    # How many spoken messages come before that turn's answer. `None` where that is not known.
    position: int | None = None
    related: bool = True  # If not, only a name joins the two, and they are not compared.
    weak: bool = False  # It rests on one or two messages.


@dataclass(slots=True, kw_only=True)
class Setting:
    """What findings know of a generation beyond its record."""

    chat: Chat | None = None
    digests: ChatDigests | None = None
    message_indices: list[int | None] = field(default_factory=list)
    reply: Reply = NO_REPLY
    cache_off: bool = False  # The request said so.
    link: Link | None = None
    sound: int = 0  # The prompt's tokens before this one passed the checks in that turn.
    between: list[Turn] = field(default_factory=list)  # What the engine ran since that turn.
    attempt: int = 1
    retried_by: Turn | None = None
    awaited_seconds: float = 0  # How long a retry was waited for.
