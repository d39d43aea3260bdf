"""Gaps between the tokens of a fast engine, while earlier long generations are exported.

Only the model's forward pass is replaced: it sleeps, and leaves the last real logits to sample.
"""

import os
import statistics
import time
from collections.abc import Callable, Iterator
from itertools import pairwise
from unittest.mock import patch

from llama_cpp import Llama

from benchmarks.chats import PROMPT
from benchmarks.models import load, traced, with_vocabulary
from benchmarks.processor import seconds_used
from benchmarks.rounds import Rounds, percentile_99
from benchmarks.table import Row
from benchmarks.tracing import drain, endpoint, full_recorder
from tests.support.processes import recorder_of
from tests.support.records import make_generation

STEP_SECONDS = 0.005
GAPS, ROUNDS, EARLIER = 400, 6, 8


def _gaps(llama: Llama, going: Callable[[list[float]], bool]) -> list[float]:
    times = []
    for _ in llama.generate(llama.tokenize(PROMPT.encode())):
        times.append(time.perf_counter())
        if not going(times):
            break
    return [(later - earlier) * 1000 for earlier, later in pairwise(times)]


def _while_busy(pid: int) -> Callable[[list[float]], bool]:
    """True as long as that process used half of a core during the last five steps."""
    used: list[float] = []

    def going(_: list[float]) -> bool:
        used.append(seconds_used(pid))
        return len(used) <= 5 or used[-1] - used[-6] > 2.5 * STEP_SECONDS

    return going


def rows() -> Iterator[Row]:
    llama = load(with_vocabulary(151_936), n_ctx=4096)
    llama.eval(llama.tokenize(b"Once there was a"))
    means, tails = Rounds(bare=[], npast=[]), Rounds(bare=[], npast=[])
    with (
        patch.object(llama._ctx, "decode", lambda _batch: time.sleep(STEP_SECONDS)),
        endpoint(),
        full_recorder() as recorder,
    ):
        for _ in range(ROUNDS):
            gaps: dict[str, list[float]] = {"bare": [], "npast": []}
            while len(gaps["npast"]) < GAPS:
                # Only gaps with an export under way count: there are no quiet ones to thin them.
                for generation in [make_generation(4096) for _ in range(EARLIER)]:
                    recorder.replay(generation)
                with traced(recorder):
                    gaps["npast"] += _gaps(llama, _while_busy(recorder_of(os.getpid()).pid))
                drain(recorder)
                wanted = len(gaps["npast"]) - len(gaps["bare"])
                gaps["bare"] += _gaps(llama, lambda times: len(times) <= wanted)  # noqa: B023
            for name, values in gaps.items():
                means[name].append(statistics.mean(values))
                tails[name].append(percentile_99(values))
    for name, rounds, target in (("mean", means, 1.03), ("p99", tails, 1.5)):
        yield Row(
            f"Simulated GPU during exports, {name} gap ÷ untraced",
            rounds.ratio("npast", "bare"),
            at_most=target,
            detail=f"untraced {rounds.median('bare'):.2f} ms",
        )
