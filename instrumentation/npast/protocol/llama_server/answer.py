"""What a response says about one answer as a whole, apart from its tokens."""

from collections import defaultdict

from msgspec.structs import replace

from npast.protocol.calls import Calls
from npast.protocol.json_access import Json, first_natural, mapping, natural
from npast.protocol.llama_server.updates import Update
from npast.protocol.settings import read_reported_settings
from npast.record import Drafts, Failure, Generation, limit_reached
from npast.record.markers import END_TEXTS, FAMILY_OF

_LONGEST_HELD = 256


class Answer:
    """Keeps one answer's record up to date. With `n` or many prompts, a request has several."""

    def __init__(self, generation: Generation) -> None:
        self.generation = generation
        self.count: int | None = None  # How many tokens it has, once the server has said so.
        self.prompt_count: int | None = None  # This and `cached` are as the server reports them.
        self.cached: int | None = None
        self.withholds_text = False  # The client asked for a response without it.
        self.begun = False
        self.final = False
        self.error: Failure | None = None
        self.details: Json = {}
        self.calls = Calls()
        self._drafts: Drafts | None = None  # As the server reports them.
        self._entries = 0
        self._last_text_at: int | None = None  # The count when a chunk last ended in text.
        self._texts: defaultdict[str, list[str]] = defaultdict(list)

    @property
    def texts(self) -> list[str]:
        """Its reasoning, its content and its tool calls' arguments, as far as it has them."""
        return list(self.texts_by_kind.values())

    @property
    def texts_by_kind(self) -> dict[str, str]:
        for parts in self._texts.values():
            parts[:] = ["".join(parts)]  # So that the next call joins only what is new.
        return {kind: parts[0] for kind, parts in self._texts.items()}

    def add(self, update: Update) -> None:
        generation, prompt = self.generation, self.generation.prompt
        if update.error:
            self.error = update.error
            prompt.original_count = natural(update.details.get("n_prompt_tokens")) or None
            generation.runtime.n_ctx = (
                natural(update.details.get("n_ctx")) or generation.runtime.n_ctx
            )
            return
        for kind, text in update.texts.items():
            if text:
                self._texts[kind].append(text)
        if update.calls:
            self.calls.add(update.calls)
        self._entries += len(update.entries)
        if update.entries and update.entries[-1].data and update.texts.get("content"):
            self._last_text_at = update.count
        self.begun = self.begun or bool(self._texts or update.entries or update.final)
        generation.response_id = generation.response_id or update.response_id
        if update.prompt_count is not None:
            prompt.count = self.prompt_count = update.prompt_count
        if update.cached is not None:
            prompt.cached = self.cached = update.cached
        if update.load_ms is not None:
            generation.timings.load_ms = update.load_ms
        if update.prompt_ms is not None:
            generation.timings.prompt_ms = update.prompt_ms
        if update.drafts:
            self._drafts = update.drafts
            self.adopt_drafts()
        if update.final:
            self._end(update)

    def adopt_drafts(self) -> None:
        """Put the server's own counts of drafts, if it gave any, in place of the tap's."""
        if self._drafts:
            seen = self.generation.drafts
            plain_step_ms = seen.plain_step_ms if seen else None
            self.generation.drafts = replace(self._drafts, plain_step_ms=plain_step_ms)

    def _end(self, update: Update) -> None:
        generation = self.generation
        self.final = True
        self.count = first_natural(update.count, self.count)
        generation.finish_reason = update.finish_reason or generation.finish_reason
        generation.stop_cause = update.stop_cause or generation.stop_cause
        if update.predict_ms is not None:
            generation.timings.predict_ms = update.predict_ms
        if update.details:
            self.details = update.details
            generation.slot = first_natural(
                self.details.get("id_slot"), self.details.get("slot_id")
            )
            settings = mapping(self.details.get("generation_settings"))
            read_reported_settings(settings, generation.settings)
            generation.runtime.n_ctx = natural(settings.get("n_ctx")) or generation.runtime.n_ctx

    def infer_admission(self) -> None:
        """The server does not say when it began, but it does say how long the prompt took."""
        generation = self.generation
        first_ns = generation.tokens[0].time_ns if generation.tokens else None
        if first_ns and generation.start_ns and generation.timings.prompt_ms is not None:
            began_ns = first_ns - int(generation.timings.prompt_ms * 1e6)
            generation.admitted_ns = max(began_ns, generation.start_ns)

    def estimate_times(self, first: int, end_ns: int | None) -> None:
        """Spread the tokens from `first` on over the duration that a whole response reports."""
        tokens, took_ms = self.generation.tokens[first:], self.generation.timings.predict_ms
        for later, token in enumerate(reversed(tokens)):
            token.time_ns = None
            if end_ns is not None and took_ms is not None:
                token.time_ns = end_ns - int(took_ms * 1e6 * later / max(len(tokens) - 1, 1))
            token.time_estimated = token.time_ns is not None

    def explain_ending(self) -> None:
        """Say which limit was reached, once the tokens are complete."""
        generation = self.generation
        if not self.final or generation.stop_cause or not generation.tokens:
            return
        if generation.finish_reason in ("length", None):
            if limit := limit_reached(generation):
                generation.finish_reason, generation.stop_cause = "length", limit
        elif any(generation.settings.stop) and self._met_stop_string():
            generation.stop_cause = "stop_string"

    def _met_stop_string(self) -> bool:
        """The chat routes say only "stop", and hide some or all of a stop string's tokens."""
        generation, last = self.generation, self.generation.tokens[-1]
        stops, sent = list(filter(None, generation.settings.stop)), "".join(self.texts[-1:])
        if any(stop in generation.answer_text for stop in stops):
            return True
        # The end token brings out text that was held back as the possible start of one, and
        # under --special it has text of its own.
        tails = (sent[-size:] for size in range(1, min(len(sent), _LONGEST_HELD) + 1))
        may_be_end = any(stop.startswith(tail) for tail in tails for stop in stops)
        may_be_end = may_be_end or last.special or sent.endswith((*FAMILY_OF, *END_TEXTS))
        if generation.capture != "http" or generation.finish_reason != "stop" or may_be_end:
            return False
        if generation.settings.stream:  # There the end token has no entry, or one without text.
            return self._last_text_at == len(generation.tokens)
        # A whole response lists its end token, but not the tokens of a stop string.
        if not self._entries:
            return not sent and (generation.route or "").endswith("completions")
        # Nor does it list a token that leaves a character incomplete.
        ends_in_text = self._last_text_at is not None
        unlisted = len(generation.tokens) > self._entries
        return unlisted and (ends_in_text or all(text.isascii() for text in self.texts))
