"""What the store alone costs: for an agent's turn, and for a sampled token."""

import random
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from benchmarks.table import Row
from benchmarks.tracing import scratch
from npast.pipeline.clock import TICK_SECONDS
from npast.record import Generation
from npast.store import StoreSink
from tests.support import agents
from tests.support.records import make_generation

TURNS, ROUNDS, RATE = 20, 5, 400


def _bytes(path: Path) -> int:
    with closing(sqlite3.connect(path)) as db:
        query = "SELECT page_size * page_count FROM pragma_page_size, pragma_page_count"
        return db.execute(query).fetchone()[0]


def _record(sink: StoreSink, generation: Generation) -> None:
    """With a write while it runs, as any turn of some length has."""
    sink.start(replace(generation, outcome="running", end_ns=None, tokens=[]))
    sink.flush()
    sink.finish(generation)
    sink.flush()


def _turns(form: str, seed: int) -> tuple[float, float, float]:
    """KB and ms of a later turn, and KB of a first. Two sessions alternate, over a restart."""
    sessions = [agents.session(seed + n, 1 + TURNS, 37_000, form=form) for n in (0, 100)]
    turns = [turn for pair in zip(*sessions, strict=True) for turn in pair]
    with scratch() as folder:
        path, seconds, sizes = folder / "npast.db", 0.0, []
        for some in ([make_generation()], turns[:2], turns[2:22], turns[22:]):
            sink = StoreSink(path, 1024, lossless=True)
            start = time.process_time()
            for turn in some:
                _record(sink, turn)
            sink.close(None)
            seconds += (time.process_time() - start) * (len(some) > 2)
            sizes.append(_bytes(path) / 1000)
    return (sizes[3] - sizes[1]) / (2 * TURNS), seconds * 500 / TURNS, (sizes[1] - sizes[0]) / 2


def _streamed(sink: StoreSink) -> float:
    """µs a token, with a snapshot at each of the recorder's ticks."""
    generation = make_generation(tokens=agents.sampled(random.Random(1), 4 * RATE))
    counts = range(0, len(generation.tokens), round(RATE * TICK_SECONDS))
    grown = [replace(generation, outcome="running", tokens=generation.tokens[:n]) for n in counts]
    start, own = time.process_time(), time.thread_time()
    for snapshot in grown:
        sink.progress(snapshot, ())
        time.sleep(TICK_SECONDS)
    sink.finish(generation)
    sink.flush()
    return (time.process_time() - start - (time.thread_time() - own)) * 1e6 / len(generation.tokens)


def _whole(sink: StoreSink) -> float:
    generations = [make_generation(tokens=agents.sampled(random.Random(), 512)) for _ in range(20)]
    start = time.process_time()
    for generation in generations:
        sink.finish(generation)
    sink.flush()
    return (time.process_time() - start) * 1e6 / (20 * 512)


def rows() -> Iterator[Row]:
    for form in ("shared table", "own table", "text"):
        kilobytes, milliseconds, first = zip(*(_turns(form, n) for n in range(ROUNDS)), strict=True)
        name = f"Store, an agent's turn, prompt as {form}"
        yield Row(f"{name}: size", kilobytes, "KB", 25, detail=f"The first: {first[0]:.0f} KB")
        yield Row(f"{name}: processor", milliseconds, "ms", at_most=10)
    with scratch() as folder:
        sink = StoreSink(folder / "npast.db", 1024)
        _record(sink, make_generation())
        streamed = [_streamed(sink) for _ in range(ROUNDS)]
        yield Row(f"Store, a token at {RATE} a second", streamed, "µs", at_most=5)
        whole = [_whole(sink) for _ in range(ROUNDS)]
        yield Row("Store, a token of answers that arrive whole", whole, "µs", at_most=5)
        sink.close(None)
