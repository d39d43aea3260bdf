"""The analysis of one engine's generations, the same for live ones and for those in a log."""

from msgspec.structs import replace

from npast.analysis.account import with_account
from npast.analysis.conversations.linker import Linker
from npast.analysis.conversations.memory import Archive
from npast.analysis.conversations.turn import RequestFacts, Turn
from npast.analysis.divergence import LastPrompts
from npast.analysis.findings import examine
from npast.analysis.findings.case import Case
from npast.analysis.findings.recent.retries import may_be_retried
from npast.analysis.findings.recent.window import Window
from npast.analysis.request_parts import tool_tokens
from npast.analysis.text import AnswerText
from npast.pipeline import health
from npast.protocol.callers import Caller
from npast.protocol.chat import NO_REPLY, Reply
from npast.protocol.json_access import Json
from npast.record import VECTOR_OPERATIONS, Generation, Run

_MOST_RUNS = 64


class Analyst:
    """Takes each generation through `start`, `read`, `running`, `ended` and `conclude`.

    It remembers earlier generations, and is not thread-safe.
    """

    def __init__(self, archive: Archive | None = None) -> None:
        self._prompts = LastPrompts()
        self._linker = Linker(archive)
        self._window = Window()
        self._runs: dict[str | None, Run] = {}

    def know(self, run: Run) -> None:
        """Remedies for the generations that name this run are worked out from its settings."""
        self._runs[run.id] = run
        if len(self._runs) > _MOST_RUNS:
            del self._runs[next(iter(self._runs))]

    def whole(self, generation: Generation) -> Generation:
        """Run every step on a generation that was over before npast saw it."""
        self.start(generation, None)
        return self.conclude(self.ended(generation, NO_REPLY))

    def start(self, generation: Generation, caller: Caller | None) -> None:
        self._linker.start(generation, caller or Caller())
        self._window.add(generation)

    def read(self, generation: Generation, body: Json) -> None:
        with health.guard("conversations"):
            self._linker.read(generation, body)
        self.running(generation)

    def running(self, generation: Generation) -> Generation:
        generation = self._linker.running(generation)
        self._window.update(generation)
        return generation

    def ended(self, generation: Generation, reply: Reply) -> Case:
        with health.guard("findings"):
            divergence = generation.prompt.divergence or self._prompts.follow(generation)
            prompt = replace(generation.prompt, divergence=divergence)
            generation = with_account(replace(generation, prompt=prompt), self._window)
        answer = AnswerText(generation, reply.reasoning)
        request = RequestFacts(Turn(generation.id))  # Stands in if the linker fails.
        with health.guard("conversations"):
            generation, request = self._linker.ended(generation, reply, answer)
            if request.constraints:
                sizes = tool_tokens(request.chat, generation.prompt)
                generation = replace(generation, constraints=request.constraints, tool_tokens=sizes)
        self._window.update(generation)
        return Case(generation, request, answer, self._runs.get(generation.run))

    def awaits_retry(self, case: Case) -> bool:
        """Whether its client gave up and has not retried yet, so that `conclude` should wait."""
        return may_be_retried(case, self._window) and not self._linker.retry_of(case.request.turn)

    def conclude(self, case: Case, awaited_seconds: float = 0) -> Generation:
        """Add the findings. `awaited_seconds` is how long a retry was waited for."""
        generation, request = case.generation, case.request
        if generation.findings or generation.operation in VECTOR_OPERATIONS:
            return generation
        with health.guard("findings"):
            if may_be_retried(case, self._window):
                request.retried_by = self._linker.retry_of(request.turn)
            request.awaited_seconds = awaited_seconds
            findings = examine(case, self._window, lambda: health.guard("findings"))
            request.turn.passed_checks = not any("in_prompt" in one.evidence for one in findings)
            generation = replace(generation, findings=findings)
        return generation
