"""Print generations from a thread of its own, so that a stalled terminal stalls no request."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, Protocol

from rich.console import Console

from npast.pipeline import health
from npast.pipeline.messages import weight
from npast.pipeline.sink import Sink
from npast.pipeline.worker import Worker
from npast.record import Generation, Run, Token
from npast.terminal import results
from npast.terminal.live import LiveView, Shown, has_news
from npast.terminal.runs import run_summary
from npast.terminal.screen import Screen
from npast.terminal.stdout import StandardOutput

QUEUE_TOKENS = 100_000
_LINES_A_WRITE = 256


class Output(Protocol):
    console: Console  # It says how wide the output is, and whether it shows colour.

    def write(self, text: str) -> bool:
        """False if the output is closed. It may block."""


class TerminalSink(Sink):
    """Writes to standard output: a line for each generation, or for each token."""

    name = "terminal"
    takes_vectors = False
    takes = (Run,)

    def __init__(
        self,
        mode: Literal["summary", "tokens"],
        lossless: bool = False,
        output: Output | None = None,
    ) -> None:
        self._mode = mode
        self._output = output or StandardOutput()
        self._screen = Screen(self._output.console)
        self._broken = False
        # An item makes its lines only when the worker reads it.
        self._worker: Worker[Iterable[str]] = Worker(self.name, self._print, QUEUE_TOKENS, lossless)
        self._view = LiveView(self._screen)
        self._shown: dict[str, Shown] = {}
        self._told: deque[object] = deque(maxlen=16)  # A run is passed again as more is known.

    def take(self, record: Run) -> None:
        """A live run's other findings show on its requests."""
        news = record.id, [finding.reason for finding in record.findings]
        if (
            record.crash or (record.capture == "log" and record.findings)
        ) and news not in self._told:
            self._told.append(news)
            self._put(run_summary(self._screen, record), 10)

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
                    if len(pending) == _LINES_A_WRITE:
                        self._write(pending)
        self._write(pending)

    def _write(self, lines: list[str]) -> None:
        if lines and not self._output.write("".join(lines)):
            self._broken = True
        lines.clear()


def summary_lines(screen: Screen, generation: Generation) -> Iterator[str]:
    yield results.summary(screen, generation)
    yield from results.problems(screen, generation)
