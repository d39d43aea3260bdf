"""llama-cpp-python with `verbose=True`, and llama.cpp's counters from any other program."""

import re

from npast.sources.logs.counters import COUNTERS, COUNTERS_OPENING, read_counters, sampling_ms
from npast.sources.logs.draft import Draft
from npast.sources.logs.lines import Line
from npast.sources.logs.program import LogFormat, Program

_HIT = re.compile(r"Llama\.generate: (\d{1,9}) prefix-match hit, remaining (\d{1,9}) ", re.ASCII)
_NO_REWIND = re.compile(r"Llama\.generate: (\d{1,9}) prefix-match found but partial", re.ASCII)
_TOO_LONG = re.compile(
    r"(?:\w+: )?Requested tokens \((\d{1,9})\) exceed context window of (\d{1,9})", re.ASCII
)
_START_UP = ("Model metadata: {", "Using gguf chat template", "Using fallback chat format")
_NEAR = 3  # Lines, from the sampling time to that of the prompt.


def _is_first_line_alone(draft: Draft) -> bool:
    only_prompt = draft.evaluated is not None and not draft.count
    return only_prompt and draft.generation.engine == "llama-server"


class _CallDraft(Draft):
    def close(self) -> None:
        self.set_n_past_if_unshifted()
        super().close()


class PythonLog(LogFormat):
    name = "llama-cpp-python's or llama.cpp's timings"
    advice = "In Python, `npast.instrument(store=True)` records every token. llama-cli has -v."
    tells_of_runs = True
    distinct_opening = rf"Llama\.generate:\ | {COUNTERS_OPENING}"

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._draft: Draft | None = None
        self._previous: Draft | None = None
        self._hit = False  # Some of the prompt was cached.
        self._cached_whole = False
        self._from_start = False  # The log has the place where a hit would be named.
        self._sampling: tuple[Line, float] | None = None

    def read(self, line: Line) -> bool:
        text = line.text
        if text.startswith("Llama.generate: "):
            self._generate(line)
        elif text.startswith(COUNTERS):
            self._counters(line)
        elif text.startswith(_START_UP):
            self.program.loading(line).engine = "llama-cpp-python"
        elif found := _TOO_LONG.match(text):
            self.close()
            generation = self._open(line).generation
            generation.engine, generation.outcome = "llama-cpp-python", "rejected"
            generation.prompt.original_count = int(found[1])
            generation.runtime.n_ctx = int(found[2])
            self.close()
        else:
            return False
        return True

    def close(self) -> None:
        if self._draft:
            self.program.finish(self._draft)
        self._previous, self._draft = self._draft or self._previous, None
        self._hit = self._cached_whole = self._from_start = False

    def _generate(self, line: Line) -> None:
        self.close()
        generation = self._open(line).generation
        generation.engine, prompt = "llama-cpp-python", generation.prompt
        if previous := self._previous:  # A first call has no line that names the package.
            previous.generation.engine = previous.generation.engine or generation.engine
        if found := _NO_REWIND.match(line.text):
            prompt.rewind_failed, prompt.matched, prompt.cached = True, int(found[1]), 0
            return
        # Up to 0.2, the line had no numbers.
        self._hit, self._cached_whole = True, "already cached" in line.text
        if found := _HIT.match(line.text):
            prompt.cached, prompt.count = int(found[1]), int(found[1]) + int(found[2])

    def _counters(self, line: Line) -> None:
        text = line.text
        if "load time" in text:
            self._from_start = True
        if sampling := sampling_ms(text):
            self._sampling = line, sampling
        if "eval time" not in text:
            return
        if self._draft and self._draft.evaluated is not None and "prompt eval" in text:
            self.close()
        draft = self._open(line)
        if self._sampling and line.number - self._sampling[0].number <= _NEAR:
            draft.spent(sampling=self._sampling[1])
            draft.shown_by("slow_sampler", self._sampling[0])
        draft.shown_by("slow_sampler", line)
        self._sampling = None
        if line.number == 2 and (cut := self.program.claim(_is_first_line_alone)):
            # Without its prefix, the first line read as one of llama-server's.
            cut.dropped = True
        if not read_counters(draft, text, self._cached_whole):
            return
        generation = draft.generation
        generation.outcome = "ok"
        if self._from_start and not self._hit and draft.evaluated != 1:
            generation.prompt.count, draft.evaluated = draft.evaluated, None
        self.close()

    def _open(self, line: Line) -> Draft:
        if self._draft is None:
            self._draft = self.begin(line, _CallDraft)
            if start_up := self._draft.start_up:
                self._draft.generation.engine = start_up.engine
            self.program.offer(self._draft)
        self._draft.seen(line)
        return self._draft
