"""Twins are tasks with the same prompt that no evidence tells apart.

An answer that could have come from any of them keeps only what they have in common.
"""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from msgspec.structs import fields, replace

from npast.record import Token
from npast.sources.tap.tasks import EngineTask

T = TypeVar("T")
_ROUNDING = 1e-4  # The size of a batch changes how the engine rounds.
_MEASURED = [
    f for f in fields(Token) if f.name not in ("index", "top", "time_ns", "time_estimated")
]


def common_task(tasks: Sequence[EngineTask]) -> EngineTask:
    """Return a task whose tokens go as far as those of all `tasks` are the same."""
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
        shared.tokens.append(_common_token(twins))
    shared.certain = min(len(shared.tokens), *(task.certain for task in tasks))
    shared.shifts = [
        replace(shift, time_ns=None)
        for shift in first.shifts
        if (shift.token_index or 0) < len(shared.tokens) and _all_have(tasks, shift.token_index)
    ]
    return shared


def _all_have(tasks: Sequence[EngineTask], token_index: int | None) -> bool:
    return all(any(shift.token_index == token_index for shift in task.shifts) for task in tasks)


def _common_token(twins: Sequence[Token]) -> Token:
    """Keep each field on which the tokens agree, and the latest of their times."""
    token = replace(twins[0], time_estimated=True, time_ns=max(t.time_ns or 0 for t in twins))
    for field in _MEASURED:
        first, *others = (getattr(twin, field.name) for twin in twins)
        if not all(_same(first, other) for other in others):
            setattr(token, field.name, field.default)
    if token.prob is None or token.entropy is None:
        token.prob, token.entropy, token.top = None, None, ()
    return token


def _same(first: object, other: object) -> bool:
    if isinstance(first, float) and isinstance(other, float):
        return abs(first - other) <= _ROUNDING
    return first == other


def _agreed(values: Iterable[T]) -> T | None:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None
