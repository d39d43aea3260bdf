"""The analysis of one engine's generations, the same for live ones and for those in a log."""

from msgspec.structs import replace

from npast.analysis.conversations.linker import Linker
from npast.analysis.conversations.memory import Archive
from npast.analysis.divergence import LastPrompts
from npast.analysis.findings import examine
from npast.analysis.findings.aborted import may_be_retried
from npast.analysis.findings.case import Case
from npast.pipeline import health
from npast.protocol.chat import NO_REPLY, Reply
from npast.protocol.json_access import Json
from npast.record import VECTOR_OPERATIONS, Generation


class Analyst:
    def __init__(self, archive: Archive | None = None) -> None:
        self._prompts = LastPrompts()
        self._linker = Linker(archive)

    def whole(self, generation: Generation) -> Generation:
        """All the steps below, for a generation that was over before npast saw it."""
        self.start(generation, None)
        return self.conclude(self.ended(generation, NO_REPLY))

    def start(self, generation: Generation, conversation: str | None) -> None:
        self._linker.start(generation, conversation)

    def read(self, generation: Generation, body: Json) -> None:
        with health.guard("conversations"):
            self._linker.read(generation, body)

    def running(self, generation: Generation) -> Generation:
        with health.guard("conversations"):
            generation = self._linker.running(generation)
        return generation

    def ended(self, generation: Generation, reply: Reply) -> Case:
        with health.guard("findings"):
            divergence = generation.prompt.divergence or self._prompts.follow(generation)
            generation = replace(
                generation, prompt=replace(generation.prompt, divergence=divergence)
            )
        case = Case(generation)
        case.setting.reply = reply
        with health.guard("conversations"):
            self._linker.ended(case)
        return case

    def awaits_retry(self, case: Case) -> bool:
        """Whether to wait a moment before `conclude`."""
        return may_be_retried(case) and not self._linker.retry_of(case.generation.id)

    def conclude(self, case: Case) -> Generation:
        """With its findings."""
        generation = case.generation
        if not generation.findings and generation.operation not in VECTOR_OPERATIONS:
            with health.guard("findings"):
                if may_be_retried(case):
                    case.setting.retried_by = self._linker.retry_of(generation.id)
                generation = replace(
                    generation, findings=examine(case, lambda: health.guard("findings"))
                )
                self._linker.examined(generation)
        return generation
