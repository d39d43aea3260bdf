"""Where a request's time went. All durations are in milliseconds."""

from typing import Literal, get_args

from msgspec import Struct

from npast.record.safe import Safe

TimePart = Literal[
    "load", "queue", "prompt", "decode", "sampling", "drafting", "cache", "others", "server"
]
TIME_PARTS: tuple[TimePart, ...] = get_args(TimePart)


class TimeSpent(Struct, kw_only=True, omit_defaults=True):
    """What a request was waiting for. The parts do not overlap, and add up to its duration.

    A part that the source cannot see is absent, and its time is in `prompt`, `decode` or `server`.
    While the request runs, only the engine's parts so far are there.
    """

    load: Safe[float | None] = None  # Its model to be loaded.
    queue: Safe[float | None] = None  # A slot.
    prompt: Safe[float | None] = None  # The engine's work on its own prompt.
    decode: Safe[float | None] = None  # Steps for its own tokens, even if other answers share them.
    sampling: Safe[float | None] = None  # Its samplers, grammar and requested probabilities.
    drafting: Safe[float | None] = None  # Drafts being made, and rejected ones being checked.
    cache: Safe[float | None] = None  # Its slot's state being saved or restored.
    others: Safe[float | None] = None  # Other requests' prompts, sampling and cache work.
    server: Safe[float | None] = None  # The rest: templates, tokenising, parsing and writing.

    def parts(self) -> dict[TimePart, float]:
        """The known parts, in the order above."""
        return {part: ms for part in TIME_PARTS if (ms := getattr(self, part)) is not None}


class Drafts(Struct, kw_only=True, omit_defaults=True):
    """The tokens that were guessed ahead, in speculative decoding."""

    proposed: Safe[int]
    accepted: Safe[int]
    plain_step_ms: Safe[float | None] = None  # What a step without drafts takes this engine.


class Stall(Struct, kw_only=True, omit_defaults=True):
    """A wait for another request's prompt, between two tokens of this answer."""

    token_index: Safe[int | None] = None  # The token that came late. A log does not show it.
    ms: Safe[float]
    other: Safe[str | None] = None  # The id of that request's generation.


class Pressure(Struct, kw_only=True, omit_defaults=True):
    """What the system did to the engine's main thread during a request. These times are within
    the parts of `TimeSpent`, and not beside them."""

    core_wait_ms: Safe[float] = 0  # It could have run, and had no core.
    disk_wait_ms: Safe[float] = 0  # It was reading pages from disk.
    major_faults: Safe[int] = 0
    throttled: Safe[bool] = False  # Its cgroup used up its quota of processor time.
