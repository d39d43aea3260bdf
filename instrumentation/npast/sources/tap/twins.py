"""What tasks that cannot be told apart have in common, which is all that their answers may keep."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from npast.record import Token
from npast.sources.tap.tasks import EngineTask

T = TypeVar("T")
_SAME_PROBABILITY = 1e-4


def common_task(tasks: Sequence[EngineTask]) -> EngineTask:
    """Its tokens go as far as those of all `tasks` are the same."""
    first = tasks[0]
    shared = EngineTask(
        first.prompt, max(task.prompted_ns for task in tasks), epoch_ns=first.epoch_ns
    )
    shared.seed, shared.slot = _agreed(r.seed for r in tasks), _agreed(r.slot for r in tasks)
    shared.has_media = any(task.has_media for task in tasks)
    if any(task.prompt != first.prompt for task in tasks):
        shared.prompt = b""
    for twins in zip(*(task.tokens for task in tasks), strict=False):
        if _agreed(token.id for token in twins) is None:
            break
        shared.tokens.append(_shared_token(twins))
    shared.certain = min(len(shared.tokens), *(task.certain for task in tasks))
    shared.shifts = [
        replace(shift, time_ns=None)
        for shift in first.shifts
        if (shift.token_index or 0) < len(shared.tokens) and _all_have(tasks, shift.token_index)
    ]
    return shared


def _all_have(tasks: Sequence[EngineTask], token_index: int | None) -> bool:
    return all(any(shift.token_index == token_index for shift in task.shifts) for task in tasks)


def _shared_token(twins: Sequence[Token]) -> Token:
    def close(value: Callable[[Token], float | None]) -> bool:
        values = [found for found in map(value, twins) if found is not None]
        return len(values) == len(twins) and max(values) - min(values) <= _SAME_PROBABILITY

    first = twins[0]
    token = replace(first, time_estimated=True, time_ns=max(t.time_ns or 0 for t in twins))
    token.n_past, token.rank = _agreed(t.n_past for t in twins), _agreed(t.rank for t in twins)
    token.non_finite = all(twin.non_finite for twin in twins)
    # The size of a batch changes how the engine rounds.
    if not (close(lambda t: t.prob) and close(lambda t: t.entropy)):
        token.prob, token.entropy, token.top = None, None, ()
    return token


def _agreed(values: Iterable[T]) -> T | None:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None
