"""Run the user's server as a child that gets npast's signals and cannot outlive it."""

import ctypes
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from npast.errors import UserError

_FORWARDED = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
_PR_SET_PDEATHSIG = 1


def private_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port: int = probe.getsockname()[1]
        return port


@contextmanager
def child(words: list[str], environment: dict[str, str]) -> Iterator["subprocess.Popen[bytes]"]:
    """Call it on the main thread, before any other starts."""
    posix, prctl = os.name == "posix", ctypes.CDLL(None).prctl if sys.platform == "linux" else None
    try:
        process = subprocess.Popen(
            words,
            env=environment,
            # Or Ctrl-C would reach it twice, and the server takes a second one to mean "at once".
            start_new_session=posix,
            preexec_fn=(lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)) if prctl else None,
        )
    except OSError as error:
        raise UserError(f"cannot run {words[0]}: {error.strerror}") from None

    def send(number: int, _frame: object = None) -> None:
        with suppress(OSError):
            # The whole group, as a terminal would: the command may be a script around the server.
            os.killpg(process.pid, number) if posix else process.terminate()

    for name in _FORWARDED:
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), send)
    try:
        yield process
    finally:
        send(getattr(signal, "SIGKILL", signal.SIGTERM))
        process.wait()


def exit_code(process: "subprocess.Popen[bytes]") -> int:
    """As a shell gives it."""
    return 128 - process.returncode if process.returncode < 0 else process.returncode
