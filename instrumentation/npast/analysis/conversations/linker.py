"""Give each generation its place in a conversation, as it starts and again when it has ended.

A client may send its next request before the last one's record is complete, so the first guess is
made without that turn's answer, and the second with it.
"""

from os.path import commonprefix

from msgspec.structs import replace

from npast.analysis.conversations import matching, sizes, threads
from npast.analysis.conversations.answer_segments import answer_segments
from npast.analysis.conversations.digests import ChatDigests, digest_message, tasks_in
from npast.analysis.conversations.memory import Archive, Memory
from npast.analysis.conversations.previews import what_is_new
from npast.analysis.conversations.prompt_segments import prompt_segments
from npast.analysis.conversations.transcripts import by_transcript, transcript_of
from npast.analysis.conversations.turn import Detail, Link, RequestFacts, Turn
from npast.analysis.divergence import common_start, comparable, diverge
from npast.analysis.request_parts import constraints_in
from npast.analysis.text import AnswerText
from npast.protocol.callers import Caller, with_body
from npast.protocol.chat import Message, Reply, read_chat
from npast.protocol.json_access import Json
from npast.record import VECTOR_OPERATIONS, Generation, Prompt

_STORED_TRANSCRIPTS = 8


class Linker:
    def __init__(self, archive: Archive | None) -> None:
        self._memory = Memory(archive)
        self._running: dict[str, RequestFacts] = {}

    def start(self, generation: Generation, caller: Caller) -> None:
        if generation.operation in VECTOR_OPERATIONS:
            return
        turn = Turn(generation.id, generation.client, generation.start_ns)
        self._running[generation.id] = RequestFacts(
            turn, Caller() if generation.derived else caller
        )
        self._memory.add(turn)

    def running(self, generation: Generation) -> Generation:
        """Add its place in a conversation, as far as that is known yet."""
        if (request := self._running.get(generation.id)) is None:
            return generation
        request.turn.update(generation)
        return _with_place(generation, request)

    def ended(
        self, generation: Generation, reply: Reply, answer: AnswerText
    ) -> tuple[Generation, RequestFacts]:
        """Add its final place and its segments, and remember it for the turns that follow."""
        request = self._running.pop(generation.id, None)
        if request is None:
            return generation, RequestFacts(Turn(generation.id), reply=reply)
        request.reply = reply
        request.turn.update(generation)
        # An export that has its place already keeps it.
        if generation.derived or generation.conversation:
            return generation, request
        text = "" if request.chat else generation.prompt_text
        if not (request.chat or request.named or text):
            return generation, request
        # An editor's next request holds the completion that was accepted, but is no turn.
        plain = not request.chat and generation.route != "/infill"
        link = (self._by_text(request, text) if plain else None) or self._by_request(request)
        earlier = self._memory.detail_of(link.earlier) if link else None
        prompt = _segmented(request, generation, earlier)
        sure = link and link.related and not link.weak
        if not (sure or request.turn.is_side) and (by_sizes := self._by_sizes(request, prompt)):
            link, prompt = by_sizes, _segmented(request, generation, None)
        segments = answer_segments(generation, answer, reply.reasoning)
        if not request.chat and [segment.kind for segment in segments] == ["content"]:
            segments = ()
        generation = replace(generation, prompt=prompt, segments=segments)
        self._place(request, link)
        if link:
            link.earlier.continued = True
            # A retry or an edit goes back one turn, and seldom more.
            if older := self._memory.turns.get(link.earlier.continues or ""):
                self._memory.forget_detail(older)
            request.link = (
                link if link.related or (request.compaction and not link.summarised) else None
            )
            request.checked_tokens = _checked_tokens(link.earlier, prompt)
            if request.compaction:
                request.compaction.continued = True
        elif not request.turn.is_side:
            request.predecessor = self._predecessor(request)
        self._remember(request, generation, text)
        return _with_place(generation, request), request

    def retry_of(self, turn: Turn) -> str | None:
        """Find the id of a generation that repeats this turn, which has ended."""
        # A retry that arrived before the turn ended was not yet known for one.
        for request in self._running.values():
            if request.digests and request.turn.retries is None:
                self._place(request, self._by_request(request))
        alike = self._memory.having(turn.digests.history if turn.digests else None)
        return next((other.id for other in reversed(alike) if other.retries == turn.id), None)

    def read(self, generation: Generation, body: Json) -> None:
        """Take the request's body, and make a first guess at its place."""
        if (request := self._running.get(generation.id)) is None or generation.derived:
            return
        request.turn.update(generation)
        request.cache_off = body.get("cache_prompt") is False
        if generation.operation == "chat":
            request.chat = read_chat(generation.route or "", body)
        request.constraints = constraints_in(body, request.chat)
        caller = with_body(request.caller, body, request.chat)
        named = caller.conversation and self._memory.conversation_named(caller.conversation)
        request.caller = caller._replace(conversation=named)
        if request.chat:
            request.digests = digests = ChatDigests(request.chat)
            request.preview = what_is_new(request.chat)
            request.turn.digests = digests.of_turn(len(digests.non_system), None)
            request.turn.system = digests.system
        if request.digests or request.named:
            self._place(request, self._by_request(request))

    def _by_request(self, request: RequestFacts) -> Link | None:
        memory, turn, digests, chat = self._memory, request.turn, request.digests, request.chat
        named, turn.agent, turn.purpose, thread = request.caller
        turn.thread, link = thread, None
        if digests and (digests.answers or turn.is_side):
            self._read_store()
        if turn.is_side:
            return None
        if digests and chat:
            link = matching.by_messages(memory, turn, digests, named, thread)
            if turn.purpose == "subagent" and not (link and link.earlier.thread):
                return None  # It has a copy of its parent's history.
            if not (link or thread) and threads.delegating(memory, turn, chat, named):
                return None
            link = link or matching.by_summary(memory, turn, chat, digests)
        if not named or (
            link and link.earlier.conversation == named and thread in (None, link.earlier.thread)
        ):
            return link
        if not (last := threads.latest(memory, turn, named, thread)):
            return None
        link = matching.by_name(last, digests)
        if chat and threads.compaction_before(memory, turn, chat, link):
            return link
        repeated = matching.repeated_turn(memory, turn, None, named)
        first = repeated and repeated.continues is None
        return None if first or (digests and matching.opens_again(last, turn, digests)) else link

    def _starter(self, request: RequestFacts) -> Turn | None:
        """Find the turn that led to a side request, or to a sub-agent's first turn."""
        memory, turn, digests, chat = self._memory, request.turn, request.digests, request.chat
        named, _, purpose, thread = request.caller
        if chat and not turn.is_side and (found := threads.delegating(memory, turn, chat, named)):
            return found
        if not (purpose or thread):
            return None
        if named:
            return threads.latest(memory, turn, named, thread if turn.is_side else None)
        link = digests and matching.by_messages(memory, turn, digests, None, None)
        relative = link.earlier if link else chat and threads.quoted(memory, turn, chat)
        return (
            threads.latest(memory, turn, relative.conversation, relative.thread)
            if relative
            else None
        )

    def _predecessor(self, request: RequestFacts) -> Turn | None:
        turn, digests = request.turn, request.digests
        for other in reversed(self._memory.detailed.values()):
            theirs = other.detail.digests if other.detail else None
            kind = other.client, other.model, other.purpose, theirs and theirs.tools
            if digests and kind == (turn.client, turn.model, turn.purpose, digests.tools):
                return other
        return None

    def _by_text(self, request: RequestFacts, prompt: str) -> Link | None:
        self._read_store()
        turns = [*self._memory.from_store, *self._memory.detailed.values()]
        return by_transcript(prompt, (t for t in turns if request.named in (None, t.conversation)))

    def _by_sizes(self, request: RequestFacts, prompt: Prompt) -> Link | None:
        wanted = sizes.history_sizes(prompt.segments)
        fitting = [
            turn
            for turn in self._memory.from_store
            if turn.client == request.turn.client
            and request.named in (None, turn.conversation)
            and request.caller.thread in (None, turn.thread)
            and not turn.is_side
            and sizes.fits(turn.sizes, wanted)
        ]
        # Retries of one turn are interchangeable, but two conversations cannot be told apart.
        return Link(fitting[-1]) if len({turn.conversation for turn in fitting}) == 1 else None

    def _read_store(self) -> None:
        memory = self._memory
        plain = [one for one in memory.read_store() if not (one.fingerprint or one.redacted)]
        for found in plain[-_STORED_TRANSCRIPTS:]:
            if memory.archive and (whole := memory.archive.whole(found.id)):
                memory.turns[found.id].transcript = transcript_of(whole, whole.prompt_text)

    def _place(self, request: RequestFacts, link: Link | None) -> None:
        memory, turn, chat = self._memory, request.turn, request.chat
        repeated = matching.repeated_turn(memory, turn, link, request.named)
        starter = None if link else self._starter(request)
        relative = link.earlier if link else repeated or starter
        turn.conversation = request.named or (relative.conversation if relative else turn.id)
        turn.number = link.earlier.number + 1 if link else repeated.number if repeated else 1
        turn.continues = link.earlier.id if link else repeated.continues if repeated else None
        turn.retries, turn.attempt = (repeated.id, repeated.attempt + 1) if repeated else (None, 1)
        turn.started_by = starter.id if starter else None
        if link or turn.is_side:
            turn.thread = turn.thread or (relative.thread if relative else None)
        elif starter or turn.purpose:
            turn.thread = turn.thread or turn.id
        turn.purpose = turn.purpose or ("subagent" if turn.thread else None)
        request.compaction = request.before_compaction = None
        if link and link.summarised:
            request.compaction = link.earlier
            request.before_compaction = memory.turns.get(link.earlier.continues or "")
        elif link and chat:
            request.compaction = threads.compaction_before(memory, turn, chat, link)
            request.before_compaction = link.earlier
        turn.compacted_by = request.compaction.id if request.compaction else None
        own_messages = len(request.digests.non_system) if request.digests else 0
        turn.first_messages = link.earlier.first_messages if link else own_messages
        grown = link.earlier if link and not request.compaction else None
        turn.base = (grown.base or (grown.number, grown.size)) if grown else None
        memory.add(turn)

    def _remember(self, request: RequestFacts, generation: Generation, prompt: str) -> None:
        turn, digests, content = request.turn, request.digests, request.reply.content
        if request.chat and digests:
            answer = digest_message(Message("assistant", (content,), calls=generation.tool_calls))
            turn.digests = digests.of_turn(len(digests.non_system), answer)
            turn.quote(request.chat.messages[-1], content)
            turn.tasks = tasks_in(generation.tool_calls)
        else:
            turn.transcript = transcript_of(generation, prompt)
        self._memory.add(turn)
        detail = Detail.of(generation)
        detail.digests, detail.message_indices = digests, request.message_indices
        self._memory.keep_detail(turn, detail)


def _with_place(generation: Generation, request: RequestFacts) -> Generation:
    if (turn := request.turn).conversation is None:
        return generation
    return replace(
        generation,
        conversation=turn.conversation,
        agent=turn.agent,
        purpose=turn.purpose,
        thread=turn.thread,
        turn=None if turn.is_side else turn.number,
        started_by=turn.started_by,
        compacted_by=turn.compacted_by,
        continues=turn.continues,
        retries=turn.retries,
        fingerprint=turn.digests,
        new_role=request.preview[0],
        new_text=request.preview[1],
    )


def _segmented(request: RequestFacts, generation: Generation, earlier: Detail | None) -> Prompt:
    """Copy the prompt, adding its segments and what it shares with the earlier turn's."""
    prompt, chat, digests = replace(generation.prompt), request.chat, request.digests
    if earlier and earlier.prompt and comparable(prompt):
        prompt.shared = common_start(earlier.prompt.codes, prompt.tokens.codes)
        prompt.divergence = diverge(earlier.id, earlier.prompt, prompt.tokens) or prompt.divergence
    if chat and digests and prompt.tokens and prompt.count == len(prompt.tokens):
        kept = _unchanged_segments(earlier, digests, prompt.shared or 0) if earlier else 0
        known = (earlier.segments[:kept], earlier.message_indices[:kept]) if earlier else ((), [])
        prompt.segments, request.message_indices = prompt_segments(chat, prompt.tokens, *known)
    return prompt


def _checked_tokens(earlier: Turn, prompt: Prompt) -> int:
    """Count the tokens at the prompt's start that passed the checks in the earlier turn."""
    segments = earlier.detail.segments[:-1] if earlier.passed_checks and earlier.detail else ()
    # An answer is checked only once a message follows it.
    asked = (part for part in reversed(segments) if part.kind != "assistant")
    return next((part.start for part in asked if part.end <= (prompt.shared or 0)), 0)


def _unchanged_segments(earlier: Detail, digests: ChatDigests, shared: int) -> int:
    """Count the earlier prompt's segments that this one repeats, up to a message's end."""
    theirs, count = earlier.digests.all if earlier.digests else [], 0
    same_messages = len(commonprefix([theirs, digests.all[:-1]]))  # noqa: RUF071
    for at, message in enumerate(earlier.message_indices):
        segment = earlier.segments[at]
        if segment.end >= shared or (message or 0) >= same_messages:
            break
        if message is not None and segment.kind != "system":
            count = at + 1
    return count
