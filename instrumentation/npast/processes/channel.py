"""Messages between two processes of npast, over a pair of pipes. A sender never waits."""

import itertools
import pickle
import struct
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from io import FileIO
from types import SimpleNamespace
from typing import Any, NamedTuple

from npast.pipeline import health
from npast.pipeline.worker import Worker

CAPACITY_BYTES = 32_000_000
_MESSAGE_BYTES = 500  # What a queued message takes, apart from its payload.
_READ_BYTES = 2**18
_LENGTH = struct.Struct("=Q")

# For each type of message. The handler of a call returns a future or a task.
Handlers = Mapping[type, Callable[[Any], Any]]


class _Call(NamedTuple):
    number: int
    message: object


class _Reply(NamedTuple):
    number: int
    result: object


def no_result() -> Future[Any]:
    """For the handler of a call that it will not answer."""
    future: Future[Any] = Future()
    future.set_result(None)
    return future


class Channel:
    """One end. Messages arrive in order, and are pickled on a thread, so nobody may change one
    after sending it. A `size` is that of the message's payload, in bytes."""

    def __init__(self, incoming: FileIO, outgoing: FileIO, handlers: Handlers) -> None:
        self.is_open = True
        self._incoming, self._outgoing = incoming, outgoing
        self._handlers = handlers
        self._queue: Worker[object] = Worker("channel", self._write, CAPACITY_BYTES)
        self._unread = bytearray()
        self._numbers = itertools.count()
        self._calls: dict[int, Future[Any]] = {}
        self._answering: set[Future[Any]] = set()  # An event loop holds its tasks only weakly.

    @property
    def is_idle(self) -> bool:
        """Whether all that was queued is in the pipe."""
        return not self._queue.pending

    def offer(self, message: object, size: int = 0) -> bool:
        """False if the queue is full, or the other process is gone."""
        return self._queue.put(message, size + _MESSAGE_BYTES)

    def send(self, message: object, size: int = 0) -> None:
        """Queue a message, however full the queue is."""
        self._queue.insist(message, size + _MESSAGE_BYTES)

    def call(self, message: object, size: int = 0) -> Future[Any]:
        """The result of the other end's handler, or `None` if there will be none."""
        number, future = next(self._numbers), Future[Any]()
        future.set_running_or_notify_cancel()  # So that a caller who gives up cannot cancel it.
        self._calls[number] = future
        if not self.offer(_Call(number, message), size):
            self._resolve(number, None)
        return future

    def flush(self, timeout: float | None = None) -> bool:
        """Wait until all that was queued is in the pipe."""
        return self._queue.flush(timeout)

    def receive(self) -> list[object] | None:
        """Wait for more bytes, and give the messages that they complete; `None` at the end."""
        if not (data := self._incoming.read(_READ_BYTES)):
            return None
        self._unread += data
        messages, start = [], 0
        with memoryview(self._unread) as unread:
            while (body := start + _LENGTH.size) <= len(unread):
                end = body + _LENGTH.unpack_from(unread, start)[0]
                if end > len(unread):
                    break
                with health.guard("channel"), unread[body:end] as pickled:
                    messages.append(pickle.loads(pickled))
                start = end
        del self._unread[:start]
        return messages

    def handle(self, messages: list[object]) -> None:
        for message in messages:
            with health.guard("recorder"):
                if isinstance(message, _Reply):
                    self._resolve(*message)
                elif isinstance(message, _Call):
                    self._answer(*message)
                else:
                    self._handlers[type(message)](message)

    def close(self) -> None:
        """The other process is gone."""
        self.is_open = False
        self._queue.close(0)
        for number in list(self._calls):
            self._resolve(number, None)

    def close_pipes(self) -> None:
        self._incoming.close()
        self._outgoing.close()

    def _resolve(self, number: int, result: object) -> None:
        if future := self._calls.pop(number, None):
            future.set_result(result)

    def _answer(self, number: int, message: object) -> None:
        def reply(done: Future[Any]) -> None:
            self._answering.discard(done)
            result = None
            with health.guard("recorder"):
                result = None if done.cancelled() else done.result()
            self.send(_Reply(number, result))

        try:
            work = self._handlers[type(message)](message)
        except Exception:
            self.send(_Reply(number, None))
            raise
        self._answering.add(work)
        work.add_done_callback(reply)

    def _write(self, messages: list[object]) -> None:
        parts = []
        for message in messages:
            with health.guard("channel"):
                # In pieces, so that a large body is not copied while the GIL is held.
                pieces: list[bytes] = []
                pickle.dump(message, SimpleNamespace(write=pieces.append), pickle.HIGHEST_PROTOCOL)
                parts += [_LENGTH.pack(sum(map(len, pieces))), *pieces]
        unwritten = memoryview(b"".join(parts))
        with suppress(OSError):  # The other process is gone, as `receive` will find.
            while unwritten:
                unwritten = unwritten[self._outgoing.write(unwritten) :]
