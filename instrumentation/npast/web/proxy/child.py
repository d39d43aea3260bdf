"""Run the user's server as a child that gets npast's signals and cannot outlive it."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress

from npast.errors import UserError
from npast.sources.http.messages import ChildEnded
from npast.sources.tap.limits import address_space
from npast.web.proxy import descendants
from npast.web.proxy.output import Output

_STOPS = ("SIGINT", "SIGTERM", "SIGQUIT")
_FORWARDED = (*_STOPS, "SIGHUP", "SIGUSR1", "SIGUSR2")  # To a swapper, SIGHUP means "reload".
_DRAIN_SECONDS = 5
_KILL = getattr(signal, "SIGKILL", signal.SIGTERM)
# Waits in the background for a line, which comes unless npast dies first.
_WATCHDOG = 'exec 3<&0; (read _ <&3 || exec "$@") &'


def private_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port: int = probe.getsockname()[1]
        return port


@contextmanager
def child(
    words: list[str],
    environment: dict[str, str],
    told_to_stop: Callable[[], None],
    stop_seconds: float,
    output: Output,
) -> Iterator["subprocess.Popen[bytes]"]:
    """Call it on the main thread. Told to stop, the child is killed after `stop_seconds`."""
    posix = os.name == "posix"
    mark = f"NPAST_RUN_{secrets.token_hex(8).upper()}"
    environment = environment | {mark: "1"}
    try:
        # Or Ctrl-C would reach it twice, and the server takes a second one to mean "at once".
        process = subprocess.Popen(
            words,
            env=environment,
            start_new_session=posix,
            stdout=output.stdout,
            stderr=output.stderr,
        )
    except OSError as error:
        raise UserError(f"cannot run {words[0]}: {error.strerror}") from None
    finally:
        output.hand_over()

    def send(number: int) -> None:
        with suppress(OSError):
            # The whole group, as a terminal would: the command may be a script around the server.
            os.killpg(process.pid, number) if posix else process.terminate()

    def forward(number: int, _frame: object) -> None:
        if signal.Signals(number).name in _STOPS:
            told_to_stop()
            deadline = threading.Timer(stop_seconds, send, [_KILL])
            deadline.daemon = True
            deadline.start()
        send(number)

    for name in _FORWARDED:
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), forward)
    with _watchdog(process.pid, mark) if posix else nullcontext():
        try:
            yield process
        finally:
            descendants.end_descendants(process.pid, mark)
            process.wait()
            output.drain(_DRAIN_SECONDS)


@contextmanager
def _watchdog(session: int, mark: str) -> Iterator[None]:
    """End them all if npast is killed. The kernel can do that only for a direct child."""
    reading, writing = os.pipe()
    ending = [sys.executable, "-P", descendants.__file__, str(session), mark]
    subprocess.run(
        ["/bin/sh", "-c", _WATCHDOG, "npast-watchdog", *ending],
        stdin=reading,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    os.close(reading)
    try:
        yield
    finally:
        with suppress(OSError):
            os.write(writing, b"\n")
        os.close(writing)


def await_end(process: "subprocess.Popen[bytes]", output: Output) -> ChildEnded:
    """Wait until the child has ended, and its last lines have been passed on."""
    if hasattr(os, "waitid"):
        with suppress(OSError):  # Its limits can be read for as long as it is not reaped.
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    limit, code, ended_ns = address_space(process.pid), process.wait(), time.monotonic_ns()
    output.drain(0.3)  # What it started may live on, and keep the output open.
    return ChildEnded(ended_ns, code, limit)


def exit_code(process: "subprocess.Popen[bytes]") -> int:
    """As a shell gives it."""
    return 128 - process.returncode if process.returncode < 0 else process.returncode


def was_hung_up(process: "subprocess.Popen[bytes]") -> bool:
    """Whether SIGHUP ended it, as when its terminal was closed."""
    return hasattr(signal, "SIGHUP") and exit_code(process) == 128 + signal.SIGHUP
