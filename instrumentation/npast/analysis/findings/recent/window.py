"""The newest generations of one engine, running ones included."""

from typing import NamedTuple

from npast.analysis.divergence import reached_cache
from npast.record import VECTOR_OPERATIONS, Generation, Timings

WINDOW_SIZE = 256


class Outline(NamedTuple):
    """Where and when a generation ran. It holds no tokens or text, so its size is fixed."""

    id: str
    model: str | None
    slot: int | None
    continues: str | None
    start_ns: int | None
    admitted_ns: int | None
    end_ns: int | None
    timings: Timings
    reached_cache: bool
    first_token_ns: int | None
    streams: bool  # Its first token shows as soon as it is sampled.
    cached: int
    new_tokens: int  # Of its prompt, without those that were cached.

    @staticmethod
    def of(generation: Generation) -> "Outline":
        copied = (getattr(generation, name) for name in Outline._fields[:-5])
        prompt, tokens = generation.prompt, generation.tokens
        streams = generation.capture == "engine" or bool(generation.settings.stream)
        new_tokens = (prompt.count or len(prompt.tokens)) - (prompt.cached or 0)
        first_ns = tokens[0].time_ns if tokens else None
        worked_out = reached_cache(generation), first_ns, streams, prompt.cached or 0, new_tokens
        return Outline._make([*copied, *worked_out])

    def slot_overlap(self, start_ns: int, end_ns: int) -> int:
        """For how much of this time it held a slot."""
        return max(
            min(end_ns, self.end_ns or end_ns) - max(start_ns, self.admitted_ns or end_ns), 0
        )

    def prompt_overlap(self, start_ns: int, end_ns: int) -> int:
        """For how much of this time its prompt was in the engine."""
        return self.slot_overlap(start_ns, min(end_ns, self.first_token_ns or end_ns))


class Window:
    def __init__(self) -> None:
        self._outlines: dict[str, Outline] = {}  # In order of arrival.

    def add(self, generation: Generation) -> None:
        # Embeddings come by the thousand, and would push out everything else.
        if generation.operation not in VECTOR_OPERATIONS:
            self._outlines[generation.id] = Outline.of(generation)
            if len(self._outlines) > WINDOW_SIZE:
                del self._outlines[next(iter(self._outlines))]

    def update(self, generation: Generation) -> None:
        if generation.id in self._outlines:
            self._outlines[generation.id] = Outline.of(generation)

    def beside(self, generation: Generation) -> list[Outline]:
        """List those of other requests that ran on the same model at the same time."""
        start, end = generation.start_ns or 0, generation.end_ns or 0
        return [
            one
            for one in self._outlines.values()
            if one.model == generation.model
            and one.start_ns != start
            and one.slot_overlap(start, end)
        ]

    def after(self, id: str | None = None) -> list[Outline]:
        """List those that arrived after this one, oldest first; all, if it is not in the window."""
        first = list(self._outlines).index(id) + 1 if id in self._outlines else 0
        return list(self._outlines.values())[first:]
