"""Prompts on their way into the cache. The engine shows a whole prompt only with its last batch,
so until then a sequence is known by the ids that go in."""

from dataclasses import dataclass

from npast.protocol import frames
from npast.sources.tap.accounts import Account


@dataclass(eq=False)
class Prefill:
    seq: int
    batches: list[tuple[int, int]]  # When each went in, and its first position.
    latest: frames.Stretch
    processed: int  # How many tokens are in the cache, reused ones included.
    account: Account | None = None

    def fits(self, prompt: bytes) -> bool:
        return self.latest.first >= 0 and prompt.startswith(self.latest.ids, 4 * self.latest.first)


class Prefills:
    def __init__(self) -> None:
        self.ended_ns = 0  # When the last reported batch was done.
        self.in_flight: list[Prefill] = []
        self._open: dict[tuple[int, int], Prefill] = {}  # By context and sequence.

    @property
    def open(self) -> list[Prefill]:
        return list(self._open.values())

    def begin(self, frame: frames.Decode) -> None:
        self.in_flight = []
        for stretch in frame.stretches:
            key = frame.context, stretch.seq
            prefill = self._open.get(key)
            if prefill is None or prefill.processed != stretch.first:
                prefill = self._open[key] = Prefill(stretch.seq, [], stretch, stretch.first)
            prefill.batches.append((frame.time_ns, stretch.first))
            prefill.latest = stretch
            self.in_flight.append(prefill)

    def end(self, frame: frames.Decoded) -> None:
        if frame.succeeded:
            for prefill in self.in_flight:
                prefill.processed += len(prefill.latest.ids) // 4
        self.in_flight, self.ended_ns = [], frame.time_ns

    def take(self, context: int, seq: int) -> list[tuple[int, int]]:
        """Return and forget the batches of a sequence whose prompt is all in the cache."""
        prefill = self._open.pop((context, seq), None)
        return prefill.batches if prefill else []
