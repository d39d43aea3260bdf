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

    @staticmethod
    def of(generation: Generation) -> "Outline":
        copied = (getattr(generation, name) for name in Outline._fields[:-1])
        return Outline._make([*copied, reached_cache(generation)])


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

    def after(self, id: str | None = None) -> list[Outline]:
        """List those that arrived after this one, oldest first; all, if it is not in the window."""
        first = list(self._outlines).index(id) + 1 if id in self._outlines else 0
        return list(self._outlines.values())[first:]
