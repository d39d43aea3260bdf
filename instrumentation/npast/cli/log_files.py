"""Open the logs that a command was given."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress

from npast.sources.logs.text import rows
from npast.terminal import words


@contextmanager
def open_log(name: str) -> Iterator[Iterator[str]]:
    """Give a log's rows, and show progress on a terminal. `-` is standard input."""
    console = Console(stderr=True)
    with ExitStack() as stack:
        file = sys.stdin.buffer if name == "-" else stack.enter_context(open(name, "rb"))
        if file.isatty():
            console.print("Paste a log, and end it with Ctrl-D.")
        size = os.fstat(file.fileno()).st_size if console.is_terminal and file.seekable() else 0
        if size:
            progress = stack.enter_context(Progress(console=console, transient=True))
            file = progress.wrap_file(file, size, description=escape(words.escape(name)))
        yield rows(file, compressed=True)


def reason(error: Exception) -> str:
    return str(error.strerror if isinstance(error, OSError) else error)
