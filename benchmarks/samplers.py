"""Time that watching llama-server's default samplers takes from the decode thread, for a token."""

import re
import statistics
import subprocess
from collections.abc import Iterator
from pathlib import Path

from benchmarks.chats import PROMPT
from benchmarks.models import THREADS, with_vocabulary
from benchmarks.table import Row
from benchmarks.tracing import endpoint, full_server, scratch
from tests.support import llama_server as real

VOCABULARY, TOKENS = 151_936, 200


def rows() -> Iterator[Row]:
    with endpoint(), scratch() as folder:
        for side in ("OUTER", "INNER"):
            source = Path(__file__).with_name("sampler_timer.c")
            build = ["cc", "-O2", "-shared", "-fPIC", f"-D{side}", source, "-o", folder / side]
            subprocess.run(build, check=True)
        script = folder / "llama-server"
        program, *arguments = real.command(with_vocabulary(VOCABULARY), "-t", THREADS, "-np", 1)
        preload = f"{folder}/OUTER $LD_PRELOAD {folder}/INNER"
        script.write_text(f'#!/bin/sh\nLD_PRELOAD="{preload}" exec "{program}" "$@"\n')
        script.chmod(0o700)
        body = {"prompt": PROMPT, "n_predict": TOKENS, "seed": 1}
        with full_server("run", "--", script, *arguments) as server:
            assert server.record(server.call("/completion", body)).tokens[-1].sampler_prob
            costs = [int(ns) / 1e3 for ns in re.findall(r"watched (\d+)", server.process.output)]
    yield Row(
        "Decode thread, watching the default samplers ÷ 10 µs",
        [statistics.median(costs) / 10],
        at_most=1,
        detail=f"{statistics.median(costs):.1f} µs, with the timer's own cost",
    )
