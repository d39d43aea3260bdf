"""Give each generation its place in a conversation, as it starts and again when it has ended.

A client may send its next request before the last one's record is complete, so the first guess is
made without that turn's answer, and the second with it.
"""

from dataclasses import dataclass
from dataclasses import replace as replace_fields
from itertools import islice

from msgspec.structs import replace

from npast.analysis.conversations import matching, sizes
from npast.analysis.conversations.answer_segments import answer_segments
from npast.analysis.conversations.digests import ChatDigests, digest_message
from npast.analysis.conversations.memory import Archive, Memory
from npast.analysis.conversations.previews import what_is_new
from npast.analysis.conversations.prompt_segments import MessageIndices, prompt_segments
from npast.analysis.conversations.transcripts import by_transcript, transcript_of
from npast.analysis.conversations.turn import Detail, Link, Turn
from npast.analysis.divergence import common_start, comparable, diverge
from npast.analysis.findings.case import Case
from npast.protocol.callers import named_in_body
from npast.protocol.chat import Chat, Message, read_chat
from npast.protocol.json_access import Json
from npast.record import VECTOR_OPERATIONS, Generation, Role

_STORED_TRANSCRIPTS = 8
_MOST_BETWEEN = 256


@dataclass(slots=True)
class _Pending:
    """A generation that has not ended."""

    turn: Turn
    named: str | None
    cache_off: bool = False
    chat: Chat | None = None
    digests: ChatDigests | None = None
    new: tuple[Role | None, str | None] = None, None


class Linker:
    def __init__(self, archive: Archive | None) -> None:
        self._memory = Memory(archive)
        self._pending: dict[str, _Pending] = {}

    def start(self, generation: Generation, conversation: str | None) -> None:
        if generation.operation in VECTOR_OPERATIONS:
            return
        turn = Turn(generation.id, generation.client, generation.start_ns)
        self._pending[generation.id] = _Pending(turn, None if generation.derived else conversation)
        self._memory.add(turn)

    def running(self, generation: Generation) -> Generation:
        """With what can be said of it so far."""
        if (pending := self._pending.get(generation.id)) is None:
            return generation
        pending.turn.update(generation)
        return self._placed(pending, generation)

    def ended(self, case: Case) -> None:
        """Complete `case.generation`, and give the case its `setting`."""
        generation = case.generation
        if (pending := self._pending.pop(generation.id, None)) is None:
            return
        turn = pending.turn
        turn.update(generation)
        # An export that has its place already keeps it.
        if generation.derived or generation.conversation:
            return
        if not (pending.digests or pending.named or case.prompt.text):
            return
        link = self._by_request(pending) if pending.digests else self._by_text(pending, case)
        earlier = self._memory.detail_of(link.earlier) if link else None
        message_indices = self._segment(pending, case, earlier)
        sure = link and link.related and not link.weak
        if not sure and (by_sizes := self._by_sizes(pending, case.generation)):
            link, case.generation = by_sizes, generation
            message_indices = self._segment(pending, case, None)
        self._place(pending, link)
        if link:
            link.earlier.continued = True
            # A retry or an edit goes back one turn, and seldom more.
            if older := self._memory.turns.get(link.earlier.continues or ""):
                self._memory.forget_detail(older)
        self._remember(pending, case, message_indices)
        case.generation = self._placed(pending, case.generation)
        case.setting = replace_fields(
            case.setting,
            chat=pending.chat,
            digests=pending.digests,
            message_indices=message_indices,
            cache_off=pending.cache_off,
            link=link if link and link.related else None,
            sound=_checked_tokens(link.earlier, case.generation) if link else 0,
            between=self._between(link.earlier, turn) if link else [],
            attempt=turn.attempt,
        )

    def examined(self, generation: Generation) -> None:
        if turn := self._memory.turns.get(generation.id):
            turn.sound = not any("in_prompt" in found.evidence for found in generation.findings)

    def retry_of(self, id: str) -> Turn | None:
        """The request that repeats this one, which has ended, if it has arrived."""
        turn = self._memory.turns.get(id)
        for pending in self._pending.values() if turn and turn.digests else ():
            if (
                pending.digests and pending.turn.retries is None
            ):  # It may have come before that end.
                self._place(pending, self._by_request(pending))
        later = self._memory.since(turn) if turn else ()
        return next((other for other in later if other.retries == id), None)

    def read(self, generation: Generation, body: Json) -> None:
        if (pending := self._pending.get(generation.id)) is None or generation.derived:
            return
        pending.turn.update(generation)
        pending.named = pending.named or named_in_body(body)
        pending.cache_off = body.get("cache_prompt") is False
        if generation.operation == "chat":
            pending.chat = read_chat(generation.route or "", body)
        if pending.chat:
            pending.digests = digests = ChatDigests(pending.chat)
            pending.new = what_is_new(pending.chat)
            pending.turn.digests = digests.of_turn(len(digests.non_system), None)
            pending.turn.system = digests.system
        if pending.digests or pending.named:
            self._place(pending, self._by_request(pending))

    def _by_request(self, pending: _Pending) -> Link | None:
        memory, turn, digests, named = self._memory, pending.turn, pending.digests, pending.named
        link = None
        if named:
            memory.of_conversation(named)
        if digests and pending.chat:
            if digests.answers:
                self._read_store()
            link = matching.by_messages(memory, turn, digests, named)
            link = link or matching.by_summary(memory, turn, pending.chat, digests)
        if named and not (link and link.earlier.conversation == named):
            repeated = matching.repeated_turn(memory, turn, None, named)
            first = repeated and repeated.continues is None
            link = None if first else matching.by_name(memory, turn, digests, named)
        return link

    def _by_text(self, pending: _Pending, case: Case) -> Link | None:
        # An editor's next request holds the completion that was accepted, but is no turn.
        if case.generation.route == "/infill":
            return self._by_request(pending)
        self._read_store()
        turns = [*self._memory.from_store, *self._memory.detailed.values()]
        turns = [
            turn for turn in turns if turn.transcript and pending.named in (None, turn.conversation)
        ]
        return by_transcript(case.prompt.text, turns) or self._by_request(pending)

    def _by_sizes(self, pending: _Pending, generation: Generation) -> Link | None:
        wanted = sizes.history_sizes(generation.prompt.segments)
        fitting = [
            turn
            for turn in self._memory.from_store
            if turn.client == generation.client
            and pending.named in (None, turn.conversation)
            and sizes.fits(turn.sizes, wanted)
        ]
        # Tries of one turn are alike. Between conversations, a guess would be a toss.
        return Link(fitting[-1]) if len({turn.conversation for turn in fitting}) == 1 else None

    def _read_store(self) -> None:
        memory = self._memory
        plain = [
            found for found in memory.read_store() if not (found.fingerprint or found.redacted)
        ]
        for found in plain[-_STORED_TRANSCRIPTS:]:
            if memory.archive and (whole := memory.archive.whole(found.id)):
                memory.turns[found.id].transcript = transcript_of(whole, whole.prompt_text)

    def _place(self, pending: _Pending, link: Link | None) -> None:
        turn = pending.turn
        repeated = matching.repeated_turn(self._memory, turn, link, pending.named)
        relative = link.earlier if link else repeated
        turn.conversation = pending.named or (relative.conversation if relative else turn.id)
        turn.number = link.earlier.number + 1 if link else repeated.number if repeated else 1
        turn.continues = link.earlier.id if link else repeated.continues if repeated else None
        turn.retries, turn.attempt = (repeated.id, repeated.attempt + 1) if repeated else (None, 1)
        self._memory.add(turn)

    def _placed(self, pending: _Pending, generation: Generation) -> Generation:
        if (turn := pending.turn).conversation is None:
            return generation
        return replace(
            generation,
            conversation=turn.conversation,
            turn=turn.number,
            continues=turn.continues,
            retries=turn.retries,
            fingerprint=turn.digests,
            new_role=pending.new[0],
            new_text=pending.new[1],
        )

    def _segment(self, pending: _Pending, case: Case, earlier: Detail | None) -> MessageIndices:
        generation, message_indices = case.generation, MessageIndices()
        prompt, shared = replace(generation.prompt), 0
        if earlier and earlier.prompt and comparable(prompt):
            prompt.shared = shared = common_start(earlier.prompt.codes, prompt.tokens.codes)
            if shared < min(len(earlier.prompt), len(prompt.tokens)):
                prompt.divergence = diverge(earlier.id, earlier.prompt, prompt.tokens)
        if (
            pending.chat
            and pending.digests
            and prompt.tokens
            and prompt.count == len(prompt.tokens)
        ):
            kept = _unchanged_segments(earlier, pending.digests, shared) if earlier else 0
            known = (
                (earlier.segments[:kept], earlier.message_indices[:kept]) if earlier else ((), [])
            )
            prompt.segments, message_indices = prompt_segments(pending.chat, prompt.tokens, *known)
        segments = answer_segments(case)
        if not pending.chat and [segment.kind for segment in segments] == ["content"]:
            segments = ()
        case.generation = replace(generation, prompt=prompt, segments=segments)
        return message_indices

    def _remember(self, pending: _Pending, case: Case, message_indices: MessageIndices) -> None:
        turn, generation = pending.turn, case.generation
        if pending.chat and pending.digests:
            content = case.setting.reply.content
            answer = digest_message(Message("assistant", (content,), calls=generation.tool_calls))
            turn.digests = pending.digests.of_turn(len(pending.digests.non_system), answer)
            turn.quote(pending.chat.messages[-1].text, content)
        else:
            turn.transcript = transcript_of(generation, case.prompt.text)
        self._memory.add(turn)
        detail = Detail.of(generation)
        detail.digests, detail.message_indices = pending.digests, message_indices
        self._memory.keep_detail(turn, detail)

    def _between(self, earlier: Turn, turn: Turn) -> list[Turn]:
        """A log's times may be coarse or absent, and then the order of arrival decides."""
        since, until = earlier.admitted_ns or 0, turn.admitted_ns or 2**63
        return [
            other
            for other in islice(self._memory.since(earlier), _MOST_BETWEEN)
            if other.ran and other is not turn and since <= (other.admitted_ns or since) <= until
        ]


def _checked_tokens(earlier: Turn, generation: Generation) -> int:
    """The start of a message, up to which the two prompts are the same."""
    segments = earlier.detail.segments[:-1] if earlier.sound and earlier.detail else ()
    shared = generation.prompt.shared or 0
    # An answer is checked once a message follows it.
    asked = (part for part in reversed(segments) if part.kind != "assistant")
    return next((part.start for part in asked if part.end <= shared), 0)


def _unchanged_segments(earlier: Detail, digests: ChatDigests, shared: int) -> int:
    """How many of the earlier prompt's segments are the same in this one, up to a message's end."""
    theirs, count = earlier.digests.all if earlier.digests else [], 0
    same = next(
        (at for at, (old, new) in enumerate(zip(theirs, digests.all, strict=False)) if old != new),
        min(len(theirs), len(digests.all) - 1),
    )
    for at, (segment, message_index) in enumerate(
        zip(earlier.segments, earlier.message_indices, strict=False)
    ):
        if segment.end >= shared or (message_index or 0) >= min(same, len(digests.all) - 1):
            break
        if message_index is not None and segment.kind != "system":
            count = at + 1
    return count
