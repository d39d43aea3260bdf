"""The real Ollama under `npast run`, with a home and a port of its own."""

import os
import subprocess
from contextlib import contextmanager

from tests.support import programs
from tests.support.processes import NPAST, free_port, running, started_by
from tests.support.servers import Server


def cli(server, *words):
    env = os.environ | server.env
    command = [programs.ollama(), *map(str, words)]
    done = subprocess.run(command, env=env, input="", capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


@contextmanager
def ollama_serve(home, n_ctx):
    """The server's `bare` is Ollama's own address."""
    port = free_port()
    env = {"HOME": str(home), "OLLAMA_MODELS": str(home / "models"), "OLLAMA_NO_CLOUD": "1"}
    env |= {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_CONTEXT_LENGTH": str(n_ctx)}
    env["OLLAMA_DEBUG"] = "1"  # Its log then shows each run.
    url, db = f"http://127.0.0.1:{port}", home / "npast.db"
    command = [*NPAST, "run", "--db", db, "--", programs.ollama(), "serve"]
    with running(command, f"{url}/api/version", env) as process:
        server = Server(process, url, db)
        [child] = started_by(process.pid)
        [own] = [c.laddr for c in child.net_connections() if c.status == "LISTEN"]
        server.env, server.bare, server.home = env, f"http://{own.ip}:{own.port}", home
        yield server
    assert "Traceback" not in process.output
    assert " failed with " not in process.output


def create(server, name, model, template):
    """With Ollama's own command, through npast."""
    (server.home / "Modelfile").write_text(
        f'FROM {model}\nTEMPLATE """{template}"""\n'
        "PARAMETER num_thread 1\nPARAMETER temperature 0\nPARAMETER num_predict 64\n"
    )
    cli(server, "create", name, "-f", server.home / "Modelfile")
