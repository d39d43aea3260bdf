"""Time per token of llama-cpp-python on the real model, with requests back to back."""

import time
from collections.abc import Iterator
from functools import partial

from llama_cpp import Llama

from benchmarks.models import CORES, THREADS, complete, load, traced
from benchmarks.rounds import alternate
from benchmarks.table import Row
from benchmarks.tracing import drain, endpoint, full_recorder
from npast.demo.model import demo_model
from npast.pipeline.recorder import Recorder

TOKENS, ROUNDS = 32, 120


def _per_token(llama: Llama, **settings: object) -> float:
    """The first request is not timed, but its export falls in the time of the second."""
    complete(llama, TOKENS, **settings)
    start = time.perf_counter()
    complete(llama, TOKENS, **settings)
    return (time.perf_counter() - start) * 1000 / TOKENS


def _traced(recorder: Recorder, llama: Llama) -> float:
    with traced(recorder):
        took = _per_token(llama)
    drain(recorder)
    return took


def rows() -> Iterator[Row]:
    with endpoint(), full_recorder() as recorder:
        for threads, name in ((THREADS, "In process"), (CORES, "In process, engine on every core")):
            llama = load(demo_model(), threads)
            ways = {"bare": partial(_per_token, llama), "npast": partial(_traced, recorder, llama)}
            rounds = alternate(ways, ROUNDS)
            bare = f"bare {rounds.median('bare'):.1f} ms a token"
            yield Row(f"{name} ÷ bare", rounds.ratio("npast", "bare"), at_most=1.03, detail=bare)
    ways = {
        "bare": partial(_per_token, load(demo_model())),
        "logprobs": partial(_per_token, load(demo_model(), logits_all=True), logprobs=5),
    }
    yield Row("Without npast: `logprobs=5` ÷ bare", alternate(ways, 3).ratio("logprobs", "bare"))
