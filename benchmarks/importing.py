"""`npast import` on 200 MB of the real llama-server's `-v` log."""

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

BYTES, REQUESTS = 200_000_000, 4


def _write_log(path: Path) -> int:
    """A few overlapping requests, repeated under new task numbers. Gives their count."""
    with llama_server(demo_model(), "-v", "-np", 2) as server, ThreadPoolExecutor(2) as pool:
        start = len(server.output)
        body = {"messages": [{"role": "user", "content": PROMPT}], "max_tokens": 128}
        bodies = [body | {"seed": seed, "stream": seed % 2 == 0} for seed in range(REQUESTS)]
        list(pool.map(lambda body: call(f"{server.url}/v1/chat/completions", body), bodies))
        time.sleep(1)  # It logs from another thread.
        banner, requests = server.output[:start], server.output[start:]
    parts = re.split(r"(?:(?<=\| task )|(?<=id_task = ))(?=\d)", requests)
    copies = -(-BYTES // len(requests))
    with path.open("w") as file:
        file.write(banner)
        for copy in range(copies):
            file.write(str(10_000 + copy).join(parts))
    return copies * REQUESTS


def rows() -> Iterator[Row]:
    with endpoint(), scratch() as folder:
        count, start = _write_log(folder / "log"), time.perf_counter()
        command = [*NPAST, "import", "--db", folder / "npast.db", folder / "log"]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        peak = 0
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max([peak, *map(int, re.findall(r"VmHWM:\s+(\d+)", status))])
            time.sleep(0.05)
        took = time.perf_counter() - start
        assert Store(folder / "npast.db").count() == count
    detail = f"{count:,} requests, {peak * 1024 / 1e6:.0f} MB of memory"
    yield Row("Import of a 200 MB log", [took], "s", at_most=60, detail=detail)
