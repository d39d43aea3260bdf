"""What runs that cannot be told apart have in common, which is all that their answers may keep."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from npast.record import Token
from npast.sources.tap.runs import Run

T = TypeVar("T")
_SAME_PROBABILITY = 1e-4


def shared_run(runs: Sequence[Run]) -> Run:
    """Its tokens go as far as those of all `runs` are the same."""
    first = runs[0]
    shared = Run(first.prompt, max(run.prompted_ns for run in runs), epoch_ns=first.epoch_ns)
    shared.seed, shared.slot = _agreed(r.seed for r in runs), _agreed(r.slot for r in runs)
    shared.has_media = any(run.has_media for run in runs)
    if any(run.prompt != first.prompt for run in runs):
        shared.prompt = b""
    for twins in zip(*(run.tokens for run in runs), strict=False):
        if _agreed(token.id for token in twins) is None:
            break
        shared.tokens.append(_shared_token(twins))
    shared.certain = min(len(shared.tokens), *(run.certain for run in runs))
    shared.shifts = [
        replace(shift, time_ns=None)
        for shift in first.shifts
        if (shift.token_index or 0) < len(shared.tokens) and _all_have(runs, shift.token_index)
    ]
    return shared


def _all_have(runs: Sequence[Run], token_index: int | None) -> bool:
    return all(any(shift.token_index == token_index for shift in run.shifts) for run in runs)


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
