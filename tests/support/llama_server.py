"""The real llama-server, from conda-forge. `NPAST_TEST_LLAMA_SERVER` names another build."""

import functools
import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.processes import TOOLS, free_port, missing, running

BUILD = 9222


@functools.cache
def binary():
    if named := os.environ.get("NPAST_TEST_LLAMA_SERVER"):
        return Path(named)
    prefix = TOOLS / f"llama-{BUILD}"
    program = prefix / "bin" / "llama-server"
    if not program.exists():
        if not shutil.which("micromamba"):
            missing("llama-server needs micromamba, or NPAST_TEST_LLAMA_SERVER")
        create = ["micromamba", "create", "-qy", "-p", prefix, "--override-channels"]
        subprocess.run([*create, "-c", "conda-forge", f"llama.cpp={BUILD}=cpu*"], check=True)
    return program


def command(model, *args):
    """A command line without an address. One thread, so that tests can share a small machine."""
    return [binary(), "-m", model, "-t", 1, "-tb", 1, "-c", 2048, *args]


@contextmanager
def llama_server(model, *args, env=None):
    """A loaded server: a `Process` with a `url`. Later arguments override earlier ones."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with running([*command(model, *args), "--port", port], f"{url}/health", env) as process:
        process.url = url
        yield process
