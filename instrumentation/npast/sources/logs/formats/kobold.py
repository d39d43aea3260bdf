"""koboldcpp's output, which has tokens under --debugmode."""

import re
from operator import attrgetter

from npast.protocol.json_access import mapping, natural, string
from npast.protocol.settings import read_settings
from npast.record import Generation, Piece, Pieces, Shift, alternative, sampled_token
from npast.sources.logs.counters import COUNTERS
from npast.sources.logs.draft import Draft, piece
from npast.sources.logs.json_values import values_in
from npast.sources.logs.limits import MAX_LINE, Unreadable
from npast.sources.logs.lines import Line, valid_text
from npast.sources.logs.program import LogFormat, Program

_DUMP = re.compile(
    r"\[Debug: (?:Dump (Raw |Forwarded )?Input Tokens|(?:n_past=(\d{1,9}) )?Context Size)"
)
_LISTED = re.compile(r"'(.{0,256}?) ?\((\d{1,9})\)'(?:, ?|$)", re.ASCII)
_STEP = re.compile(r"Generating \((\d{1,9}) / (\d{1,9}) tokens\) *", re.ASCII)
_CANDIDATE = re.compile(
    r"\((.{0,256}?)(?: <(\d{1,9})>)? (\d{1,3}[.,]\d\d)%\)(?: ?(?=\()|\]|$)", re.ASCII
)
_PROCESSING = re.compile(
    r"Processing Prompt(?: \[\w+\])? \((\d{1,9}) / (\d{1,9}) tokens\)", re.ASCII
)
_SHIFT = re.compile(r"\[Context Shifting: Erased (\d{1,9}) tokens at position (\d{1,9})", re.ASCII)
# The summary has named its figures in a new way about twice a year.
_SUMMARY = re.compile(r"(?:Ctx|Context)Limit: ?(\d{1,9})/(\d{1,9}),|Time Taken - Proc", re.ASCII)
_AMOUNT = re.compile(r"(?:Amt|Generated): ?(\d{1,9})/(\d{1,9})[, ]", re.ASCII)
_FRESH = re.compile(r"Processed: ?(\d{1,9}) in", re.ASCII)
_SECONDS = re.compile(r"(Process|Generat)\w*: ?(?:[\d/]++ in )?(\d{1,9}[.,]\d+)s", re.ASCII)
_STOP = re.compile(
    r"\((?:(?:EOS|EOG|Special Stop) token triggered!(?: ID: ?(\d{1,9})\))?|(Stop sequence) trig)",
    re.ASCII | re.IGNORECASE,
)


class KoboldLog(LogFormat):
    name = "koboldcpp's output"
    advice = "koboldcpp logs the tokens and their probabilities with --debugmode, without --quiet."
    engine = "koboldcpp"
    distinct_opening = r"Generating\ \(\d | (?:Ctx|Context)Limit: | \(EOS\ token"
    opening = r"""Generating\ \( | Processing\ Prompt | \[Debug:\ | \[Context\ Shifting
        | \((?:EOS|Stop|Special)\ | (?:In|Out)put:\ | Time\ Taken\ - | Generation\ Aborted"""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._reset()

    def _reset(self) -> None:
        self._draft: Draft | None = None
        self._dumps: dict[str, list[str]] = {}  # Lists of tokens, and the answer's text.
        self._dump: list[str] | None = None
        self._size = 0
        self._step = ""  # A line of candidates that was wrapped.
        self._prompt_done: int | None = None  # Of the tokens that were not cached.
        self._end_id: int | None = None
        self._has_summary = False

    def read(self, line: Line) -> bool:
        text = line.text
        if (self._step or self._dump is not None) and self._continues(line):
            return True
        self._dump, self._step = None, ""
        if text.startswith("Generating ("):
            self._generating(line, text.rstrip())
        elif dump := _DUMP.match(text):
            kind = "context" if "Context" in dump[0] else (dump[1] or "Forwarded").strip().lower()
            generation = self._begin(line, again=kind in self._dumps)
            self._dump = self._dumps[kind] = []
            generation.prompt.cached = int(dump[2]) if dump[2] else generation.prompt.cached
        elif text.startswith('Input: {"'):
            self._input(line, mapping(values_in(text[7:])[0]))
        elif found := _PROCESSING.match(text):
            done, fresh = int(found[1]), int(found[2])
            self._begin(line, again=done < (self._prompt_done or 0))
            self._open(line).evaluated, self._prompt_done = fresh, done
        elif found := _SHIFT.match(text):
            shift = Shift(token_index=0, kept=max(int(found[2]) - 1, 0), discarded=int(found[1]))
            self._begin(line).shifts.append(shift)
        elif found := _SUMMARY.match(text):
            self._end(line, found)
        elif found := _STOP.match(text):
            self._stopped(line, found)
        elif text.startswith("Generation Aborted"):
            if self._draft and not (self._has_summary or self._draft.generation.finish_reason):
                self._draft.generation.outcome = "cancelled"
        elif self._draft and not self._has_summary and text.startswith(COUNTERS):
            pass  # The summary follows, and has the same figures.
        elif self._draft and text.startswith("Output: "):
            self._dump = self._dumps["output"] = [text[8:]]
        else:
            return False
        return True

    def close(self) -> None:
        if (draft := self._draft) is not None:
            generation, prompt = draft.generation, draft.generation.prompt
            for kind in ("raw", "forwarded", "context"):
                if self._dump is not None and self._dumps.get(kind) is self._dump:
                    del self._dumps[kind]  # The log ends in this list.
            self._fill_prompt(draft)
            if prompt.count is not None:
                draft.set_n_past(0, prompt.count)
            if generation.missing:
                generation.text = (
                    valid_text("\n".join(self._dumps.get("output", ())).rstrip()) or None
                )
            done = self._prompt_done
            in_prompt = done is not None and done < (draft.evaluated or 0) and not generation.tokens
            if generation.outcome == "cancelled" and in_prompt:
                prompt.processed = (prompt.cached or 0) + (done or 0)
            self.program.finish(draft)
        self._reset()

    def _continues(self, line: Line) -> bool:
        """Take the line if it is the rest of a wrapped list of tokens or candidates."""
        if line.text.startswith("```") or self.program.opens(line):
            return False
        self._size += len(line.raw) + 64
        if self._size > MAX_LINE:
            raise Unreadable("a list of tokens without an end")
        if self._dump is not None:
            self._dump.append(line.body)
        elif line.text:
            step, self._step = self._step + line.body.rstrip(), ""
            self._generating(line, step)
        return True

    def _generating(self, line: Line, text: str) -> None:
        if not (step := _STEP.match(text)):
            raise Unreadable("a token that is cut off")
        while later := _STEP.match(text, step.end()):  # Each was meant to overwrite the last.
            step = later
        index, listed = max(int(step[1]) - 1, 0), text[step.end() :]
        if self._has_summary or (self._draft and self._draft.generation.tokens[1:] and not index):
            self.close()
        draft = self._open(line)
        draft.generation.settings.max_tokens = int(step[2]) or None
        draft.pad(index + 1)
        del draft.generation.tokens[index + 1 :]  # It takes back a banned phrase.
        if listed.startswith("[") and not listed.endswith("%)]") and len(text) < 4096:
            self._step = text
        candidates = [
            alternative(self._piece(name, id), round(float(percent.replace(",", ".")) / 100, 4))
            for name, id, percent in _CANDIDATE.findall(listed, 1)
        ]
        if candidates:  # The chosen one is listed first.
            token = sampled_token(candidates[0], index, time_ns=line.time_ns)
            token.prob = candidates[0].prob
            token.top = tuple(sorted(candidates, key=attrgetter("prob"), reverse=True))
            draft.add(token)
            draft.generation.prob_kind = "sampler"
        if stop := _STOP.search(listed, 0, 4096):  # A paste may have lost the line break before it.
            self._step = ""
            self._stopped(line, stop)

    def _input(self, line: Line, request: dict[str, object]) -> None:
        generation = self._begin(line, again=self._draft is not None)
        read_settings(request, generation.settings)
        generation.prompt.text = string(request.get("prompt"))
        if n_ctx := natural(request.get("max_context_length")):
            generation.runtime.n_ctx = n_ctx

    def _stopped(self, line: Line, stop: re.Match[str]) -> None:
        if self._has_summary:
            self.close()
        generation = self._open(line).generation
        generation.outcome, generation.finish_reason = "ok", "stop"
        generation.stop_cause = "stop_string" if stop[2] else "end_token"
        self._end_id = int(stop[1]) if stop[1] else None

    def _end(self, line: Line, summary: re.Match[str]) -> None:
        if self._has_summary:  # With --quiet, a request has no other line.
            self.close()
        draft, self._has_summary = self._open(line), True
        generation, text = draft.generation, line.text[:400]
        if amount := _AMOUNT.search(text):
            draft.pad(int(amount[1]))
            generation.settings.max_tokens = int(amount[2]) or None
        if fresh := _FRESH.search(text):
            draft.evaluated = int(fresh[1])
        for phase, seconds in _SECONDS.findall(text):
            name = "prompt_ms" if phase == "Process" else "predict_ms"
            setattr(generation.timings, name, round(float(seconds.replace(",", ".")) * 1000, 3))
        if generation.outcome != "cancelled":
            generation.outcome = "ok"
        count = len(generation.tokens)
        if summary[1]:
            generation.runtime.n_ctx = int(summary[2]) or None
            generation.prompt.count = natural(int(summary[1]) - count) if count else None
        if count and self._end_id is not None and generation.tokens[-1].missing:
            draft.add(sampled_token(self._piece("", str(self._end_id), special=True), count - 1))
        # Under --debugmode, llama.cpp's own counters come just before.
        if counters := self.program.claim(
            lambda d: d.count == count and line.number - d.last_line < 5
        ):
            counters.dropped = True

    def _fill_prompt(self, draft: Draft) -> None:
        generation, prompt = draft.generation, draft.generation.prompt
        raw, forwarded, context = (
            [self._piece(*item) for item in _LISTED.findall("".join(self._dumps.get(kind, ())))]
            for kind in ("raw", "forwarded", "context")
        )
        if prompt.cached is None and "context" in self._dumps:
            prompt.cached = len(context)
        if prompt.cached is not None and (fresh := draft.evaluated or len(forwarded)):
            prompt.count = prompt.cached + fresh
        prompt.count = prompt.count or len(raw) or None
        if prompt.count and len(raw) > prompt.count and not generation.shifts:
            prompt.original_count = len(raw)
        for pieces in (raw, context[: prompt.cached] + forwarded):
            if pieces and len(pieces) == prompt.count:
                prompt.tokens, prompt.text = Pieces.of(pieces), None

    def _piece(self, text: str, id: str, special: bool = False) -> Piece:
        known = int(id) if id else None
        name = None if known is None else self.program.start_up.special.get(known)
        return piece(known, text.replace("\\n", "\n") or name or "", special or name is not None)

    def _begin(self, line: Line, again: bool = False) -> Generation:
        """Give the draft for a line from before the first token, ending one that is past that."""
        if self._draft and (again or self._has_summary or self._draft.generation.tokens):
            self.close()
        return self._open(line).generation

    def _open(self, line: Line) -> Draft:
        self._draft = self._draft or self.begin(line, Draft)
        self._draft.seen(line)
        return self._draft
