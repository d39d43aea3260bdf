"""Made-up records, and a sink that keeps what it is given."""

from collections.abc import Sequence

from npast.pipeline.sink import Sink
from npast.record import Alternative, Generation, Piece, Prompt, Runtime, Timings, Token
from npast.store import Store, StoreSink

START_NS = 1_700_000_000_000_000_000
STEP_NS = 5_000_000
WORDS = [" the", " train", " left", " a", " quiet", " station", " at", " dawn", ",", " and", "."]


def make_token(index, prompt_count=4, top_k=5, **fields):
    # Quadratic steps through a prime number of ids: varied text that never falls into a loop.
    first = (index * index * 31 + index * 7) % 49_139
    top = tuple(
        Alternative(id=first + k, text=WORDS[(first + k) % len(WORDS)], prob=0.5 ** (k + 1))
        for k in range(top_k)
    )
    values = {
        "index": index,
        "id": first,
        "text": WORDS[first % len(WORDS)],
        "prob": 0.5,
        "rank": 1,
        "entropy": 1.25,
        "n_past": prompt_count + index,
        "top": top,
        "time_ns": START_NS + (index + 2) * STEP_NS,
    }
    return Token(**values | fields)


def make_generation(n_tokens=3, prompt_count=4, top_k=5, **fields):
    """A finished, healthy generation."""
    pieces = tuple(Piece(id=100 + i, text=WORDS[i % len(WORDS)]) for i in range(prompt_count))
    values = {
        "capture": "engine",
        "engine": "llama-cpp-python",
        "model": "test-model",
        "operation": "text_completion",
        "outcome": "ok",
        "finish_reason": "stop",
        "prob_kind": "raw",
        "start_ns": START_NS,
        "admitted_ns": START_NS + STEP_NS,
        "end_ns": START_NS + (n_tokens + 2) * STEP_NS,
        "timings": Timings(queue_ms=5.0, prompt_ms=5.0, predict_ms=5.0 * max(n_tokens - 1, 0)),
        "runtime": Runtime(n_ctx=max(4096, 2 * (prompt_count + n_tokens))),
        "prompt": Prompt(count=prompt_count, cached=0, tokens=pieces),
        "tokens": [make_token(index, prompt_count, top_k) for index in range(n_tokens)],
    }
    return Generation(**values | fields)


class MemorySink(Sink):
    name = "memory"

    def __init__(self):
        self.started = []
        self.streamed = []
        self.finished = []

    def start(self, generation):
        self.started.append(generation)

    def progress(self, generation, tokens):
        self.streamed.extend(tokens)

    def finish(self, generation):
        self.finished.append(generation)


class Finished(Sequence):
    """What a recorder's `MemorySink` holds once the pipeline has caught up."""

    def __init__(self, recorder):
        self._recorder = recorder

    def __getitem__(self, at):
        self._recorder.pipeline.drain()
        return self._recorder.pipeline.sinks[0].finished[at]

    def __len__(self):
        return len(self[:])

    def __eq__(self, other):
        return self[:] == other

    def clear(self):
        self._recorder.pipeline.drain()
        self._recorder.pipeline.sinks[0].finished.clear()

    def pop(self):
        self._recorder.pipeline.drain()
        return self._recorder.pipeline.sinks[0].finished.pop()


def store_all(path, generations, max_mb=1024):
    sink = StoreSink(path, max_mb, lossless=True)
    for generation in generations:
        sink.finish(generation)
    sink.close(None)
    return Store(path)
