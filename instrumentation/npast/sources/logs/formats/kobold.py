"""koboldcpp's output, which has tokens under --debugmode."""

import re
from operator import attrgetter

from npast.protocol.loose import mapping, natural, string
from npast.protocol.settings import read_settings
from npast.record import Generation, Piece, Pieces, Shift, alternative
from npast.sources.logs.banner import Banner
from npast.sources.logs.draft import Draft, as_token, piece
from npast.sources.logs.limits import MAX_LINE, Unreadable
from npast.sources.logs.lines import Line, valid
from npast.sources.logs.values import values_in

_DUMP = re.compile(
    r"\[Debug: (?:Dump (Raw |Forwarded )?Input Tokens|(?:n_past=(\d{1,9}) )?Context Size)"
)
_LISTED = re.compile(r"'(.{0,256}?) ?\((\d{1,9})\)'(?:, ?|$)", re.ASCII)
_STEP = re.compile(r"Generating \((\d{1,9}) / (\d{1,9}) tokens\) *", re.ASCII)
_PICK = re.compile(
    r"\((.{0,256}?)(?: <(\d{1,9})>)? (\d{1,3}[.,]\d\d)%\)(?: ?(?=\()|\]|$)", re.ASCII
)
_PROCESSING = re.compile(r"Processing Prompt(?: \[\w+\])? \(\d+ / (\d{1,9}) tokens\)", re.ASCII)
_SHIFT = re.compile(r"\[Context Shifting: Erased (\d{1,9}) tokens at position (\d{1,9})", re.ASCII)
_LIMIT = re.compile(r"(?:Ctx|Context)Limit: ?(\d{1,9})/(\d{1,9})(?:, Amt: ?(\d{1,9})/)?", re.ASCII)
_SECONDS = re.compile(r"(Process|Generat)\w*: ?(\d{1,9}\.\d+)s", re.ASCII)
_HINT = "koboldcpp logs them with --debugmode."


class KoboldLog:
    name = "koboldcpp's output"

    def __init__(self, banner: Banner, done: list[Draft]) -> None:
        self._banner = banner
        self._done = done
        self._reset()

    def _reset(self) -> None:
        self._draft: Draft | None = None
        self._dumps: dict[str, list[str]] = {}  # Lists of tokens, and the answer's text.
        self._dump: list[str] | None = None
        self._size = 0
        self._step = ""  # A line of picks that was wrapped.
        self._fresh: int | None = None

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
            self._begin(line)
            self._fresh = int(found[1])
        elif found := _SHIFT.match(text):
            shift = Shift(token_index=0, kept=max(int(found[2]) - 1, 0), discarded=int(found[1]))
            self._begin(line).shifts.append(shift)
        elif found := _LIMIT.match(text):
            self._end(line, found)
        elif self._draft and text.startswith(
            ("(EOS token", "(Special Stop Token", "(Stop sequence")
        ):
            generation = self._draft.generation
            generation.outcome, generation.finish_reason = "ok", "stop"
            generation.stop_cause = "stop_string" if "sequence" in text[:20] else "end_token"
        elif self._draft and text.startswith("Output: "):
            self._dump = self._dumps["output"] = [text[8:]]
        else:
            return False
        return True

    def close(self) -> None:
        if (draft := self._draft) is not None:
            generation, prompt = draft.generation, draft.generation.prompt
            self._fill_prompt(generation)
            if prompt.count is not None:
                draft.place(0, prompt.count)
            if generation.missing:
                generation.text = valid("\n".join(self._dumps.get("output", ())).rstrip()) or None
            limit = generation.settings.max_tokens
            if not generation.finish_reason and limit and len(generation.tokens) >= limit:
                generation.outcome, generation.finish_reason = "ok", "length"
                generation.stop_cause = "max_tokens"
            draft.hint(_HINT)
            self._done.append(draft)
        self._reset()

    def _continues(self, line: Line) -> bool:
        """A list or a line of picks goes on, wherever it was wrapped."""
        if line.text.startswith("```") or line.bare_opening:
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
        index, listed = max(int(step[1]) - 1, 0), text[step.end() :]
        if self._draft and self._draft.generation.tokens[index + 1 :] and not index:
            self.close()
        draft = self._open(line)
        draft.generation.settings.max_tokens = int(step[2]) or None
        draft.pad(index + 1)
        del draft.generation.tokens[index + 1 :]  # It takes back a banned phrase.
        if listed.startswith("[") and not listed.endswith("%)]") and len(text) < 4096:
            self._step = text
        picks = [
            alternative(self._piece(name, id), round(float(percent.replace(",", ".")) / 100, 4))
            for name, id, percent in _PICK.findall(listed, 1)
        ]
        if picks:  # The chosen one is listed first.
            token = as_token(picks[0], index, line.time_ns)
            token.prob = picks[0].prob
            token.top = tuple(sorted(picks, key=attrgetter("prob"), reverse=True))
            draft.add(token)
            draft.generation.prob_kind = "sampler"

    def _input(self, line: Line, request: dict[str, object]) -> None:
        generation = self._begin(line, again=self._draft is not None)
        read_settings(request, generation.settings)
        generation.prompt.text = string(request.get("prompt"))
        generation.runtime.n_ctx = (
            natural(request.get("max_context_length")) or generation.runtime.n_ctx
        )

    def _end(self, line: Line, limit: re.Match[str]) -> None:
        draft = self._open(line)
        generation = draft.generation
        generation.outcome, generation.runtime.n_ctx = "ok", int(limit[2]) or None
        draft.pad(int(limit[3] or 0))
        if generation.tokens:
            generation.prompt.count = natural(int(limit[1]) - len(generation.tokens))
        for phase, seconds in _SECONDS.findall(line.text):
            name = "prompt_ms" if phase == "Process" else "predict_ms"
            setattr(generation.timings, name, float(seconds) * 1000)

    def _fill_prompt(self, generation: Generation) -> None:
        prompt = generation.prompt
        raw, forwarded, context = (
            [self._piece(*item) for item in _LISTED.findall("".join(self._dumps.get(kind, ())))]
            for kind in ("raw", "forwarded", "context")
        )
        if prompt.cached is None and "context" in self._dumps:
            prompt.cached = len(context)
        if prompt.cached is not None and (fresh := self._fresh or len(forwarded)):
            prompt.count = prompt.cached + fresh
        prompt.count = prompt.count or len(raw) or None
        if prompt.cached is None and prompt.count and self._fresh is not None:
            prompt.cached = natural(prompt.count - self._fresh)
        if prompt.count and len(raw) > prompt.count and not generation.shifts:
            prompt.original_count = len(raw)
        for pieces in (raw, context[: prompt.cached] + forwarded):
            if pieces and len(pieces) == prompt.count:
                prompt.tokens, prompt.text = Pieces.of(pieces), None

    def _piece(self, text: str, id: str) -> Piece:
        known = int(id) if id else None
        return piece(known, text.replace("\\n", "\n"), known in self._banner.special)

    def _begin(self, line: Line, again: bool = False) -> Generation:
        """A line from before the first token ends the generation that was under way."""
        if self._draft and (again or self._draft.generation.tokens):
            self.close()
        return self._open(line).generation

    def _open(self, line: Line) -> Draft:
        if self._draft is None:
            banner = self._banner
            generation = Generation(capture="log", engine="koboldcpp", model=banner.model)
            generation.runtime = banner.runtime
            self._draft = Draft(generation, line.stamp)
        self._draft.seen_at(line.time_ns)
        return self._draft
