"""Time per token of llama-cpp-python on the real model, with requests back to back."""

import os
import threading
import time
from collections.abc import Iterator
from functools import partial

from llama_cpp import Llama

from benchmarks.models import CORES, THREADS, complete, load, traced
from benchmarks.processor import seconds_used
from benchmarks.rounds import alternate
from benchmarks.table import Row
from benchmarks.tracing import endpoint, full_recorder
from npast.demo.model import demo_model
from npast.pipeline.recorder import Recorder
from tests.support.processes import recorder_of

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
    recorder.pipeline.flush()
    time.sleep(0.02)  # For the export, which must not fall in the time of the bare engine.
    return took


def _background_seconds() -> tuple[float, float]:
    """Processor time of npast's threads in this process, and of its recorder process."""
    own = [thread for thread in threading.enumerate() if thread.name.startswith("npast")]
    here = sum(time.clock_gettime(time.pthread_getcpuclockid(thread.ident)) for thread in own)
    return here, seconds_used(recorder_of(os.getpid()).pid)


def rows() -> Iterator[Row]:
    with endpoint(), full_recorder() as recorder:
        for cores, threads, count, target in ENGINES:
            llama = load(demo_model(), threads)
            ways = {"bare": partial(_per_token, llama), "npast": partial(_traced, recorder, llama)}
            for way in ways.values():
                way()
            before = _background_seconds()
            rounds = alternate(ways, count, warm_up=False)
            used = zip(before, _background_seconds(), strict=True)
            here, there = ((after - first) * 1e6 / (count * 2 * TOKENS) for first, after in used)
            yield Row(
                f"In process, engine on {cores}, time for a token ÷ bare",
                rounds.ratio("npast", "bare"),
                at_most=target,
                detail=f"bare {rounds.median('bare'):,.0f} µs; npast's threads take"
                f" {here:.0f} µs of processor time, and its recorder process {there:.0f} µs",
            )
    ways = {
        "bare": partial(_per_token, load(demo_model())),
        "logprobs": partial(_per_token, load(demo_model(), logits_all=True), logprobs=5),
    }
    rounds = alternate(ways, 2, warm_up=False)
    yield Row("Without npast: `logprobs=5` ÷ bare", rounds.ratio("logprobs", "bare"))
