"""Keep one recorder process running, and count the requests that it takes with it if it dies."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from io import FileIO
from typing import Any, TypeVar, cast

import psutil

from npast.errors import UserError
from npast.pipeline import health
from npast.pipeline.forking import reset_after_fork
from npast.pipeline.options import Options
from npast.processes.channel import Channel, Handlers
from npast.processes.messages import (
    RECORDER_VARIABLE,
    Failed,
    Logged,
    ParentLosses,
    Service,
    Setup,
    Status,
    Stop,
)
from npast.processes.printing import Print, Printer
from npast.protocol import derived

T = TypeVar("T")

# It takes the parent's `sys.path`, which the application may have changed.
_PROGRAM = "import sys; sys.path[:] = sys.argv[1:]; from npast.processes.host import main; main()"
_PIPE_BYTES = 2**20
_START_SECONDS = 30
_STEADY_SECONDS = 60  # A process that lived this long did not die of the same fault as the last.
_PAUSES = (0, 0, 1, 2, 4, 8, 15, 30, 60)  # Before each restart in a row, in seconds.
_STOPPED_SECONDS, _HUNG_SECONDS = 2, 120
_STAGES = 4  # The pipeline and the sinks that can block each get a stop's timeout.
_DIED = (
    "the recorder process ended unexpectedly ({}). Requests are not affected. It is started "
    "again, less often if it keeps dying, and npast_telemetry_dropped_total counts what is lost"
)
_BEHIND = "the recorder process is not keeping up, so requests go unrecorded"
_NEVER_RAN = "the recorder process did not start"


class CannotStart(UserError):
    """The recorder process ended without a word, as where `sys.executable` is not Python."""


class _Child:
    """One life of the recorder process."""

    def __init__(self, process: "subprocess.Popen[bytes]", handlers: Handlers) -> None:
        self.process = process
        self.channel = Channel(cast(FileIO, process.stdout), cast(FileIO, process.stdin), handlers)
        self.started = time.monotonic()
        self.requests = 0
        self.status = Status(0, {})
        self.silent_seconds = 0


class Supervisor:
    def __init__(self, options: Options) -> None:
        self.is_forked = False
        # The application may have changed its folder by the time that a restart comes.
        self._options = replace(
            options, store=options.store and options.store.expanduser().absolute()
        )
        self._paths = [os.path.abspath(path) for path in sys.path]
        self._printer = Printer()
        self._handlers: dict[type, Callable[[Any], Any]] = {
            Status: self._note_status,
            Failed: self._note_failure,
            Logged: self._log,
            Print: self._printer.print,
        }
        self._death_callbacks: list[Callable[[], None]] = []
        self._environment = os.environ | {RECORDER_VARIABLE: "1"}
        self._failure: str | None = None
        self._logged: set[str] = set()
        self._reset()
        reset_after_fork(self)

    def handle(self, kind: type[T], handler: Callable[[T], Any]) -> None:
        """Before `start`. The handler runs on the supervisor's thread, and must not block."""
        self._handlers[kind] = handler

    def on_death(self, callback: Callable[[], None]) -> None:
        self._death_callbacks.append(callback)

    def start(self, *services: Service, exports: bool = True) -> None:
        """Start the first recorder process, and wait until it is ready."""
        level, console = health.log.getEffectiveLevel(), self._printer.console_settings()
        self._setup = Setup(self._options, services, exports, console, level, derived.PASS)
        try:
            self.wait_until_started()
        except OSError as error:
            raise CannotStart(f"the recorder process cannot be started: {error}") from None
        if not self._has_run:
            self.close(1)
            raise UserError(self._failure) if self._failure else CannotStart(_NEVER_RAN)

    def _reset(self) -> None:
        self._child: _Child | None = None
        self._has_run = False
        self._lock = threading.RLock()
        self._ready, self._closing, self._closed = (threading.Event() for _ in range(3))

    def after_fork(self) -> None:
        """A fork gets a recorder process of its own, once it has something to record."""
        if self._child:
            self._child.channel.close_pipes()
            self._child.process.returncode = 0  # It is not this process's to wait for.
        self.is_forked = True
        self._reset()

    @property
    def is_started(self) -> bool:
        return self._child is not None

    @property
    def channel(self) -> Channel:
        """To the newest recorder process. It refuses messages while that is dead."""
        return self._current().channel

    def call(self, message: object) -> Future[Any]:
        """As `Channel.call`. Whatever it asks for, the losses that it reports are current."""
        channel = self.channel
        channel.send(ParentLosses(health.dropped()))
        return channel.call(message)

    def begin_request(self, message: object, size: int = 0) -> Channel | None:
        """Send a request's first message. Gives the channel for the others, unless it is lost."""
        with self._lock:
            child = self._current()
            if child.channel.offer(message, size):
                child.requests += 1
                return child.channel
        health.drop("recorder", "generations")
        if child.channel.is_open:
            health.warn_once("recorder", _BEHIND)
        return None

    def wait_until_started(self) -> None:
        """Only the first start is waited for, and only once."""
        self._current()
        self._ready.wait(_START_SECONDS)
        self._ready.set()

    def close(self, timeout: float | None) -> None:
        """Have it flush, and wait for its exit."""
        with self._lock:
            self._closing.set()
            if (child := self._child) is None:
                return
        child.channel.send(Stop(timeout))
        if not self._closed.wait(timeout and _STAGES * timeout):
            child.process.kill()
            self._closed.wait(timeout)

    def _current(self) -> _Child:
        with self._lock:
            if self._child is None:
                self._child = self._start(quiet=False)
                for work in (self._read_and_restart, self._check_every_second):
                    threading.Thread(target=work, name="npast-supervisor", daemon=True).start()
            return self._child

    def _start(self, quiet: bool) -> _Child:
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _PROGRAM, *self._paths],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL if quiet else None,
            env=self._environment,
            # Out of the reach of Ctrl-C: it stops only after its parent has sent everything.
            process_group=0 if os.name == "posix" else None,
        )
        child = _Child(process, self._handlers)
        if sys.platform == "linux":
            import fcntl

            with suppress(OSError):  # A user's pipes may be limited.
                fcntl.fcntl(cast(FileIO, process.stdin), fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        child.channel.send(self._setup)
        return child

    def _read_and_restart(self) -> None:
        deaths, child = 0, self._current()
        while True:
            while (messages := child.channel.receive()) is not None:
                child.silent_seconds = 0
                child.channel.handle(messages)
            self._bury(child)
            if self._closing.is_set() or not self._has_run:
                break
            deaths = deaths + 1 if time.monotonic() < child.started + _STEADY_SECONDS else 1
            self._report_death(child.process.returncode)
            while child is self._child and not self._closing.wait(_pause(deaths)):
                with self._lock, health.guard("recorder"):
                    if not self._closing.is_set():
                        # Or one that cannot start would print its traceback each time.
                        self._child = self._start(quiet=True)
                deaths += child is self._child
            if child is (child := self._current()):
                break
        self._printer.close()
        self._closed.set()

    def _bury(self, child: _Child) -> None:
        with self._lock:
            child.channel.close()
        child.process.wait()
        child.channel.flush()
        child.channel.close_pipes()
        for (stage, kind), count in child.status.dropped.items():
            health.drop(stage, kind, count)
        if (lost := child.requests - child.status.ended) > 0:
            health.drop("recorder", "generations", lost)
        self._ready.set()

    def _report_death(self, code: int) -> None:
        health.drop("recorder", "processes")
        cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        if not self._failure:
            health.warn_once("recorder:died", _DIED.format(cause))
        for callback in self._death_callbacks:
            callback()

    def _check_every_second(self) -> None:
        """It counts its own rounds, not the clock, since this process can be suspended too."""
        while not self._closed.wait(1):
            child = self._current()
            child.silent_seconds += 1
            if not child.channel.is_open or child.silent_seconds <= _STOPPED_SECONDS:
                continue
            with suppress(psutil.Error):
                if (process := psutil.Process(child.process.pid)).status() == psutil.STATUS_STOPPED:
                    process.resume()
            if child.silent_seconds > _HUNG_SECONDS:
                child.process.kill()

    def _note_status(self, status: Status) -> None:
        self._current().status, self._has_run = status, True
        self._ready.set()

    def _note_failure(self, failed: Failed) -> None:
        self._failure = failed.reason
        if self._has_run or self.is_forked:  # Or else `start` raises it.
            health.warn_once(failed.reason, failed.reason)

    def _log(self, logged: Logged) -> None:
        """A warning is given once, however many recorder processes meet its cause."""
        if logged.text not in self._logged:
            self._logged.add(logged.text)
            health.log.log(logged.level, "%s", logged.text)


def _pause(deaths: int) -> float:
    return _PAUSES[min(deaths, len(_PAUSES)) - 1]
