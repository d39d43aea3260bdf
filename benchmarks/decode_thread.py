"""Time that npast takes from the decode thread for a token, beside one copy of its logits there.

The copy goes to a buffer that already exists. Both find the caches as a real step leaves them.
"""

import ctypes
import re
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from unittest.mock import patch

from llama_cpp import Llama

from benchmarks.chats import PROMPT
from benchmarks.models import THREADS, load, traced, with_vocabulary
from benchmarks.rounds import Rounds, alternate
from benchmarks.table import Row
from benchmarks.tracing import drain, endpoint, full_recorder, full_server, scratch
from npast.pipeline.recorder import Recorder
from tests.support import llama_server as real

VOCABULARIES = (49_152, 151_936, 262_144)  # SmolLM2, Qwen 3 and Gemma 3.
TOKENS, ROUNDS = 32, 5


def _outside_the_engine(llama: Llama, recorder: Recorder | None = None) -> float:
    """Microseconds of a step that are spent in neither `eval` nor `sample`."""
    inside = 0.0

    def timed(method):
        def run(*args, **kwargs):
            nonlocal inside
            start = time.perf_counter()
            result = method(*args, **kwargs)
            inside += time.perf_counter() - start
            return result

        return run

    steps = []
    with (
        patch.multiple(Llama, eval=timed(Llama.eval), sample=timed(Llama.sample)),
        traced(recorder) if recorder else nullcontext(),
    ):
        tokens = llama.generate(llama.tokenize(PROMPT.encode()))
        for _ in range(TOKENS):
            inside, start = 0.0, time.perf_counter()
            next(tokens)
            steps.append(time.perf_counter() - start - inside)
        tokens.close()
    if recorder:
        drain(recorder)
    return statistics.mean(steps[1:]) * 1e6


def _copy(llama: Llama) -> float:
    target, steps = (ctypes.c_float * llama.n_vocab())(), []
    for _ in zip(range(TOKENS), llama.generate(llama.tokenize(PROMPT.encode())), strict=False):
        row, size = llama._ctx.get_logits_ith(-1), ctypes.sizeof(target)
        start = time.perf_counter()
        ctypes.memmove(target, row, size)
        steps.append(time.perf_counter() - start)
    return statistics.mean(steps[1:]) * 1e6


def _in_process(model: Path) -> Rounds:
    llama = load(model, seed=1)
    with full_recorder() as recorder:
        ways = {
            "bare": partial(_outside_the_engine, llama),
            "traced": partial(_outside_the_engine, llama, recorder),
            "copy": partial(_copy, llama),
        }
        rounds = alternate(ways, ROUNDS)
    rounds["npast"] = rounds.difference("traced", "bare")
    return rounds


def _in_the_tap(model: Path, vocabulary: int) -> Rounds:
    rounds = Rounds(npast=[], copy=[])
    with scratch() as folder:
        for side in ("OUTER", "INNER"):
            source, flags = Path(__file__).with_name("timer.c"), f"-D{side} -DN_VOCAB={vocabulary}"
            build = ["cc", "-O2", "-shared", "-fPIC", *flags.split(), source, "-o", folder / side]
            subprocess.run(build, check=True)
        script = folder / "llama-server"
        program, *arguments = real.command(model, "-t", THREADS, "-np", 1)
        preload = f"{folder}/OUTER $LD_PRELOAD {folder}/INNER"
        script.write_text(f'#!/bin/sh\nLD_PRELOAD="{preload}" exec "{program}" "$@"\n')
        script.chmod(0o700)
        body = {"prompt": PROMPT, "n_predict": 2 * TOKENS, "seed": 1, "ignore_eos": True}
        with full_server("run", "--", script, *arguments) as server:
            for _ in range(ROUNDS):
                seen = len(server.process.output)
                assert server.record(server.call("/completion", body)).tokens[-1].top
                # The first token also pays for the prompt.
                lines = re.findall(r"timed (\w+) (\d+)", server.process.output[seen:])[1:]
                for name, kind in (("npast", "tap"), ("copy", "copy")):
                    rounds[name] += [statistics.mean(int(ns) for k, ns in lines if k == kind) / 1e3]
    return rounds


def rows() -> Iterator[Row]:
    with endpoint():
        for size in VOCABULARIES:
            model = with_vocabulary(size)
            places = {"in process": _in_process(model), "tap": _in_the_tap(model, size)}
            for place, rounds in places.items():
                yield Row(
                    f"Decode thread, {place}, {size / 1000:.0f}k ÷ one copy",
                    rounds.ratio("npast", "copy"),
                    at_most=4,
                    detail=f"{rounds.median('npast'):.0f} µs, copy {rounds.median('copy'):.0f} µs",
                )
