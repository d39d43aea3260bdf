"""The real llama-server."""

import functools
import subprocess
from contextlib import contextmanager

from tests.support import programs
from tests.support.processes import free_port, running


@functools.cache
def knows(flag):
    return (
        flag
        in subprocess.run(
            [programs.llama_server(), "--help"], capture_output=True, text=True
        ).stdout
    )


def command(model, *args):
    """A command line without an address. One thread, so that tests can share a small machine."""
    # Older builds shift without being asked to.
    args = [arg for arg in args if arg != "--context-shift" or knows(arg)]
    return [programs.llama_server(), "-m", model, "-t", 1, "-tb", 1, "-c", 2048, *args]


@contextmanager
def llama_server(model, *args, env=None):
    """A loaded server: a `Process` with a `url`. Later arguments override earlier ones."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with running([*command(model, *args), "--port", port], f"{url}/health", env) as process:
        process.url = url
        yield process
