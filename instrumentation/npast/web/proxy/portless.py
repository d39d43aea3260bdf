"""Trace a program that talks to the terminal, which stays its own."""

import os
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress

import click

from npast.errors import UserError
from npast.pipeline.recorder import Recorder
from npast.sources.tap.ring import NoTap, open_rings, tap_environment
from npast.sources.tap.tap import POLL_SECONDS, STATIC, Tap
from npast.web.proxy.child import exit_code


def run_portless(words: Sequence[str], recorder: Recorder) -> int:
    """The program's exit code. Call it on the main thread."""
    try:
        rings = open_rings()
    except NoTap as reason:
        raise UserError(f"only the tap can trace a program without a port, and {reason}") from None
    tap = Tap(rings, recorder, _say_untraced, terminal=words)
    # The terminal sends these to the program itself. A handler, unlike SIG_IGN, is not inherited.
    _handle((signal.SIGINT, signal.SIGQUIT), lambda *_: None)
    try:
        environment = os.environ | tap_environment(rings, recorder.top_k)
        process = subprocess.Popen(words, env=environment, close_fds=False)
    except OSError as error:
        raise UserError(f"cannot run {words[0]}: {error.strerror}") from None
    _handle((signal.SIGTERM, signal.SIGHUP), lambda number, _: process.send_signal(number))
    attached = False
    while not tap.stopped:
        with suppress(subprocess.TimeoutExpired):
            process.wait(POLL_SECONDS)
        tap.stopped = process.returncode is not None
        attached = attached or tap.attached
        tap.poll(time.monotonic_ns())
    if not attached:
        _say_untraced(STATIC)
    return exit_code(process)


def _handle(numbers: Sequence[int], handler: "signal._HANDLER") -> None:
    for number in numbers:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handler)


def _say_untraced(reason: str) -> None:
    click.echo(f"npast: nothing was traced: {reason}. See `npast doctor`.", err=True)
