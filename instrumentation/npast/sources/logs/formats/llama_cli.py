"""The log of llama-cli (main.log), which lists the tokens of each batch that it evaluates."""

import re

from msgspec.structs import replace

from npast.protocol.json_access import first_natural, natural
from npast.protocol.settings import read_settings
from npast.record import Piece, Pieces, Shift, sampled_token
from npast.sources.logs.counters import COUNTERS, read_counters, sampling_ms
from npast.sources.logs.draft import Draft, numbers, piece, timing
from npast.sources.logs.limits import MAX_TOKENS, Unreadable
from npast.sources.logs.lines import Line
from npast.sources.logs.program import LogFormat, Program

_ITEM = re.compile(r"'(.{0,256}?)':(\d{1,9})(?=, '| \]|,$)", re.ASCII)
_LAST_ITEM = re.compile(r".*[\[,] '(.*)':(\d{1,9}) \]$", re.ASCII)
_N_PAST = re.compile(r"n_past = (\d{1,9})$", re.ASCII)
_ENDS = ("found EOS token", "found an EOG token", "[end of text]")
_LATE = "The log starts after the prompt, so its first token may not be the answer's first."
_UNPRINTABLE = "llama-cli logs only printable ASCII, so line breaks and other scripts are left out."


class CliLog(LogFormat):
    name = "llama-cli's log"
    advice = "llama-cli logs the tokens with -v (in older builds, --log-enable)."
    engine = "llama-cli"
    tells_of_runs = True
    opening = r"(?:eval|last|tokens):\ \[\ | n_remain:\ | n_past\ ="

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._draft: Draft | None = None
        self._reset()

    def _reset(self) -> None:
        self._from_start = False  # The log shows how this run began.
        self._n_ctx: int | None = None
        self._n_past: int | None = None
        self._context: list[Piece] = []  # As far as the log shows it.
        self._reading = False  # The next batch is input.
        self._awaits_token = False  # A token was sampled, and the next batch will show it.
        self._sampling_ms: float | None = None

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
                self._n_past, self._from_start = 0, True
        elif text.startswith("context full, swapping"):
            self._shift(line, numbers(text))
        elif text.startswith("generate: n_ctx"):
            self._end_run()
            self._from_start = True
            self._n_ctx = natural(numbers(text).get("n_ctx"))
            read_settings(numbers(text), self.program.sampler)
        elif text.startswith(_ENDS) and self._draft:
            generation = self._draft.generation
            generation.outcome, generation.finish_reason = "ok", "stop"
            generation.stop_cause = "end_token"
        elif text.startswith(COUNTERS):
            return self._timed(line, text)
        else:
            return False
        return True

    def close(self) -> None:
        draft, self._draft = self._draft, None
        if draft is None:
            return
        generation, prompt = draft.generation, draft.generation.prompt
        if prompt.count != len(prompt.tokens):
            prompt.cached = None
        if any(p.id is not None and p.text is None for p in (*prompt.tokens, *generation.tokens)):
            generation.notes.append(_UNPRINTABLE)
        if generation.tokens and not prompt.tokens:
            generation.outcome, draft.count = "interrupted", None
            generation.notes.append(_LATE)
        self.program.finish(draft)

    def _evaluated(self, line: Line, text: str) -> None:
        pieces = [self._piece(*item) for item in _ITEM.findall(text)]
        if not pieces:
            raise Unreadable("a list of tokens that is cut off")
        if len(self._context) + len(pieces) > MAX_TOKENS:
            raise Unreadable(f"a context past the limit of {MAX_TOKENS:,} tokens")
        if not self._awaits_token and not self._reading and len(pieces) == 1:
            self._sampled(line)  # The line that announced it was cut from the log.
        if self._awaits_token:
            self._show(pieces[0], line)
        else:
            if self._draft and self._draft.generation.tokens:
                self._draft.generation.outcome = "ok"  # The user's turn came.
                self.close()
            prompt = self._open(line).generation.prompt
            prompt.cached = len(self._context) if prompt.cached is None else prompt.cached
            prompt.tokens = Pieces.of((*self._context, *pieces))
        self._context += pieces
        self._reading = self._awaits_token = False

    def _sampled(self, line: Line, last: re.Match[str] | None = None) -> None:
        if not self._awaits_token:
            draft = self._open(line)
            draft.pad(len(draft.generation.tokens) + 1)
            draft.generation.tokens[-1].n_past = self._n_past
            self._awaits_token = True
        if last:  # The last token of all is never evaluated.
            self._show(self._piece(*last.groups()), line)

    def _show(self, shown: Piece, line: Line) -> None:
        draft = self._open(line)
        blank = draft.generation.tokens[-1]
        token = sampled_token(shown, blank.index, blank.n_past, blank.time_ns or line.time_ns)
        token.time_estimated = token.time_ns is not None  # This log's clock counts whole seconds.
        draft.add(token)

    def _shift(self, line: Line, values: dict[str, object]) -> None:
        generation = self._open(line).generation
        kept, discarded = natural(values.get("n_keep")), natural(values.get("n_discard"))
        index = len(generation.tokens)
        generation.shifts.append(Shift(token_index=index, kept=kept, discarded=discarded))
        generation.runtime.n_ctx = first_natural(values.get("n_ctx"), generation.runtime.n_ctx)
        del self._context[kept or 0 : (kept or 0) + (discarded or 0)]

    def _timed(self, line: Line, text: str) -> bool:
        if not (self._draft or self._n_ctx):
            return False
        self._sampling_ms = sampling_ms(text) or self._sampling_ms
        figures = timing(text)
        if figures and figures[0] and not self._could_evaluate(figures[2]):
            self._end_run()
            return False
        if figures:
            draft = self._open(line)
            generation = draft.generation
            if not generation.prompt.cached:  # Or they are sums over a whole conversation.
                read_counters(draft, text)
                if self._sampling_ms:
                    draft.spent(sampling=self._sampling_ms)
                if self._from_start:
                    generation.prompt.count = generation.prompt.count or draft.evaluated
            if "prompt eval" not in text:
                generation.outcome = "ok"
        elif "total time" in text:
            self._end_run()
        return figures is not None

    def _could_evaluate(self, count: int) -> bool:
        """Whether counters for so many prompt tokens can be this run's."""
        prompt = self._draft and self._draft.generation.prompt
        known = prompt.count if prompt and self._from_start and not prompt.cached else None
        return known in (None, count)

    def _end_run(self) -> None:
        self.close()
        self._reset()

    def _piece(self, text: str, id: str) -> Piece:
        return piece(int(id), text, int(id) in self.program.start_up.special)

    def _open(self, line: Line) -> Draft:
        if self._draft is None:
            self._draft = self.begin(line, Draft)
            self._draft.start_up = None  # Its prompts only grow, and no other run has its cache.
            generation = self._draft.generation
            generation.runtime.n_ctx = self._n_ctx or generation.runtime.n_ctx
            generation.settings = replace(self.program.sampler)
        self._draft.seen(line)
        return self._draft
