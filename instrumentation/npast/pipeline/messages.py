"""What goes through the recorder's queue: plain data that can be pickled, and never changes."""

from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from npast.pipeline.sink import SpanIds
from npast.protocol.callers import Caller
from npast.protocol.chat import Reply
from npast.protocol.json_access import Json
from npast.record import Generation


class Started(NamedTuple):
    generation: Generation
    caller: Caller  # As far as the request's headers say.
    body: Json | None  # The request's. If it is not known yet, `BodyRead` brings it.
    span: SpanIds | None


class BodyRead(NamedTuple):
    generation: Generation
    body: Json


class Grew(NamedTuple):
    generation: Generation


class Finished(NamedTuple):
    generation: Generation
    reply: Reply


class Due(NamedTuple):
    """A generation that was held back for its client's retry has waited long enough."""

    generation: Generation


class Replayed(NamedTuple):
    """A generation that was over before npast saw it."""

    generation: Generation
    analysed: bool
    only: str | None  # The name of the one sink that gets it.
    span: SpanIds | None


class Whole(NamedTuple):
    """A record that is not a generation. It goes to the sinks that list its type in `takes`."""

    record: Struct
    only: str | None = None  # The name of the one sink that gets it.


PipelineMessage = Started | BodyRead | Grew | Finished | Due | Replayed | Whole


def snapshot(generation: Generation) -> Generation:
    """Make a copy that stays as it is while the source goes on. Tokens are shared, not copied."""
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
    """Estimate the memory that a record holds, in sampled tokens of about 700 bytes."""
    prompt = generation.prompt
    return 10 + len(generation.tokens) + (4 * len(prompt.tokens) + len(prompt.text or "")) // 700
