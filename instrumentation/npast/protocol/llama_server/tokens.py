"""An event for every sampled token, from responses that show only some of them.

The server sends no entry for a token that leaves a character incomplete or changes no message,
and the next entry carries the text of them all. A chunk's running count locates such gaps.
"""

from dataclasses import dataclass

from npast.protocol.llama_server.answer import Answer
from npast.protocol.llama_server.entries import Candidate, Entry
from npast.protocol.llama_server.positions import fill_positions
from npast.protocol.llama_server.routes import ROUTES
from npast.protocol.llama_server.updates import Update
from npast.record import Alternative, Piece, Token, piece_text, spell

_NO_ENTRIES = (
    "The response has no list of tokens, so they are counted but not shown. llama-server gives "
    "one for n_probs, except on /v1/responses and /v1/messages; `npast run` sees every token."
)
_EMPTY_LIST = (
    "The request asked for n_probs, but the server returned an empty list, as some builds do: "
    "the tokens are counted but not shown. Upgrade llama-server, or use `npast run`."
)
_MISCOUNTED = (
    "The server counted {} tokens but listed {}. Some builds leave the first out of the count."
)
_DRAFTED = (
    "The server gives no probabilities for tokens that it took from a draft, and in a stream on "
    "the /v1 routes no ids either. `npast run` sees them all."
)
_UNPLACED = (
    "The response does not say where its hidden tokens were, so the index of a token without "
    "n_past is approximate."
)


@dataclass
class _Pending:
    entry: Entry
    index: int | None
    time_ns: int | None


class HttpTokens:
    """Fills in one answer's tokens. `pieces` is the vocabulary as far as it is known, and gains the
    alternatives that are seen."""

    def __init__(self, answer: Answer, pieces: dict[int, Piece], top_k: int) -> None:
        self._answer = answer
        self._generation = answer.generation
        self._pieces = pieces
        self._top_k = top_k
        self._steps: list[_Pending] = []  # Entries that are not yet in the record.
        self._held: list[bytes | None] = []  # Pieces whose text is not sent yet; `None` if unknown.
        self._entries = 0
        self._unlisted: set[int] = set()  # The counts of chunks that had text and no entry.

    def add(self, update: Update, time_ns: int | None) -> None:
        """Call after `Answer.add`."""
        # Some builds repeat all entries in a stream's last chunk.
        if update.entries and not (update.final and self._entries and len(update.entries) > 1):
            alone = len(update.entries) == 1 and not update.final
            index = update.count - 1 if update.count and alone else None
            for entry in update.entries:
                self._queue(_Pending(entry, index, time_ns))
            self._entries += len(update.entries)
            self._unlisted.discard(update.count or 0)
        elif self._entries and update.count and any(update.texts.values()) and not update.final:
            self._add_unlisted(update, update.count, time_ns)
        elif not (self._entries or update.final) and self._implies_token(update):
            self._pad(update.count or len(self._generation.tokens) + 1, time_ns)

    def _queue(self, step: _Pending) -> None:
        if step.index is not None and self._steps and self._steps[-1].index == step.index:
            self._steps.pop()  # Of the chunks of one token, only the last has its entry.
        self._steps.append(step)
        # The newest waits: if it turns out to be the last, a stop string may have cut its text.
        while len(self._steps) > 1 and self._steps[0].index is not None:
            self._place(self._steps.pop(0), whole_text=True)

    def _add_unlisted(self, update: Update, count: int, time_ns: int | None) -> None:
        """A token from a draft has only its chunk. A tool call's text is the parser's, though."""
        last = self._steps[-1].index if self._steps else None
        if last is not None and count - 1 > last:
            self._unlisted.add(count)
            if text := update.texts.get("content") or update.texts.get("reasoning"):
                self._queue(_Pending(Entry(None, text.encode()), count - 1, time_ns))

    def _implies_token(self, update: Update) -> bool:
        """Routes without entries have no running count either, but each text took a token."""
        route = ROUTES.get(self._generation.route or "")
        countless = route is not None and not route.lists_tokens
        return bool(update.texts.keys() & {"content", "reasoning"} and (update.count or countless))

    def close(self, time_ns: int | None) -> None:
        """Complete the record's tokens, their positions and its shifts."""
        answer, generation = self._answer, self._generation
        stopped = generation.stop_cause == "stop_string" or (
            generation.stop_cause is None and generation.finish_reason == "stop"
        )
        first = len(generation.tokens)
        steps, unsure = self._located(stopped)
        for step in steps:
            self._place(step, whole_text=not (stopped and step is steps[-1]))
        self._pad(answer.count or 0, time_ns)
        if answer.count and answer.count < self._entries:
            generation.notes.append(_MISCOUNTED.format(answer.count, self._entries))
        if unsure:
            generation.notes.append(_UNPLACED)
        unmeasured = (token.prob is None and not token.missing for token in generation.tokens)
        if self._unlisted or (generation.prob_kind == "raw" and any(unmeasured)):
            generation.notes.append(_DRAFTED)
        fill_positions(generation, answer.details, unsure)
        if not generation.settings.stream:
            answer.estimate_times(first, time_ns)
        answer.explain_ending()
        if not self._entries and generation.tokens:
            asked = "completion_probabilities" in answer.details
            generation.notes.append(_EMPTY_LIST if asked else _NO_ENTRIES)
        unspelled = (token.text is None and not token.special for token in generation.tokens)
        if any(unspelled) or not generation.tokens:
            generation.text = "\n".join(answer.texts) or None

    def _located(self, stopped: bool) -> tuple[list[_Pending], range]:
        """Give each entry its index, and return the range of those that are only a guess."""
        steps, first = self._steps, len(self._generation.tokens)
        if all(step.index is not None for step in steps):
            return steps, range(0)
        total = self._answer.count
        hidden = max((total or 0) - first - len(steps), 0)
        # Without a running count, gaps show only by their effect: an entry that ends a character.
        gaps = [at for at, step in enumerate(steps) if self._may_be_merged(step.entry)]
        merged = [at for at in gaps if self._known_piece(steps[at].entry) is not None]
        # Tokens at the end go without an entry too: a stop string's, or a stream's end token.
        last = steps[-1].entry
        if stopped or (last.data and self._generation.finish_reason != "length") or not gaps:
            gaps.append(len(steps))
        before = dict.fromkeys((merged + [at for at in gaps if at not in merged])[:hidden], 1)
        if before:
            before[max(before)] += hidden - len(before)
        located, index = [], first
        for at, step in enumerate(steps):
            index += before.get(at, 0)
            located.append(_Pending(step.entry, index, step.time_ns))
            index += 1
        if total is None:
            return located, range(first + gaps[0], index)
        if not hidden or len(gaps) == 1 or len(merged) == hidden:
            return located, range(0)
        return located, range(first + gaps[0], total - (len(steps) - gaps[-1]))

    def _may_be_merged(self, entry: Entry) -> bool:
        return not entry.data.isascii() and self._known_piece(entry) != entry.data

    def _known_piece(self, entry: Entry) -> bytes | None:
        for candidate in entry.top:
            if candidate.data and entry.id is not None and candidate.id == entry.id:
                return candidate.data
        known = self._pieces.get(entry.id) if entry.id is not None else None
        return known.data if known else None

    def _place(self, step: _Pending, whole_text: bool) -> None:
        entry, generation = step.entry, self._generation
        self._pad(step.index or 0, step.time_ns)
        top = tuple(map(self._alternative, entry.top[: self._top_k]))
        token = self._token(step.time_ns)
        token.id, token.prob, token.top = entry.id, entry.prob, top
        if entry.id is not None:
            token.rank = next((k for k, c in enumerate(entry.top, 1) if c.id == entry.id), None)
        if entry.prob is not None:
            generation.prob_kind = "sampler" if entry.sampled else "raw"

        piece, text = self._known_piece(entry), entry.data
        # A special token has no text of its own, in the entry or among the alternatives.
        token.special = not text and any(c.id == entry.id and not c.data for c in entry.top)
        if text:
            while self._held and self._held[0] is not None and text.startswith(self._held[0]):
                text = text[len(self._held.pop(0) or b"") :]
            if piece is None and not self._held and (whole_text or entry.id is None):
                piece = text
            if text != piece and (self._held or piece is None):
                token.merged_text = spell([Piece(hex=text.hex())]) or None
            self._held.clear()
        elif not token.special:
            self._held.append(piece)
        if piece:
            token.text, token.hex = piece_text(piece)
        generation.tokens.append(token)

    def _alternative(self, candidate: Candidate) -> Alternative:
        id = candidate.id
        piece = None if id is None else self._pieces.get(id)
        if piece is None:
            text, hex = piece_text(candidate.data)
            piece = Piece(id=id, text=text or None, hex=hex)
            if id is not None and text:
                self._pieces[id] = piece
        return Alternative(
            id=id, text=piece.text, hex=piece.hex, special=not candidate.data, prob=candidate.prob
        )

    def _pad(self, count: int, time_ns: int | None) -> None:
        """Add hidden tokens up to `count`, spread over the time since the last one."""
        tokens = self._generation.tokens
        if (gap := count - len(tokens)) <= 0:
            return
        self._held.append(None)
        start_ns = tokens[-1].time_ns if tokens else time_ns
        # Where no entry ever comes, the last of them is the one that this chunk brought.
        parts = gap + bool(self._steps or self._entries)
        for step in range(1, gap + 1):
            token = self._token(
                time_ns and start_ns and start_ns + (time_ns - start_ns) * step // parts
            )
            token.missing, token.time_estimated = True, time_ns is not None
            tokens.append(token)

    def _token(self, time_ns: int | None) -> Token:
        generation = self._generation
        token = Token(index=len(generation.tokens), time_ns=time_ns)
        # Until the context is full, nothing can have shifted.
        n_ctx, asked = generation.runtime.n_ctx, generation.prompt.count
        if n_ctx and asked is not None and asked + token.index < n_ctx:
            token.n_past = asked + token.index
        return token
