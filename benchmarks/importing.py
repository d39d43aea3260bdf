"""`npast explain` and `npast import` on 100 MB and 1 GB of the real llama-server's `-v` log."""

import os
import re
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.models import PROMPT
from benchmarks.table import Row
from benchmarks.tracing import endpoint, scratch
from npast.demo.model import demo_model
from npast.store import Store
from tests.support.llama_server import llama_server
from tests.support.processes import NPAST
from tests.support.servers import call

REQUESTS = 4
MEGABYTES = 100, 1000


def _real_log() -> tuple[str, str]:
    """The start-up lines, and those of a few overlapping requests."""
    with llama_server(demo_model(), "-v", "-np", 2) as server, ThreadPoolExecutor(2) as pool:
        start = len(server.output)
        body = {"messages": [{"role": "user", "content": PROMPT}], "max_tokens": 128}
        bodies = [body | {"seed": seed, "stream": seed % 2 == 0} for seed in range(REQUESTS)]
        list(pool.map(lambda body: call(f"{server.url}/v1/chat/completions", body), bodies))
        time.sleep(1)  # It logs from another thread.
        return server.output[:start], server.output[start:]


def _write_log(path: Path, banner: str, requests: str, megabytes: int) -> int:
    """The requests are repeated under new task numbers. Gives their count."""
    parts = re.split(r"(?:(?<=\| task )|(?<=id_task = ))(?=\d)", requests)
    copies = -(-megabytes * 10**6 // len(requests))
    with path.open("w") as file:
        file.write(banner)
        for copy in range(copies):
            file.write(str(10_000 + copy).join(parts))
    return copies * REQUESTS


def _measure(output: Path, *args: object) -> tuple[float, float]:
    """The processor's seconds and the peak megabytes of one command."""
    with output.open("w") as file:
        process = subprocess.Popen([*NPAST, *map(str, args)], stdout=file, stderr=file)
    peak = 0
    # Not ru_maxrss, which starts at the size of the process that forked it.
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        status = Path(f"/proc/{process.pid}/status").read_text()
        peak = max([peak, *map(int, re.findall(r"VmHWM:\s+(\d+)", status))])
        time.sleep(0.05)
    process.returncode = os.waitstatus_to_exitcode(ended[1])
    assert process.returncode == 0, output.read_text()[-2000:]
    return ended[2].ru_utime + ended[2].ru_stime, peak * 1024 / 1e6


def rows() -> Iterator[Row]:
    real, seconds = _real_log(), []
    with endpoint(), scratch() as folder:
        log, output, db = folder / "log", folder / "output", folder / "npast.db"
        for megabytes in MEGABYTES:
            count = _write_log(log, *real, megabytes)
            took, peak = _measure(output, "explain", log)
            assert f"{count} generations from" in output.read_text()
            seconds.append(took / megabytes)
            detail = f"{count:,} requests, {peak:.0f} MB of memory"
            yield Row(f"`explain`, {megabytes:,} MB: processor time", [took], "s", detail=detail)
            if megabytes == MEGABYTES[0]:
                took, peak = _measure(output, "import", "--db", db, log)
                assert Store(db).count() == count
                name, detail = f"`import`, {megabytes} MB", f"{peak:.0f} MB of memory"
                yield Row(f"{name}: processor time", [took], "s", at_most=30, detail=detail)
    growth = seconds[1] / seconds[0]
    yield Row("`explain`: time for each MB, the long log against the short", [growth], at_most=1.2)
