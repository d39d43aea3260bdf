"""Ollama's server log.

Its own runner logs a request in a few lines that name no id. Since 0.30, as in 2024, it runs
llama-server instead, whose lines stand among its own. Either way a [GIN] line ends the request.
"""

import re

from npast.protocol.json_access import Json, first_natural, natural
from npast.protocol.ollama.routes import ROUTES
from npast.record import Failure, Shift
from npast.sources.logs.draft import HUNG_UP, Draft
from npast.sources.logs.json_values import fields_in
from npast.sources.logs.limits import MAX_OPEN
from npast.sources.logs.lines import Line, unix_ns
from npast.sources.logs.program import LogFormat, Program
from npast.sources.logs.runs.ollama import MESSAGE

_GIN = re.compile(r'\[GIN\] [^|]++\| +(\d{3}) +\| +(\S+) +\|[^|]*+\| *POST +"([\w/]+)["?]')
_BRIEF = re.compile(r"[\d.]+[µμun]s|\d(?:\.\d+)?ms")
_DURATION = re.compile(r"(\d{1,9}(?:\.\d{1,9})?)(h|ms|m|s|[µμu]s)")
_UNIT_MS = {"h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
# What it can log about a request before the first token, in order.
_STAGES = (
    ("truncating input messages", "truncating native chat"),
    ("completion request", "llama-server completion request", "llama-server chat request"),
    ("truncating input prompt", "input truncated"),
    ("loading cache slot",),
)
_NEAR = 10  # Lines, from the last of llama-server's.


class _OllamaDraft(Draft):
    stage = -1
    uses_go_runner = False


class OllamaLog(LogFormat):
    name = "Ollama's log"
    advice = (
        "With OLLAMA_DEBUG=1 it logs the prompt's length, the cache, shifts and dropped messages. "
        "A saved response has the answer and its counts."
    )
    engine = "ollama"
    tells_of_runs = True
    distinct_opening = r"time=\d{4}-\d\d | \[GIN\]\ "

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._open: list[_OllamaDraft] = []
        self._debug = False  # Every generation has a line before its [GIN] line.
        self._since: int | None = None  # The number of its first line.

    def read(self, line: Line) -> bool:
        text = line.text
        if text.startswith("time=") and (found := MESSAGE.match(text)):
            self._since = self._since or line.number
            self._debug |= "level=DEBUG" in found[0]
            self._message(line, found)
        elif text.startswith("[GIN] "):
            if found := _GIN.match(text):
                self._answered(line, int(found[1]), found[2], found[3])
        elif "n_erase" in text and "input truncated" in text:
            self._truncated_in_2024(line)
        else:
            return False
        return True

    def close(self) -> None:
        while self._open:
            self._finish(self._open.pop(0))

    def _message(self, line: Line, found: re.Match[str]) -> None:
        message, rest = found[3].strip('"'), line.text[found.end() : found.end() + 4096]
        stage = next((n for n, starts in enumerate(_STAGES) if message.startswith(starts)), None)
        if stage is not None:
            request = self._at_stage(line, stage)
            request.uses_go_runner |= found[2] in ("runner", "cache")
            request.stamp = found[1]
            request.generation.start_ns = request.generation.start_ns or unix_ns(found[1])
            self._prompted(request, stage, fields_in(rest))
        elif message.startswith("context limit hit"):
            self._shifted(line, fields_in(rest), unix_ns(found[1]))
        elif message.startswith("aborting") and "client closing" in message:
            request = self._open[0] if len(self._open) == 1 else self._add(line)
            request.generation.outcome = "cancelled"
        elif message.endswith("the input length exceeds the context length"):
            self._at_stage(line, 2).generation.prompt.truncated = True
        elif message == "server config":
            self.close()
            self._debug = False

    def _prompted(self, request: _OllamaDraft, stage: int, fields: Json) -> None:
        generation, prompt = request.generation, request.generation.prompt
        if stage == 0:
            prompt.truncated = True
            generation.notes.append("Ollama left out the oldest messages, and told no client.")
        elif stage == 2:
            prompt.original_count = natural(fields.get("prompt"))
            prompt.count = first_natural(fields.get("new"), fields.get("limit"))
            generation.settings.n_keep = natural(fields.get("keep"))
            if request.uses_go_runner:  # For llama-server, the limit is half of the context.
                generation.runtime.n_ctx = natural(fields.get("limit"))
        elif stage == 3:
            generation.slot, prompt.cached = natural(fields.get("id")), natural(fields.get("used"))
            prompt.count = first_natural(fields.get("prompt"), prompt.count)

    def _truncated_in_2024(self, line: Line) -> None:
        fields = fields_in(line.text[:1024].replace('":', "=").replace(",", " "))
        kept, rest, erased = (natural(fields.get(f"n_{n}")) for n in ("keep", "shift", "erase"))
        generation = self._at_stage(line, 2).generation
        generation.runtime.n_ctx = natural(fields.get("n_ctx"))
        generation.prompt.truncated = True
        if kept is not None and rest is not None and erased is not None:
            generation.prompt.count = kept + rest
            generation.prompt.original_count = kept + rest + erased

    def _shifted(self, line: Line, fields: Json, time_ns: int | None) -> None:
        slot = natural(fields.get("id"))
        running = (r for r in reversed(self._open) if r.stage == 3 or r.generation.shifts)
        request = next((r for r in running if slot in (None, r.generation.slot)), None)
        if request is None:
            request = self._at_stage(line, 3)
        request.uses_go_runner, generation = True, request.generation
        generation.slot = first_natural(slot, generation.slot)
        generation.runtime.n_ctx = natural(fields.get("limit"))
        kept, discarded = natural(fields.get("keep")), natural(fields.get("discard"))
        generation.shifts.append(Shift(kept=kept, discarded=discarded, time_ns=time_ns))

    def _answered(self, line: Line, status: int, took: str, route: str) -> None:
        # A text to embed can be cut too, and that is all that it logs of one.
        cut_to_embed = "embed" in route and self._open and self._open[0].stage == 2
        generates = route in ROUTES and not ROUTES[route].is_vector
        if not (generates or cut_to_embed):
            return
        draft: Draft | None = self._finish(self._open.pop(0)) if self._open else self._task(line)
        if draft is None:
            if status == 200 and (self._debug or _BRIEF.fullmatch(took)):
                return  # It only loaded or unloaded a model.
            draft = self._finish(self.new(line, _OllamaDraft))
            draft.stamp += line.text
        generation, draft.last_line = draft.generation, line.number
        generation.route = route
        if "embed" not in route:
            generation.operation = ROUTES[route].operation
        generation.notes.append(f"Ollama answered with status {status} after {took[:20]}.")
        timings = generation.timings
        if not self._open and timings.prompt_ms is None and timings.predict_ms is None:
            parts = _DURATION.findall(took[:40])
            timings.total_ms = sum(float(n) * _UNIT_MS.get(unit, 1e-3) for n, unit in parts) or None
        # With others still open, this status may be one of theirs.
        if generation.outcome != "interrupted" or (self._open and status != 200):
            return
        if status == 200:
            generation.outcome = "ok"
        elif status == 499:
            generation.outcome = "cancelled"
        else:
            generation.outcome = "rejected" if status < 500 else "error"
            generation.error = Failure(type=f"http_{status}")
            generation.notes += [HUNG_UP] * (status == 500)

    def _task(self, line: Line) -> Draft | None:
        """Adopt the task of llama-server's that this line ends."""

        def is_inside(task: Draft) -> bool:
            after_start = self._since is not None and task.first_line > self._since
            near = line.number - task.last_line < _NEAR
            return task.generation.engine == "llama-server" and (after_start or near)

        claim = self.program.claim
        if task := claim(lambda t: is_inside(t) and t.count is not None) or claim(is_inside):
            self.adopt(task)
        return task

    def _finish(self, request: _OllamaDraft) -> Draft:
        """Finish a request, and give its draft: llama-server's, if that logged it too."""
        own = request.generation

        def is_the_same(task: Draft) -> bool:
            other = task.generation
            alike = own.prompt.count is None or other.prompt.count in (None, own.prompt.count)
            return (
                other.engine == "llama-server" and alike and task.last_line > request.first_line - 3
            )

        task = None if request.uses_go_runner else self.program.claim(is_the_same)
        if task is None:
            self.program.describe(request)
            self.program.finish(request)
            return request
        self.adopt(task)
        generation, prompt = task.generation, task.generation.prompt
        prompt.original_count = own.prompt.original_count or prompt.original_count
        prompt.count, prompt.truncated = prompt.count or own.prompt.count, own.prompt.truncated
        generation.runtime.n_ctx = generation.runtime.n_ctx or own.runtime.n_ctx
        generation.notes += own.notes
        if own.outcome == "cancelled":
            generation.outcome = "cancelled"
        return task

    def _at_stage(self, line: Line, stage: int) -> _OllamaDraft:
        # A request names itself as it arrives, and then waits for its turn.
        waiting = self._open[-1:] if stage < 2 else self._open
        request = next((r for r in waiting if r.stage < stage), None) or self._add(line)
        request.stage = stage
        return request

    def _add(self, line: Line) -> _OllamaDraft:
        if len(self._open) >= MAX_OPEN:
            self._finish(self._open.pop(0))
        self._open.append(self.new(line, _OllamaDraft))
        return self._open[-1]
