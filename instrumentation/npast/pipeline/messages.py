"""What goes through the recorder's queue. Nobody changes a message, or the record in it."""

from typing import NamedTuple

from msgspec.structs import replace

from npast.pipeline.sink import Sink
from npast.protocol.chat import Dialogue
from npast.record import Generation


class Started(NamedTuple):
    generation: Generation
    dialogue: Dialogue  # The one exception: its source fills it in as it learns more.


class Grew(NamedTuple):
    generation: Generation


class Finished(NamedTuple):
    generation: Generation


class Due(NamedTuple):
    """A generation that was held back for its client's retry has waited long enough."""

    generation: Generation


class Replayed(NamedTuple):
    """A generation that was over before npast saw it."""

    generation: Generation
    analysed: bool
    sinks: tuple[Sink, ...]


Message = Started | Grew | Finished | Due | Replayed


def snapshot(generation: Generation) -> Generation:
    """A copy that stays as it is while the source goes on. Tokens are shared, not copied."""
    return replace(
        generation,
        tokens=generation.tokens.copy(),
        prompt=replace(generation.prompt),
        timings=replace(generation.timings),
        settings=replace(generation.settings),
        runtime=replace(generation.runtime),
        shifts=generation.shifts.copy(),
        notes=generation.notes.copy(),
    )


def weight(generation: Generation) -> int:
    """The memory that a record holds, in sampled tokens of about 700 bytes."""
    prompt = generation.prompt
    return 10 + len(generation.tokens) + (4 * len(prompt.tokens) + len(prompt.text or "")) // 700
