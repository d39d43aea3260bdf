"""A real llama-server under `npast run`, and ways to make one of its answers slow."""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

from tests.support import llama_server as real
from tests.support.fast_model import PLAIN_WORDS, fast_model
from tests.support.servers import npast_server, open_request

CORE = max(os.sched_getaffinity(0))  # The server's only one.
ARGUMENTS = "-fa", "on", "-np", 2, "-c", 65_536, "--cache-ram", 0


def preloading(folder, name):
    """A command's start that loads the shim of this name after the tap, and so inside it."""
    source, library = Path(__file__).with_name(f"{name}.c"), folder / f"{name}.so"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library, "-ldl"], check=True)
    return "sh", "-c", f'LD_PRELOAD="$LD_PRELOAD {library}" exec "$@"', "sh"


def drafting(count):
    """The draft is the model's own favourite, which a draw among 40 even words seldom is."""
    kind = "--spec-type", "draft-simple", "--spec-draft-p-min", 0
    return *kind, "-md", fast_model(), "-td", 1, "-tbd", 1, "--spec-draft-n-max", count


def slow_sampling(count):
    return {"top_k": 0, "samplers": ["typ_p"] * count, "typical_p": 0.99, "min_keep": 49_152}


@contextmanager
def slow_server(folder, *arguments):
    """Its model is a copy, since the system keeps a file in memory while others have it mapped."""
    model = shutil.copy(fast_model(), folder / "evicted.gguf")
    os.sync()
    start = *preloading(folder, "evicting"), "taskset", "-c", CORE
    command = *start, *real.command(model, *ARGUMENTS, *arguments)
    env = {"EVICTING": folder / "evicting"}
    with npast_server("run", "--console", "off", "--", *command, db=folder / "db", env=env) as run:
        run.ignored, run.evicting = (), env["EVICTING"]
        yield run


@contextmanager
def busy_loops(count):
    """Each has a session of its own, since Linux may share a core out among sessions."""
    command = ["taskset", "-c", str(CORE), sys.executable, "-c", "while True: pass"]
    with ExitStack() as loops:
        for _ in range(count):
            loops.callback(
                loops.enter_context(subprocess.Popen(command, start_new_session=True)).kill
            )
        yield


def answer(server, tokens=400, *, prompt=0, queue=0, sampler=0, loops=0, evict=0, **more):
    """The record of a streamed answer, during which or before which these happen:

    another request's `prompt` of so many tokens arrives; both slots are taken by answers of `queue`
    tokens; it sorts the vocabulary `sampler` times for each token; so many busy `loops` share its
    core; its weights leave memory before `evict` steps in 100.
    """
    body = {"prompt": "a", "n_predict": tokens, "stream": True, "seed": 1, "cache_prompt": False}
    url = f"{server.url}/completion"
    server.evicting.write_text(str(evict))
    with ThreadPoolExecutor() as pool, ExitStack() as stack:
        stack.enter_context(busy_loops(loops))
        for name in "bc" if queue else "":
            holder = open_request(url, body | {"prompt": name, "n_predict": queue})
            stack.enter_context(holder).recv(1)
            pool.submit(_read_to_the_end, holder)
        own = body | (slow_sampling(sampler) if sampler else {}) | more
        with open_request(url, own, {"connection": "close"}) as connection:
            head = connection.recv(4096)
            while b"data:" not in head:
                head += connection.recv(4096)
            if prompt:
                time.sleep(0.05)
                long = {"prompt": [PLAIN_WORDS[0]] * prompt, "n_predict": 1, "cache_prompt": False}
                pool.submit(server.call, "/completion", long)
            _read_to_the_end(connection)
    server.evicting.write_text("0")
    trace_id = head.partition(b"x-npast-trace-id: ")[2][:32].decode()
    return server.record(SimpleNamespace(headers={"x-npast-trace-id": trace_id}))


def _read_to_the_end(connection):
    tail = b""
    while not tail.endswith(b"0\r\n\r\n") and (part := connection.recv(65536)):
        tail = tail[-8:] + part
