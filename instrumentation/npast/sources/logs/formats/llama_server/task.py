"""One of llama-server's tasks, pieced together from the lines about it."""

import re
from collections.abc import Callable

from npast.protocol.json_access import Json, first_natural, natural, string
from npast.protocol.llama_server.answer import Answer
from npast.protocol.llama_server.entries import old_piece
from npast.record import (
    Failure,
    Generation,
    RequestPart,
    Shift,
    Stall,
    limit_reached,
    sampled_token,
)
from npast.sources.logs.draft import Draft, piece
from npast.sources.logs.formats.llama_server.events import slot_context
from npast.sources.logs.formats.llama_server.overlaps import Pace, Phases, stalled_ms
from npast.sources.logs.formats.llama_server.progress import PromptProgress
from npast.sources.logs.formats.saved import SavedResponse
from npast.sources.logs.limits import MAX_OPEN
from npast.sources.logs.lines import Line, valid_text

_TOO_LONG = re.compile(r"request \((\d{1,9}) tokens\) exceeds|exceeds the available context")
_PADDING = 256  # llama.cpp rounds a context up to a multiple of this.


class Task(Draft):
    def __init__(self, generation: Generation, line: Line) -> None:
        super().__init__(generation, line)
        self.id: int | None = None
        self.launched = False  # The log has its lines from the first on.
        self.launched_ms: float | None = None  # By the server's own clock.
        self.ignored: tuple[RequestPart, ...] = ()
        self.pace = Pace()
        # The tasks that processed a prompt while it ran, and whether its own was done by then.
        self._beside: dict[Task, bool] = {}
        self.ended = False
        self.is_released = False
        self.progress = PromptProgress()
        self.response: SavedResponse | None = None
        self._held: int | None = None  # The tokens in the slot at its release.
        self._matched: int | None = None
        self._was_cut: bool | None = None  # By a shift, by a full context, or in its prompt.
        self._anchor: tuple[int, int] | None = None  # Some token's index and n_past.
        self._full: list[int | None] = []  # What the slot held at each shift.

    @property
    def prompt_text(self) -> str | None:
        return (self.response or self).generation.prompt.text

    def could_give(self, response: Generation, count: int | None) -> bool:
        own, own_count = self.generation, self.count or len(self.generation.tokens)
        same_slot = own.slot == response.slot or None in (own.slot, response.slot)
        asked = own.prompt.count
        same_prompt = asked is None or response.prompt.count in (None, asked)
        same_count = (
            count == own_count if own_count else self.ended and own.outcome == "interrupted"
        )
        # An old build reports the length of a prompt that it then cut.
        return same_slot and same_count and (same_prompt or bool(own.prompt.original_count))

    def prompted(self, values: Json) -> None:
        generation, prompt = self.generation, self.generation.prompt
        self.launched = True
        prompt.count = first_natural(
            values.get("task.n_tokens"), values.get("n_prompt_tokens"), prompt.count
        )
        generation.runtime.n_ctx = slot_context(values) or generation.runtime.n_ctx
        generation.settings.n_keep = natural(values.get("n_keep"))
        prompt.text = string(values.get("prompt_tokens")) or prompt.text

    def truncated(self, values: Json) -> None:
        prompt = self.generation.prompt
        prompt.original_count, prompt.count = prompt.count, None
        self.prompted(values)

    def ingested(self, values: Json) -> None:
        prompt = self.generation.prompt
        prompt.cached = natural(values.get("n_past"))
        parts = (string(values.get(part)) or "" for part in ("cached", "to_eval"))
        prompt.text = "".join(parts) or None

    def cache_cut(self, values: Json) -> None:
        prompt = self.generation.prompt
        if self.launched and prompt.cached is None:  # Later ones are its own batches.
            prompt.cached = natural(values.get("p0"))

    def matched(self, values: Json) -> None:
        self._matched = natural(values.get("n_past"))

    def started_over(self, _: Json) -> None:
        prompt = self.generation.prompt
        prompt.rewind_failed, prompt.matched, prompt.cached = True, self._matched, 0

    def progressed(self, values: Json) -> None:
        self.progress.report(values)

    def prompt_done(self, _: Json) -> None:
        self.progress.done = True

    def sampled(
        self, number: int | None, id: int | None, text: str, special: bool, time_ns: int | None
    ) -> None:
        """`number` counts from 1."""
        index = number - 1 if number else len(self.generation.tokens)
        if text.startswith("byte: "):
            text = old_piece(text).decode(errors="surrogateescape")
        self.add(sampled_token(piece(id, text, special), index, time_ns=time_ns))

    def decoded(self, values: Json) -> None:
        """Note the n_past of the next token. Builds that log an id count before the decode."""
        held = first_natural(values.get("n_past"), values.get("n_tokens"))
        if self._anchor is None and held is not None and self.generation.tokens:
            self._anchor = len(self.generation.tokens), held + ("id" in values)

    @property
    def knows_n_past(self) -> bool:
        from_prompt = self.launched and self.generation.prompt.count is not None
        return from_prompt or self._anchor is not None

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
        elif "limit" in message or "context" in message:
            generation.finish_reason = "length"
            if "context" in message:
                generation.stop_cause = "context_full"

    def lacks_timing(self, is_prompt: bool) -> bool:
        unfinished = self.generation.outcome == "interrupted" and self.count is None
        return unfinished and not (is_prompt and self.evaluated is not None)

    def timed(self, is_prompt: bool, milliseconds: float, tokens: int, line: Line) -> None:
        if is_prompt:
            self.generation.timings.prompt_ms, self.evaluated = milliseconds, tokens
        else:
            self.set_count(tokens)
            self.generation.timings.predict_ms, self.ended = milliseconds, True
            self.shown_by("held_up", line)
            if not self._beside:
                self.pace.offer(self._phases)

    def ran_beside(self, other: "Task", line: Line) -> None:
        if other not in self._beside and len(self._beside) < MAX_OPEN:
            self.shown_by("held_up", line)
            self._beside[other] = False
        if other in self._beside and (self.progress.done or self.generation.tokens):
            self._beside[other] = True

    @property
    def _phases(self) -> Phases:
        timings = self.generation.timings
        return Phases(
            self.launched_ms, timings.prompt_ms, timings.predict_ms, (self.count or 0) - 1
        )

    @property
    def unfinished_prompt(self) -> int | None:
        began = self.progress.position is not None or self.progress.note()
        return self.generation.prompt.count if began and not self.progress.done else None

    def complete(self, id_of: Callable[[Draft], str | None]) -> None:
        generation, beside, self._beside = self.generation, self._beside, {}
        generation.ignored = self.ignored
        others = [(task._phases, is_later) for task, is_later in beside.items()]
        costs = zip(beside, stalled_ms(self._phases, others, self.pace), strict=False)
        generation.stalls = tuple(Stall(ms=ms, other=id_of(task)) for task, ms in costs if ms >= 1)
        spent, timings = generation.time_spent, generation.timings
        if lost := sum(stall.ms for stall in generation.stalls):
            decode = max(((spent and spent.decode) or timings.predict_ms or 0) - lost, 0)
            self.spent(prompt=timings.prompt_ms, decode=decode, others=lost)

    def released(self, values: Json) -> None:
        self.ended = self.is_released = True
        self._held = first_natural(values.get("n_past"), values.get("n_tokens"))
        flag = values.get("truncated")
        self._was_cut = bool(flag) if isinstance(flag, int) else None

    def failed(self, message: str) -> None:
        generation, too_long = self.generation, _TOO_LONG.search(message)
        if too_long:
            generation.prompt.original_count = int(too_long[1] or 0) or generation.prompt.count
        generation.outcome = "rejected" if too_long else "error"
        kind = "exceed_context_size_error" if too_long else "server_error"
        generation.error = Failure(type=kind, message=valid_text(message))

    def close(self) -> None:
        generation = self.generation
        self.pad(self.count or 0)
        if start_up := self.start_up:
            generation.runtime.n_ctx = generation.runtime.n_ctx or start_up.facts.n_ctx
            generation.model = generation.model or start_up.model
        if self.response:
            self._merge(self.response)
        if generation.outcome == "interrupted" and self.ended:
            generation.outcome = "ok"
        elif generation.outcome == "cancelled" and generation.finish_reason:
            generation.outcome = "ok"  # Some builds cancel every task as its stream closes.
        filled = self._filled_context()
        all_shifts_seen = filled or self._shifts_are_logged()
        self._count_prompt(all_shifts_seen)
        if generation.outcome == "cancelled" and not generation.tokens:
            self._cancelled_early()
        self._set_n_past(all_shifts_seen)
        if filled and limit_reached(generation) != "max_tokens":
            generation.finish_reason, generation.stop_cause = "length", "context_full"
        ending = Answer(generation)
        ending.final = generation.outcome == "ok"
        ending.explain_ending()
        super().close()

    def _filled_context(self) -> bool:
        """Whether `truncated = 1` means that the answer ran into the end of the context."""
        generation, runtime = self.generation, self.generation.runtime
        otherwise_cut = generation.shifts or generation.prompt.original_count
        if not self._was_cut or self._held is None or otherwise_cut or generation.outcome != "ok":
            return False
        size = self._held + 1
        # The line of a shift may have been cut from the log, but then the slot ends up less full.
        if size < (self.evaluated or 0) + (self.count or 0) or generation.finish_reason == "stop":
            return False
        if size % _PADDING == 0 and (self.launched or not runtime.n_ctx):
            runtime.n_ctx = size
        return size >= runtime.n_ctx if runtime.n_ctx else self.launched

    def _shifts_are_logged(self) -> bool:
        generation = self.generation
        explained = generation.shifts or generation.prompt.original_count or not self._was_cut
        return self._was_cut is False or bool(self.launched and explained)

    def _count_prompt(self, all_shifts_seen: bool) -> None:
        """Work out the prompt's length, which is not logged without -v, from the other counts."""
        generation, prompt = self.generation, self.generation.prompt
        if prompt.count is None and self.evaluated is not None and prompt.cached is not None:
            prompt.count = prompt.cached + self.evaluated
        elif prompt.count is None and self.count and self._held is not None and all_shifts_seen:
            discarded = sum(shift.discarded or 0 for shift in generation.shifts)
            prompt.count = natural(self._held - (self.count - 1) + discarded)

    def _cancelled_early(self) -> None:
        prompt = self.generation.prompt
        prompt.processed = self.progress.reached(prompt.count, prompt.cached, self._held)
        if not self.progress.done and (note := self.progress.note()):
            self.generation.notes.append(note)

    def _set_n_past(self, all_shifts_seen: bool) -> None:
        generation = self.generation
        asked, lost = generation.prompt.count, 0
        if asked is None or not all_shifts_seen:
            if self.count and self._held is not None:
                self._anchor = self._anchor or (self.count - 1, self._held)
            # A shift before the log's start would move the tokens before it.
            first = next((token.index for token in generation.tokens if not token.missing), None)
            if self._anchor and first is not None:
                self.set_n_past(*self._anchor, first=first)
            return
        for shift, held in zip(generation.shifts, self._full, strict=True):
            if shift.token_index is None and held is not None:
                shift.token_index = max(held + lost - asked + 1, 0)
            lost += shift.discarded or 0
        self.set_n_past(0, asked)

    def _merge(self, response: SavedResponse) -> None:
        """Add the settings, the text and any probabilities from a logged response."""
        own, other = self.generation, response.generation
        own.operation, own.response_id = other.operation, other.response_id
        if response.answer.details:
            own.settings = other.settings
        own.model, own.end_ns = own.model or other.model, own.end_ns or other.end_ns
        own.prompt.text = own.prompt.text or other.prompt.text
        own.prompt.count = first_natural(own.prompt.count, other.prompt.count)
        own.finish_reason = other.finish_reason or own.finish_reason
        own.stop_cause = other.stop_cause or own.stop_cause
        own.prob_kind, own.drafts = other.prob_kind, own.drafts or other.drafts
        self.pad(len(other.tokens))
        for token, listed in zip(own.tokens, other.tokens, strict=False):
            if token.id is not None and token.id == listed.id and listed.n_past is not None:
                token.prob, token.rank, token.top = listed.prob, listed.rank, listed.top
        if own.missing:
            own.text = other.answer_text or None
        self.ended = True
