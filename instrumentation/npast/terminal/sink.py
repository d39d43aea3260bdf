"""Print generations from a thread of its own, so that a stalled terminal stalls no request."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from npast.pipeline import health
from npast.pipeline.forking import reset_after_fork
from npast.pipeline.messages import weight
from npast.pipeline.pacing import breathe
from npast.pipeline.sink import Sink
from npast.pipeline.worker import Worker
from npast.record import Generation, Token
from npast.terminal import verdict
from npast.terminal.live import LiveView, Shown, has_news
from npast.terminal.screen import Screen

QUEUE_TOKENS = 100_000
_LINES_A_BREATH = 4
_LINES_A_WRITE = 256


class TerminalSink(Sink):
    """Writes to standard output: a line for each generation, or for each token."""

    name = "terminal"
    takes_vectors = False

    def __init__(self, mode: Literal["summary", "tokens"], lossless: bool = False) -> None:
        self._mode = mode
        self._lossless = lossless
        self._screen = Screen()
        self._broken = False
        # An item makes its lines only when the worker reads it.
        self._worker: Worker[Iterable[str]] = Worker(self.name, self._print, QUEUE_TOKENS, lossless)
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._view = LiveView(self._screen)
        self._shown: dict[str, Shown] = {}

    def progress(self, generation: Generation, tokens: Sequence[Token]) -> None:
        if self._mode != "tokens":
            return
        shown = self._shown.setdefault(generation.id, Shown())
        if not tokens and not has_news(shown, generation):
            return
        if not self._put(self._view.progress(shown, generation, tokens), 1 + len(tokens)):
            health.drop(self.name, "tokens", len(tokens))

    def finish(self, generation: Generation) -> None:
        if self._mode == "tokens":
            lines = self._view.finish(self._shown.pop(generation.id, Shown()), generation)
        else:
            lines = summary_lines(self._screen, generation)
        # A queued item keeps its record in memory.
        if not self._put(lines, weight(generation) // 8 + 10):
            health.drop(self.name, "generations")

    def flush(self, timeout: float | None = None) -> bool:
        """Wait until all that was passed so far is printed."""
        return self._worker.flush(timeout)

    def close(self, timeout: float | None) -> None:
        self._worker.close(timeout)

    def _put(self, lines: Iterable[str], size: int) -> bool:
        return not self._broken and self._worker.put(lines, size)

    def _print(self, items: list[Iterable[str]]) -> None:
        self._screen.measure()
        pending: list[str] = []
        for lines in items:
            with health.guard(self.name):
                for line in lines:
                    pending.append(line + "\n")
                    if len(pending) % _LINES_A_BREATH == 0 and not self._lossless:
                        breathe()
                    if len(pending) == _LINES_A_WRITE:
                        self._write(pending)
        self._write(pending)

    def _write(self, lines: list[str]) -> None:
        text = "".join(lines)
        lines.clear()
        try:
            write(text)
        except (OSError, ValueError):  # Its reader has gone, or the application closed it.
            self._broken = True


def summary_lines(screen: Screen, generation: Generation) -> Iterator[str]:
    yield verdict.summary(screen, generation)
    yield from verdict.problems(screen, generation)


def write(text: str) -> None:
    """Write to standard output at once, with escapes for what its encoding lacks."""
    stream = sys.stdout
    if stream is None:
        return
    encoding = getattr(stream, "encoding", None) or "utf-8"
    data = text.encode(encoding, errors="backslashreplace")
    if stream is sys.__stdout__ and os.name == "posix":
        # Past the buffer: Python aborts at exit if a blocked thread holds that buffer's lock.
        descriptor = sys.stdout.fileno()
        while data:
            data = data[os.write(descriptor, data) :]
    else:
        stream.write(data.decode(encoding))
        stream.flush()
