"""Responses and streams that were saved from llama-server, or from a server like it."""

from typing import Any

from npast.protocol.json_access import Json, first_natural, mapping, mappings, string
from npast.protocol.llama_server.answer import Answer
from npast.protocol.llama_server.tokens import HttpTokens
from npast.protocol.llama_server.updates import Update, read_updates
from npast.record import MAX_TOP_K, Generation, Token, model_name
from npast.sources.logs.draft import Draft
from npast.sources.logs.limits import MAX_OPEN
from npast.sources.logs.lines import Line
from npast.sources.logs.program import LogFormat, Program

_RESPONSE_KEYS = ("stop", "type", "timings", "tokens_predicted")


class SavedResponse(Draft):
    def __init__(self, generation: Generation, line: Line) -> None:
        super().__init__(generation, line)
        self.stamp, generation.start_ns, generation.end_ns = "", None, None
        self.answer = Answer(self.generation)
        self._tokens = HttpTokens(self.answer, {}, MAX_TOP_K)
        self._count = self._entries = 0
        self._may_start_late = False

    def is_ended_by(self, update: Update) -> bool:
        """Whether this update is from the next response."""
        own_id = self.generation.response_id
        return (
            (self.answer.final and update.index is not None and bool(update.texts or update.final))
            or (own_id is not None and update.response_id not in (None, own_id))
            or (update.count is not None and update.count < self._count)
        )

    def take(self, update: Update, body: Json) -> None:
        generation = self.generation
        if generation.operation is None:
            # A first chunk has a role or a count of 1, except in streams of old builds.
            placed = update.final or update.count or not update.entries
            self._may_start_late = self.first_line <= 3 and not placed
            completion = body.get("object") in (None, "text_completion") and "type" not in body
            generation.operation = "text_completion" if completion else "chat"
        self._entries += 0 if update.final else len(update.entries)
        self._count = update.count or self._count
        self.answer.add(update)
        self._tokens.add(update, None)
        body = mapping(body.get("message") or body.get("response")) or body
        if name := string(body.get("model")):
            generation.model = model_name(name)
        # It is stamped as it is sent, so the last one gives the end.
        if created := first_natural(body.get("created"), body.get("created_at")):
            generation.end_ns = created * 10**9

    def close(self) -> None:
        """Its tokens come with notes of their own."""
        self.closed = True
        generation, answer = self.generation, self.answer
        generation.prompt.text = string(answer.details.get("prompt"))
        self._tokens.close(None)
        unlisted = (answer.count or 0) - self._entries - (generation.finish_reason != "length")
        if self._may_start_late and unlisted > 0:
            generation.tokens = [Token(index=at, missing=True) for at in range(answer.count or 0)]
            generation.text, generation.prob_kind = "\n".join(answer.texts) or None, None
            generation.notes[:] = ["The stream's start seems cut off, so its tokens have no place."]
        if answer.final:
            generation.outcome = "ok"
        elif answer.error:
            rejected = generation.prompt.original_count or "invalid" in answer.error.type
            generation.outcome, generation.error = "rejected" if rejected else "error", answer.error


class SavedResponses(LogFormat):
    name = "saved responses"
    advice = "A request with n_probs or logprobs gets its tokens, and `npast run` records them all."
    engine = "llama-server"
    opening = r"data:\ [{[] | event:\ \w"

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._open: dict[int, SavedResponse] = {}
        self._last = 0

    def read_json(self, value: Any, line: Line) -> bool:
        known = False
        for body in mappings(value if isinstance(value, list) else [value]):
            if "content" in body and body.keys().isdisjoint(_RESPONSE_KEYS):
                continue  # Such as one entry of a list that was cut off.
            for update in read_updates(body):
                known = True
                self._last = self._last if update.index is None else update.index % MAX_OPEN
                saved = self._open.get(self._last)
                if saved and (saved.is_ended_by(update) or (update.error and saved.answer.final)):
                    self._finish(self._last)
                if self._last not in self._open:
                    self._open[self._last] = self.new(line, SavedResponse)
                self._open[self._last].take(update, body)
        return known

    def close(self) -> None:
        for index in sorted(self._open):
            self._finish(index)

    def _finish(self, index: int) -> None:
        self.program.finish(self._open.pop(index))
