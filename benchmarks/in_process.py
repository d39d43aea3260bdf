"""Time per token of llama-cpp-python on the real model, with requests back to back."""

import threading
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

TOKENS = 32
ENGINES = ("half of the cores", THREADS, 20, 1.03), ("every core", CORES, 80, 1.02)


def _per_token(llama: Llama, **settings: object) -> float:
    """The first request is not timed, but its export falls in the time of the second."""
    complete(llama, TOKENS, **settings)
    start = time.perf_counter()
    complete(llama, TOKENS, **settings)
    return (time.perf_counter() - start) * 1e6 / TOKENS


def _traced(recorder: Recorder, llama: Llama) -> float:
    with traced(recorder):
        took = _per_token(llama)
    drain(recorder)
    return took


def _background_seconds() -> float:
    own = [thread for thread in threading.enumerate() if thread.name.startswith("npast")]
    return sum(time.clock_gettime(time.pthread_getcpuclockid(thread.ident)) for thread in own)


def rows() -> Iterator[Row]:
    with endpoint(), full_recorder() as recorder:
        for cores, threads, count, target in ENGINES:
            llama = load(demo_model(), threads)
            ways = {"bare": partial(_per_token, llama), "npast": partial(_traced, recorder, llama)}
            for way in ways.values():
                way()
            before = _background_seconds()
            rounds = alternate(ways, count, warm_up=False)
            background = (_background_seconds() - before) * 1e6 / (count * 2 * TOKENS)
            yield Row(
                f"In process, engine on {cores}, time for a token ÷ bare",
                rounds.ratio("npast", "bare"),
                at_most=target,
                detail=f"bare {rounds.median('bare'):,.0f} µs; npast's threads take"
                f" {background:.0f} µs of processor time",
            )
    ways = {
        "bare": partial(_per_token, load(demo_model())),
        "logprobs": partial(_per_token, load(demo_model(), logits_all=True), logprobs=5),
    }
    rounds = alternate(ways, 2, warm_up=False)
    yield Row("Without npast: `logprobs=5` ÷ bare", rounds.ratio("logprobs", "bare"))
