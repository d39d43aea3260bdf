"""What a check is given, and helpers for wording its finding."""

from functools import cached_property

from npast.analysis.conversations.turn import RequestFacts
from npast.analysis.findings.remedies import controls
from npast.analysis.text import AnswerText, TokenText
from npast.protocol.agents import agents
from npast.protocol.commands import settings_in
from npast.record import Generation, Run
from npast.record.markers import earlier_answers

# A delay gets a finding only if a person would notice it, and it is a good part of the wait.
SHORTEST_COST_MS, _SMALLEST_SHARE = 1000, 0.15


class Case:
    """A generation that has ended, with what several checks need worked out once."""

    def __init__(
        self,
        generation: Generation,
        request: RequestFacts,
        answer: AnswerText,
        run: Run | None = None,
    ) -> None:
        self.run = run
        self.generation = generation
        self.request = request
        self.answer = answer
        self.controls = controls(generation)
        self.agent = agents().get(generation.agent or "")

    def setting(self, flag: str) -> str | None:
        """Give one of the run's settings by its long flag. A switch that is on is ""."""
        return self.run.settings.get(flag) if self.run else None

    @property
    def shares_context(self) -> bool | None:
        """Whether llama-server's slots share its context. Only its command shows that."""
        if not (self.run and self.run.command and self.generation.engine == "llama-server"):
            return None
        given = settings_in(self.run.command, self.run.variables)
        by_default = given.get("--parallel", "-1") == "-1"
        return "--no-kv-unified" not in given and ("--kv-unified" in given or by_default)

    @cached_property
    def unchecked_prompt(self) -> TokenText:
        """The prompt, without the start that passed the checks in the turn before."""
        prompt, first = self.generation.prompt, self.request.checked_tokens
        return TokenText(prompt.tokens[first:].parts(), None if first else prompt.text, first)

    @cached_property
    def earlier_answers(self) -> list[tuple[int, int]]:
        """The start and end of each answer in `unchecked_prompt`."""
        return earlier_answers(self.unchecked_prompt.text)

    @property
    def cut_off(self) -> bool:
        """Whether something other than the model ended the answer."""
        generation = self.generation
        return generation.finish_reason == "length" or generation.outcome == "cancelled"

    def matters(self, cost_ms: float) -> bool:
        spent = self.generation.time_spent  # A log may time the parts, and not the whole.
        duration = max(
            self.generation.duration_ms or 0, sum(spent.parts().values()) if spent else 0
        )
        return cost_ms >= max(SHORTEST_COST_MS, _SMALLEST_SHARE * duration)


def known(**values: float | None) -> dict[str, int | float]:
    """Make a finding's evidence from the values that are known."""
    return {
        name: round(value, 4) if isinstance(value, float) else int(value)
        for name, value in values.items()
        if value is not None
    }


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def seconds(ms: float) -> str:
    return f"{ms / 1000:.1f} s"
