"""The recorder process: its sinks, the services that feed them, and its life."""

import asyncio
import gc
import logging
import os
import pkgutil
import signal
import threading
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from io import FileIO
from typing import Any, NoReturn, TypeVar

import psutil
from prometheus_client import CollectorRegistry

from npast.assembly import build_pipeline
from npast.errors import UserError
from npast.pipeline import health
from npast.pipeline.recorder import Recorder
from npast.processes.channel import Channel
from npast.processes.messages import Failed, Logged, ParentLosses, Setup, Status, Stop
from npast.processes.printing import ParentsOutput
from npast.processes.remote import hand_back
from npast.protocol import derived
from npast.sinks.otel.opener import SpanOpener

T = TypeVar("T")

_NICENESS = 10
_STATUS_SECONDS = 0.5
_ORPHAN_SECONDS = 3  # For each stage to flush, if the parent is gone without a `Stop`.


class Host:
    """What a service works with."""

    def __init__(self, channel: Channel, handlers: dict[type, Any], setup: Setup) -> None:
        self.channel = channel
        self.options = options = setup.options
        self.registry = CollectorRegistry()
        self.ended = 0  # A service adds one when it has passed on all of a request.
        self._handlers = handlers
        output = ParentsOutput(channel, setup.console)
        self.pipeline = build_pipeline(
            options, self.registry, hand_back(channel), setup.exports, output, os.getppid()
        )
        self.recorder = Recorder(
            self.pipeline, SpanOpener(adopts=False), options.top_k, ticks=False
        )

    def handle(self, kind: type[T], handler: Callable[[T], Any]) -> None:
        """The handler runs on the event loop. That of a call returns a task."""
        self._handlers[kind] = handler


class _ToParent(logging.Handler):
    def __init__(self, channel: Channel) -> None:
        super().__init__()
        self._channel = channel

    def emit(self, record: logging.LogRecord) -> None:
        self._channel.offer(Logged(record.levelno, self.format(record)))


def main() -> None:
    # A service manager signals all of a command's processes. The parent says when to stop.
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    handlers: dict[type, Any] = {}
    channel = Channel(FileIO(os.dup(0), "rb"), FileIO(os.dup(1), "wb"), handlers)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # So that a stray print is no message.
    while (messages := channel.receive()) == []:
        pass
    if messages is not None:
        setup, *early = messages
        assert isinstance(setup, Setup)
        asyncio.run(_run(channel, handlers, setup, early))


async def _run(
    channel: Channel, handlers: dict[type, Any], setup: Setup, early: list[object]
) -> None:
    health.log.setLevel(setup.log_level)
    health.log.addHandler(_ToParent(channel))
    health.log.propagate = False
    derived.PASS = setup.experiment_pass
    stops: asyncio.Queue[Stop] = asyncio.Queue()
    async with AsyncExitStack() as services:
        try:
            host = Host(channel, handlers, setup)
            for function, arguments in setup.services:
                await services.enter_async_context(pkgutil.resolve_name(function)(host, *arguments))
        except UserError as error:
            _exit(channel, Failed(str(error)))
        host.handle(Stop, stops.put_nowait)
        host.handle(ParentLosses, lambda losses: health.dropped_elsewhere.update(losses.dropped))
        gc.freeze()
        _lower_priority()
        reporting = asyncio.create_task(_report(host))
        arguments = channel, early, asyncio.get_running_loop(), stops
        threading.Thread(target=_read, args=arguments, daemon=True).start()
        timeout = (await stops.get()).timeout
    # On a thread, since the terminal's last lines need the parent's replies.
    await asyncio.to_thread(host.recorder.close, timeout)
    reporting.cancel()
    _exit(channel, Status(host.ended, health.dropped()))


def _lower_priority() -> None:
    """After the imports, so that a restart is quick. Threads that start later inherit it."""
    with suppress(psutil.Error):
        process = psutil.Process()
        process.nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", process.nice() + _NICENESS))


def _read(
    channel: Channel,
    messages: list[object] | None,
    loop: asyncio.AbstractEventLoop,
    stops: asyncio.Queue[Stop],
) -> None:
    """It reads on only when the last messages are handled, so the backlog stays in the parent's
    queue, which is bounded."""

    async def handle(messages: list[object]) -> None:
        channel.handle(messages)

    while messages is not None:
        if messages:
            asyncio.run_coroutine_threadsafe(handle(messages), loop).result()
        messages = channel.receive()
    channel.close()
    loop.call_soon_threadsafe(stops.put_nowait, Stop(_ORPHAN_SECONDS))


async def _report(host: Host) -> None:
    """The count of ended requests is one round old, so that the sinks have dealt with them."""
    ended = 0
    while True:
        host.channel.offer(Status(ended, health.dropped()))
        ended = host.ended
        await asyncio.sleep(_STATUS_SECONDS)


def _exit(channel: Channel, last: object) -> NoReturn:
    channel.send(last)
    channel.flush(_ORPHAN_SECONDS)
    os._exit(0)  # A sink's thread may hang, and Python would wait for it.
