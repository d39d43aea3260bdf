"""Start and stop real programs, on loopback."""

import itertools
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs
import psutil
import pytest

NPAST = [sys.executable, "-m", "npast"]
# Programs that tests download or build live here, outside the checkout.
TOOLS = Path(os.environ.get("NPAST_TEST_TOOLS") or platformdirs.user_cache_path("npast-dev"))
# Each worker of pytest-xdist has its own share of the ports below those that the system hands out.
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_SHARE = range(12_000, 32_000)[_WORKER :: int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))]
_ports = itertools.cycle(random.sample(_SHARE, len(_SHARE)))


def missing(reason):
    """A program that a test needs cannot be had: a failure in CI, and a skip elsewhere."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def free_port():
    """A port that nobody else will take before its server starts."""
    for port in _ports:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def eventually(check, timeout=60, interval=0.05):
    """The first true value of `check()`."""
    deadline = time.monotonic() + timeout
    while not (result := check()):
        assert time.monotonic() < deadline, f"still {result!r} after {timeout} s"
        time.sleep(interval)
    return result


def answers(url):
    try:
        with urllib.request.urlopen(url, timeout=5):
            return True
    except OSError:
        return False


def npast(*args, env=None, **settings):
    """Run a command of npast to its end."""
    command = [*NPAST, *map(str, args)]
    environment = {**os.environ, **(env or {})}
    return subprocess.run(command, env=environment, capture_output=True, text=True, **settings)


class Process(subprocess.Popen):
    """A child whose output, both streams, goes to a file."""

    def __init__(self, command, env=None, **settings):
        self.log = tempfile.NamedTemporaryFile(suffix=".log")  # noqa: SIM115
        super().__init__(
            [str(part) for part in command],
            env={**os.environ, **{name: str(value) for name, value in (env or {}).items()}},
            stdin=subprocess.DEVNULL,
            stdout=self.log,
            stderr=self.log,
            **settings,
        )

    @property
    def output(self):
        return Path(self.log.name).read_text(errors="backslashreplace")

    def stop(self):
        self.terminate()
        try:
            return self.wait(60)
        except subprocess.TimeoutExpired:
            self.kill()
            self.wait()
            raise


@contextmanager
def running(command, ready_url=None, env=None, **settings):
    """Start a program, wait until `ready_url` answers, and stop it afterwards."""
    process = Process(command, env, **settings)

    def ready():
        assert process.poll() is None, f"exited with {process.returncode}:\n{process.output}"
        return ready_url is None or answers(ready_url)

    try:
        eventually(ready, timeout=180)
        yield process
    finally:
        process.stop()


def gone(process):
    """Of a `psutil.Process`."""
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def is_recorder(process):
    return "npast.processes.host" in " ".join(process.as_dict(["cmdline"])["cmdline"] or ())


def recorder_of(pid):
    """The recorder process of this process, once it has one."""
    return eventually(lambda: next(filter(is_recorder, psutil.Process(pid).children()), None))


def started_by(pid, recursive=False):
    """The children of npast that are the user's command."""
    return [child for child in psutil.Process(pid).children(recursive) if not is_recorder(child)]


def in_the_recorder(folder, code):
    """The variables that make each recorder process run this code as it starts."""
    guarded = f"import os\nif 'NPAST_IS_RECORDER' in os.environ:\n    exec({code!r}, {{}})\n"
    (folder / "sitecustomize.py").write_text(guarded)
    paths = str(folder), os.environ.get("PYTHONPATH")
    return {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
