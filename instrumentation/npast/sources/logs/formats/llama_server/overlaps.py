"""How long an answer stood still while other slots processed their prompts."""

from typing import NamedTuple

# Without a clock, a smaller fall in speed could come from answers that were only batched.
_LEAST_FALL = 3
_MOST_OTHERS = 64


class Phases(NamedTuple):
    """A task's times, in milliseconds. `launched` is by the server's own clock."""

    launched: float | None
    prompt: float | None
    predict: float | None
    steps: int


class Pace:
    """The best time for a token among a server's answers that had no prompt beside them."""

    ms: float | None = None

    def offer(self, task: Phases) -> None:
        if task.predict and task.steps > 0:
            self.ms = min(task.predict / task.steps, self.ms or task.predict)


def stalled_ms(own: Phases, others: list[tuple[Phases, bool]], pace: Pace) -> list[float]:
    """Give what each other task's prompt cost. Its flag says that the order of the lines puts that
    prompt after this one's."""
    if not (own.predict and own.steps > 0):
        return []
    costs = [_overlap(own, other, is_later, pace) for other, is_later in others[:_MOST_OTHERS]]
    excess = own.predict - own.steps * (pace.ms or 0)
    share = min(max(excess, 0) / (sum(costs) or 1), 1)
    return [cost * share for cost in costs]


def _overlap(own: Phases, other: Phases, is_later: bool, pace: Pace) -> float:
    predict = own.predict or 0
    if own.launched is not None and other.launched is not None and own.prompt and other.prompt:
        start = own.launched + own.prompt
        return max(
            min(start + predict, other.launched + other.prompt) - max(start, other.launched), 0
        )
    has_fallen = pace.ms and predict >= _LEAST_FALL * own.steps * pace.ms
    return other.prompt or predict if is_later and has_fallen else 0
