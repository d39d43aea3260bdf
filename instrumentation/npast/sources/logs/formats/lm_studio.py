"""LM Studio's developer log. Up to 0.3 it has lines of its own, and later llama-server's."""

import re
from typing import Any

from npast.protocol.json_access import mapping, natural, string
from npast.protocol.llama_server.answer import Answer
from npast.protocol.llama_server.updates import read_updates
from npast.protocol.settings import read_settings
from npast.record import Failure, Generation, Settings
from npast.sources.logs.counters import COUNTERS, read_counters
from npast.sources.logs.draft import Draft, numbers, sampler_settings
from npast.sources.logs.limits import MAX_TOKENS
from npast.sources.logs.lines import Line
from npast.sources.logs.program import LogFormat, Program

_TAGS = re.compile(r"(?:\[[^\]]{1,200}\] *+)*+")
_REUSE = re.compile(r"Cache reuse summary: (\d{1,9})/(\d{1,9}) of", re.ASCII)
_TOTAL = re.compile(r"(?:Total prompt tokens|(Prompt tokens to decode)): (\d{1,9})", re.ASCII)
_PROGRESS = re.compile(r"Prompt(?:Processing| processing progress): (\d{1,3}(?:\.\d+)?)", re.ASCII)
_CUT = re.compile(r"TruncateMiddle .*?'(\d{1,9})' token prompt by removing '(\d{1,9})'", re.ASCII)
_REJECTED = re.compile(
    r"Trying to keep the first (\d{1,9}) tokens when .{0,99} length of only (\d{1,9}) ", re.ASCII
)
_SENT = re.compile(r"Generated (?:prediction|packet): *+", re.ASCII)
_COUNTERS_FOLLOW = "target model llama_perf"
_NEAR = 8  # Only the first line of a message has the time and the level.


class _LmStudioDraft(Draft):
    began = False
    counting = False  # The counters that follow are its own.
    timed = False
    share: float | None = None  # Of the tokens to decode, how much was done.

    def close(self) -> None:
        generation, prompt = self.generation, self.generation.prompt
        left = round((self.evaluated or 0) * (0 if self.share is None else 1 - self.share))
        if generation.outcome == "cancelled" and left > 0 and prompt.count and self.count is None:
            prompt.processed = natural(prompt.count - left)
        self.set_n_past_if_unshifted()
        super().close()


class LmStudioLog(LogFormat):
    name = "LM Studio's log"
    advice = "Its developer log has the counts at the level Debug, and verbose logs have answers."
    engine = "lm-studio"
    opening = r"""Generate:\ n_ctx | Cache\ reuse | Total\ prompt | Prompt\ tokens\ to
        | Sampling[ :] | logits\ -> | (?:Begin|Backlog)ProcessingPrompt"""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._request: _LmStudioDraft | None = None
        self._answer: Answer | None = None  # What the client was sent, as far as it is logged.
        self._current: Draft | None = None  # Its own, or a task of llama-server's.
        self._last_prefixed = -_NEAR  # The last line with its prefix.
        self._expects_json = False

    def read(self, line: Line) -> bool:
        if line.has_level:
            if self._last_prefixed < 0:
                self._adopt_counters(line)
            self._adopt_tasks()
            self._last_prefixed = line.number
        text = line.text
        if line.number - self._last_prefixed >= _NEAR:
            pasted_bare = text.startswith(("Generate: n_ctx", "Cache reuse", "Total prompt tokens"))
            if not (pasted_bare or (self._request and not self._request.timed)):
                return False
        tags = _TAGS.match(text)
        start = tags.end() if tags else 0
        if sent := _SENT.match(text, start):
            line.skip(sent.end())
            self._expects_json = True
            return False
        return self._message(line, text[start:])

    def read_json(self, value: Any, line: Line) -> bool:
        expected, self._expects_json = self._expects_json, False
        if not expected:
            return False
        self._adopt_tasks()
        for update in read_updates(value)[:1]:
            sent = self._answer and self._answer.generation.response_id
            if self._current is None or (sent and update.response_id not in (None, sent)):
                self._begin(line)
            assert self._current is not None
            self._answer = self._answer or Answer(Generation(capture="log"))
            self._answer.add(update)
            self._answer.generation.model = string(mapping(value).get("model"))
        return True

    def close(self) -> None:
        self._adopt_tasks(within=2)  # Later ones may be from another log.
        self._follow(None)

    def _message(self, line: Line, text: str) -> bool:
        if text.lower().startswith("generate: n_ctx"):
            own = self._request
            # A prompt is cut before this line.
            request = own if own and not own.began else self._begin(line)
            request.began, generation = True, request.generation
            generation.settings, self.program.sampler = self.program.sampler, Settings()
            generation.runtime.n_ctx = natural(numbers(text).get("n_ctx"))
            read_settings(numbers(text), generation.settings)
        elif text.lower().startswith("sampling params:"):
            sampler_settings(text[16:].strip(), self.program.sampler)
        elif found := _REUSE.match(text):
            prompt = self._open(line).generation.prompt
            # It evaluates the last token again if all were cached.
            prompt.count = int(found[2])
            prompt.cached = natural(min(int(found[1]), prompt.count - 1))
        elif found := _TOTAL.match(text):
            if found[1]:
                self._open(line).evaluated = int(found[2])
            else:
                self._open(line).generation.prompt.count = int(found[2])
        elif found := _CUT.match(text):
            request = self._begin(line)
            prompt = request.generation.prompt
            prompt.original_count = int(found[1])
            prompt.count = natural(int(found[1]) - int(found[2]))
        elif found := _REJECTED.search(text, 0, 400):
            self._rejected(line, int(found[1]), int(found[2]))
        elif self._request and not self._request.timed:
            return self._read_progress(self._request, line, text)
        elif text.lower().startswith(_COUNTERS_FOLLOW):  # The log starts after its prompt.
            self._open(line).counting = True
        else:
            return False
        return True

    def _read_progress(self, request: _LmStudioDraft, line: Line, text: str) -> bool:
        generation = request.generation
        if found := _PROGRESS.match(text):
            request.share = float(found[1]) / 100
        elif text.startswith(("FinishedProcessingPrompt", "First token generated")):
            request.share = 1
        elif text.startswith("Client disconnected"):  # It says so after a whole answer too.
            generation.outcome = "cancelled"
        elif text.lower().startswith(_COUNTERS_FOLLOW):
            request.counting = True
        elif text.startswith(COUNTERS) and (
            request.counting or line.number - self._last_prefixed < 3
        ):
            request.counting = True
            request.timed = read_counters(request, text)
            if request.timed and generation.outcome == "interrupted":
                generation.outcome = "ok"
        else:
            return False
        request.seen(line)
        return True

    def _rejected(self, line: Line, kept: int, n_ctx: int) -> None:
        own = self._request
        if own and own.generation.outcome == "rejected" and line.number - own.last_line < 2 * _NEAR:
            return  # It repeats the error.
        request = self._open(line)
        generation = request.generation
        generation.outcome, generation.runtime.n_ctx = "rejected", n_ctx
        generation.error = Failure(type="exceed_context_size_error")
        generation.prompt.original_count = generation.prompt.count or kept
        request.began = request.timed = True

    def _adopt_counters(self, line: Line) -> None:
        """Adopt llama.cpp's counters at the log's start. They do not count what was cached."""

        def is_cut_off(draft: Draft) -> bool:
            at_start = draft.first_line < 5 and line.number - draft.last_line < 4
            return at_start and draft.generation.engine is None

        if draft := self.program.claim(is_cut_off):
            self.adopt(draft)
            prompt = draft.generation.prompt
            draft.evaluated, prompt.count = prompt.count or draft.evaluated, None
            self._follow(draft)

    def _adopt_tasks(self, within: int = 4 * _NEAR) -> None:
        """Adopt llama-server's tasks that began `within` so many lines of LM Studio's prefix."""
        since = self._last_prefixed

        def is_inside(task: Draft) -> bool:
            near = since > 0 and 0 <= task.first_line - since < within
            return near and task.generation.engine == "llama-server"

        while task := self.program.claim(is_inside):
            self.adopt(task)
            if (
                self._request
                and not self._request.began
                and self._request.generation.prompt.original_count
            ):
                task.generation.prompt.original_count = (
                    self._request.generation.prompt.original_count
                )
                self._request.dropped = True
            self._follow(task)

    def _open(self, line: Line) -> _LmStudioDraft:
        request = self._request if self._request and not self._request.timed else self._begin(line)
        request.began = True
        return request

    def _begin(self, line: Line) -> _LmStudioDraft:
        request = self.begin(line, _LmStudioDraft)
        self._follow(request)
        self._request = request
        return request

    def _follow(self, draft: Draft | None) -> None:
        if self._current and self._answer:
            _add_answer(self._current, self._answer)
        if self._request:
            self.program.finish(self._request)
        self._request, self._answer, self._current = None, None, draft


def _add_answer(draft: Draft, answer: Answer) -> None:
    own, sent = draft.generation, answer.generation
    # Requests can overlap, and nothing but the counts ties an answer to a task.
    if draft.closed or (draft.count and answer.count and abs(draft.count - answer.count) > 1):
        return
    own.model, own.text = sent.model or own.model, "\n".join(answer.texts) or None
    own.prompt.count = own.prompt.count or sent.prompt.count
    if answer.final and own.outcome in ("ok", "interrupted"):
        own.outcome, own.finish_reason = "ok", own.finish_reason or sent.finish_reason
        if draft.count is None and answer.count and answer.count <= MAX_TOKENS:
            draft.set_count(answer.count)
