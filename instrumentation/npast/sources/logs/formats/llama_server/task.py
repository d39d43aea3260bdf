"""One of llama-server's tasks, pieced together from the lines about it."""

import re

from npast.protocol.llama_server.answer import Answer
from npast.protocol.llama_server.entries import old_piece
from npast.protocol.loose import Json, first_natural, natural, string
from npast.record import Failure, Generation, Shift
from npast.sources.logs.draft import Draft, as_token, piece
from npast.sources.logs.formats.saved import Saved
from npast.sources.logs.lines import valid

_TOO_LONG = re.compile(r"request \((\d{1,9}) tokens\) exceeds|exceeds the available context")
_HINT = "llama-server logs them with -v, and `npast run` adds their probabilities."


class Task(Draft):
    def __init__(self, generation: Generation, id: int | None, mark: str) -> None:
        super().__init__(generation, mark)
        self.id = id
        self.ended = False
        self.count: int | None = None  # Of its tokens, from its timings.
        self.response: Saved | None = None
        self._evaluated: int | None = None
        self._last_n_past: int | None = None
        self._anchor: tuple[int, int] | None = None  # Some token's index and n_past.
        self._full: list[int | None] = []  # What the slot held at each shift.

    def prompted(self, values: Json) -> None:
        generation, prompt = self.generation, self.generation.prompt
        prompt.count = first_natural(
            values.get("task.n_tokens"), values.get("n_prompt_tokens"), prompt.count
        )
        runtime = generation.runtime
        runtime.n_ctx = (
            first_natural(values.get("n_ctx_slot"), values.get("n_ctx")) or runtime.n_ctx
        )
        generation.settings.n_keep = natural(values.get("n_keep"))
        prompt.text = string(values.get("prompt_tokens")) or prompt.text

    def truncated(self, values: Json) -> None:
        prompt = self.generation.prompt
        prompt.original_count, prompt.count = prompt.count, None
        self.prompted(values)

    def ingested(self, values: Json) -> None:
        prompt = self.generation.prompt
        prompt.cached = natural(values.get("n_past"))
        prompt.text = (
            "".join(string(values.get(part)) or "" for part in ("cached", "to_eval")) or None
        )

    def cache_cut(self, values: Json) -> None:
        prompt = self.generation.prompt
        prompt.cached = first_natural(
            prompt.cached, values.get("p0")
        )  # Later ones are its own batches.

    def sampled(
        self, number: int | None, id: int | None, text: str, special: bool, time_ns: int | None
    ) -> None:
        """`number` counts from 1."""
        index = number - 1 if number else len(self.generation.tokens)
        if text.startswith("byte: "):
            text = old_piece(text).decode(errors="surrogateescape")
        self.add(as_token(piece(id, text, special), index, time_ns))

    def decoded(self, values: Json) -> None:
        """The latest token went into the slot. Builds that name its id count before that."""
        held = first_natural(values.get("n_past"), values.get("n_tokens"))
        if self._anchor is None and held is not None and self.generation.tokens:
            self._anchor = len(self.generation.tokens), held + ("id" in values)

    @property
    def is_placed(self) -> bool:
        return self._anchor is not None or self.generation.prompt.count is not None

    def shifted(self, values: Json, time_ns: int | None) -> None:
        generation, left = self.generation, natural(values.get("n_left"))
        kept = natural(values.get("n_keep"))
        discarded = natural(values.get("n_discard"))
        index = len(generation.tokens) or None
        generation.shifts.append(
            Shift(token_index=index, kept=kept, discarded=discarded, time_ns=time_ns)
        )
        self._full.append(None if kept is None or left is None else kept + left)
        generation.runtime.n_ctx = generation.runtime.n_ctx or natural(values.get("n_ctx"))

    def stopped(self, message: str) -> None:
        generation = self.generation
        if "EOS" in message.upper():
            generation.finish_reason, generation.stop_cause = "stop", "end_token"
        elif "word" in message:
            generation.finish_reason, generation.stop_cause = "stop", "stop_string"
        else:
            generation.finish_reason = "length"
            if "context" in message:
                generation.stop_cause = "context_full"

    def timed(self, is_prompt: bool, milliseconds: float, tokens: int) -> None:
        if is_prompt:
            self.generation.timings.prompt_ms, self._evaluated = milliseconds, tokens
        else:
            self.pad(tokens)
            self.generation.timings.predict_ms, self.count = milliseconds, tokens
            self.ended = True

    def released(self, values: Json) -> None:
        self.ended = True
        self._last_n_past = first_natural(values.get("n_past"), values.get("n_tokens"))

    def failed(self, message: str) -> None:
        generation, too_long = self.generation, _TOO_LONG.search(message)
        if too_long:
            generation.prompt.original_count = int(too_long[1] or 0) or generation.prompt.count
        generation.outcome = "rejected" if too_long else "error"
        kind = "exceed_context_size_error" if too_long else "server_error"
        generation.error = Failure(type=kind, message=valid(message))

    def close(self) -> None:
        generation = self.generation
        if self.response:
            self._merge(self.response)
        if generation.outcome == "interrupted" and self.ended:
            generation.outcome = "ok"
        elif generation.outcome == "cancelled" and generation.finish_reason:
            generation.outcome = "ok"  # Some builds cancel every task as its stream closes.
        self._count_prompt()
        asked, lost = generation.prompt.count, 0
        for shift, held in zip(generation.shifts, self._full, strict=True):
            if shift.token_index is None and asked is not None and held is not None:
                shift.token_index = max(held + lost - asked + 1, 0)
            lost += shift.discarded or 0
        if anchor := ((0, asked) if asked is not None else self._anchor):
            self.place(*anchor)
        ending = Answer(generation)
        ending.final = generation.outcome == "ok"
        ending.explain_ending()
        self.hint(_HINT)

    def _count_prompt(self) -> None:
        """Without -v, only what was left at the end gives away the length of a prompt."""
        generation, prompt = self.generation, self.generation.prompt
        if prompt.count is None and self._evaluated is not None and prompt.cached is not None:
            prompt.count = prompt.cached + self._evaluated
        elif prompt.count is None and self.count and self._last_n_past is not None:
            discarded = sum(shift.discarded or 0 for shift in generation.shifts)
            prompt.count = natural(self._last_n_past - (self.count - 1) + discarded)
        if prompt.cached is None and prompt.count is not None and self._evaluated is not None:
            prompt.cached = natural(prompt.count - self._evaluated)

    def _merge(self, response: Saved) -> None:
        """A logged response has the settings and the text, and perhaps probabilities."""
        own, other = self.generation, response.generation
        own.settings, own.operation, own.response_id = (
            other.settings,
            other.operation,
            other.response_id,
        )
        own.prompt.text = own.prompt.text or other.prompt.text
        own.prompt.count = first_natural(own.prompt.count, other.prompt.count)
        own.finish_reason = other.finish_reason or own.finish_reason
        own.stop_cause = other.stop_cause or own.stop_cause
        own.prob_kind = other.prob_kind
        self.pad(len(other.tokens))
        for token, listed in zip(own.tokens, other.tokens, strict=False):
            if token.id is not None and token.id == listed.id and listed.n_past is not None:
                token.prob, token.rank, token.top = listed.prob, listed.rank, listed.top
        if own.missing:
            own.text = other.answer_text or None
        self.ended = True
