"""The log of llama-cli (main.log), which lists the tokens of each batch that it evaluates."""

import re

from msgspec.structs import replace

from npast.protocol.loose import first_natural, natural
from npast.protocol.settings import read_settings
from npast.record import Generation, Piece, Pieces, Settings, Shift
from npast.sources.logs.banner import Banner
from npast.sources.logs.draft import Draft, as_token, numbers, piece, sampler_settings, timing
from npast.sources.logs.limits import MAX_TOKENS, Unreadable
from npast.sources.logs.lines import Line

_ITEM = re.compile(r"'(.{0,256}?)':(\d{1,9})(?=, '| \]|,$)", re.ASCII)
_LAST_ITEM = re.compile(r".*[\[,] '(.*)':(\d{1,9}) \]$", re.ASCII)
_N_PAST = re.compile(r"n_past = (\d{1,9})$", re.ASCII)
_ENDS = ("found EOS token", "found an EOG token", "[end of text]")
_UNPRINTABLE = "llama-cli logs only printable ASCII, so line breaks and other scripts are left out."
_HINT = "llama-cli logs them with -v (in older builds, --log-enable)."


class CliLog:
    name = "llama-cli's log"

    def __init__(self, banner: Banner, done: list[Draft]) -> None:
        self._banner = banner
        self._done = done
        self._draft: Draft | None = None
        self._settings = Settings()
        self._n_ctx: int | None = None
        self._n_past: int | None = None
        self._context: list[Piece] = []  # As far as the log shows it.
        self._reading = False  # The next batch is input.
        self._unseen = False  # A token was sampled, and the next batch will show it.

    def read(self, line: Line) -> bool:
        text = line.text.rstrip()
        if text.startswith("eval: ["):
            self._evaluated(line, text)
        elif text.startswith("n_remain: "):
            self._sampled(line)
        elif text.startswith("last: ["):
            self._sampled(line, _LAST_ITEM.match(text[-600:]))
        elif found := _N_PAST.match(text):
            self._n_past = int(found[1])
            if self._draft and not self._draft.generation.tokens:
                self._draft.generation.prompt.count = self._n_past
        elif text.startswith("embd_inp.size()"):
            self._reading = True
            if self._n_past is None and text.endswith("n_consumed: 0"):
                self._n_past = 0
        elif text.startswith("context full, swapping"):
            self._shift(line, numbers(text))
        elif text.startswith("generate: n_ctx"):
            self._n_ctx = natural(numbers(text).get("n_ctx"))
            read_settings(numbers(text), self._settings)
        elif text.startswith(_ENDS) and self._draft:
            generation = self._draft.generation
            generation.outcome, generation.finish_reason = "ok", "stop"
            generation.stop_cause = "end_token"
        elif text.startswith(("llama_print_timings", "llama_perf_context", "common_perf_print")):
            return self._timed(line, text)
        else:
            sampler_settings(text, self._settings)  # The server's log has these lines too.
            return False
        return True

    def close(self) -> None:
        draft, self._draft = self._draft, None
        if draft is None:
            return
        generation, prompt = draft.generation, draft.generation.prompt
        limit = generation.settings.max_tokens
        if not generation.finish_reason and limit and len(generation.tokens) >= limit:
            generation.outcome, generation.finish_reason = "ok", "length"
            generation.stop_cause = "max_tokens"
        if prompt.count != len(prompt.tokens):
            prompt.cached = None
        if any(p.id is not None and p.text is None for p in (*prompt.tokens, *generation.tokens)):
            generation.notes.append(_UNPRINTABLE)
        draft.hint(_HINT)
        self._done.append(draft)

    def _evaluated(self, line: Line, text: str) -> None:
        pieces = [self._piece(*item) for item in _ITEM.findall(text)]
        if not pieces:
            raise Unreadable("a list of tokens that is cut off")
        if len(self._context) + len(pieces) > MAX_TOKENS:
            raise Unreadable(f"a context past the limit of {MAX_TOKENS:,} tokens")
        if not self._unseen and not self._reading and len(pieces) == 1:
            self._sampled(line)  # The line that announced it was cut from the log.
        if self._unseen:
            self._show(pieces[0], line)
        else:
            if self._draft and self._draft.generation.tokens:
                self._draft.generation.outcome = "ok"  # The user's turn came.
                self.close()
            prompt = self._open(line).generation.prompt
            prompt.cached = len(self._context) if prompt.cached is None else prompt.cached
            prompt.tokens = Pieces.of((*self._context, *pieces))
        self._context += pieces
        self._reading = self._unseen = False

    def _sampled(self, line: Line, last: re.Match[str] | None = None) -> None:
        if not self._unseen:
            draft = self._open(line)
            draft.pad(len(draft.generation.tokens) + 1)
            draft.generation.tokens[-1].n_past = self._n_past
            self._unseen = True
        if last:  # The last token of all is never evaluated.
            self._show(self._piece(*last.groups()), line)

    def _show(self, shown: Piece, line: Line) -> None:
        draft = self._open(line)
        blank = draft.generation.tokens[-1]
        token = as_token(shown, blank.index, blank.time_ns or line.time_ns)
        # This log's clock counts whole seconds.
        draft.add(replace(token, n_past=blank.n_past, time_estimated=token.time_ns is not None))

    def _shift(self, line: Line, values: dict[str, object]) -> None:
        generation = self._open(line).generation
        kept, discarded = natural(values.get("n_keep")), natural(values.get("n_discard"))
        index = len(generation.tokens)
        generation.shifts.append(Shift(token_index=index, kept=kept, discarded=discarded))
        generation.runtime.n_ctx = first_natural(values.get("n_ctx"), generation.runtime.n_ctx)
        del self._context[kept or 0 : (kept or 0) + (discarded or 0)]

    def _timed(self, line: Line, text: str) -> bool:
        if (figures := timing(text)) is None or not (self._draft or self._n_ctx):
            return False
        is_prompt, milliseconds, count = figures
        draft = self._open(line)
        generation = draft.generation
        if generation.prompt.cached:  # They are sums over a whole conversation.
            generation.outcome = "ok"
        elif is_prompt:
            generation.timings.prompt_ms = milliseconds
            generation.prompt.count = generation.prompt.count or count
        else:
            generation.outcome, generation.timings.predict_ms = "ok", milliseconds
            draft.pad(count + 1)  # The first token is the prompt's work.
        return True

    def _piece(self, text: str, id: str) -> Piece:
        return piece(int(id), text, int(id) in self._banner.special)

    def _open(self, line: Line) -> Draft:
        if self._draft is None:
            runtime = replace(self._banner.runtime, n_ctx=self._n_ctx or self._banner.facts.n_ctx)
            generation = Generation(capture="log", engine="llama-cli", model=self._banner.model)
            generation.runtime, generation.settings = runtime, replace(self._settings)
            self._draft = Draft(generation, line.stamp)
        self._draft.seen_at(line.time_ns)
        return self._draft
