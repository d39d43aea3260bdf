"""The recorder process prints through its parent, whose `sys.stdout` may be a notebook's cell."""

from concurrent.futures import Future
from typing import Any, NamedTuple

from rich.console import Console

from npast.pipeline.worker import Worker
from npast.processes.channel import Channel
from npast.terminal.stdout import StandardOutput


class Print(NamedTuple):
    """A call that returns the terminal's width, or `None` if the output is closed."""

    text: str


class Printer:
    """The parent's end. It writes on a thread of its own, since a terminal can block."""

    def __init__(self) -> None:
        self._output = StandardOutput()
        self._worker: Worker[tuple[str, Future[int | None]]] = Worker("print", self._write, 1)

    def console_settings(self) -> dict[str, Any]:
        console = self._output.console
        copied = "color_system", "no_color", "legacy_windows", "width", "height"
        settings = {name: getattr(console, name) for name in copied}
        return settings | {"force_terminal": console.is_terminal}

    def print(self, message: Print) -> Future[int | None]:
        done: Future[int | None] = Future()
        self._worker.insist((message.text, done), 1)
        return done

    def close(self) -> None:
        self._worker.close(0)

    def _write(self, items: list[tuple[str, Future[int | None]]]) -> None:
        for text, done in items:
            done.set_result(self._output.console.width if self._output.write(text) else None)


class ParentsOutput:
    """The recorder process's end."""

    def __init__(self, channel: Channel, console_settings: dict[str, Any]) -> None:
        self.console = Console(**console_settings)
        self._channel = channel

    def write(self, text: str) -> bool:
        width = self._channel.call(Print(text), len(text)).result()
        self.console.width = width or self.console.width
        return width is not None
